from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from tasks import PERSON_PROMPT, STOCK_PROMPT, STREAM_PROMPT, Person, Stock, get_stock

provider = OpenAIProvider(base_url="http://127.0.0.1:8000/v1", api_key="unused")
model = OpenAIChatModel("granite", provider=provider)


def structured():
    return Agent(model, output_type=Person).run_sync(PERSON_PROMPT).output


def tool_loop():
    stock = Agent(model, tools=[get_stock], output_type=Stock).run_sync(STOCK_PROMPT).output
    return stock


def stream():
    return list(Agent(model).run_stream_sync(STREAM_PROMPT).stream_text(delta=True, debounce_by=None))
