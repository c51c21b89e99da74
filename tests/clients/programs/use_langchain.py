from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from tasks import PERSON_PROMPT, STOCK_PROMPT, STREAM_PROMPT, Person, Stock, get_stock

model = ChatOpenAI(model="granite", base_url="http://127.0.0.1:8000/v1", api_key="unused")


def structured():
    return model.with_structured_output(Person).invoke(PERSON_PROMPT)


def tool_loop():
    agent = create_agent(model, tools=[get_stock], response_format=Stock)
    stock = agent.invoke({"messages": [STOCK_PROMPT]})["structured_response"]
    return stock


def stream():
    return [chunk.text for chunk in model.stream(STREAM_PROMPT)]
