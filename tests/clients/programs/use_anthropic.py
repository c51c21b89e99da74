from anthropic import Anthropic, beta_tool
from tasks import PERSON_PROMPT, STOCK_PROMPT, STREAM_PROMPT, Person, Stock, get_stock

client = Anthropic(base_url="http://127.0.0.1:8000", api_key="unused")
required = {"model": "granite", "max_tokens": 200}


def structured():
    messages = [{"role": "user", "content": PERSON_PROMPT}]
    person = client.messages.parse(**required, messages=messages, output_format=Person).parsed_output
    return person


def tool_loop():
    messages = [{"role": "user", "content": STOCK_PROMPT}]
    tools = [beta_tool(get_stock)]
    runner = client.beta.messages.tool_runner(**required, messages=messages, tools=tools, output_format=Stock)
    stock = runner.until_done().parsed_output
    return stock


def stream():
    with client.messages.stream(**required, messages=[{"role": "user", "content": STREAM_PROMPT}]) as reply:
        return list(reply.text_stream)
