import asyncio

from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI
from tasks import PERSON_PROMPT, STOCK_PROMPT, STREAM_PROMPT, Person, Stock, get_stock

client = AsyncOpenAI(base_url="http://127.0.0.1:8000/v1", api_key="unused")
model = OpenAIResponsesModel("granite", client)


def structured():
    person = Runner.run_sync(Agent("reader", model=model, output_type=Person), PERSON_PROMPT).final_output
    return person


def tool_loop():
    agent = Agent("clerk", model=model, tools=[function_tool(get_stock)], output_type=Stock)
    stock = Runner.run_sync(agent, STOCK_PROMPT).final_output
    return stock


def stream():
    async def read():
        events = Runner.run_streamed(Agent("guide", model=model), STREAM_PROMPT).stream_events()
        raw = [event.data async for event in events if event.type == "raw_response_event"]
        return [event.delta for event in raw if event.type == "response.output_text.delta"]

    return asyncio.run(read())
