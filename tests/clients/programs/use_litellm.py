import json

import litellm
from tasks import PERSON_PROMPT, STOCK_PROMPT, STREAM_PROMPT, Person, Stock, get_stock

server = {"model": "openai/granite", "api_base": "http://127.0.0.1:8000/v1", "api_key": "unused"}

GET_STOCK = {
    "name": "get_stock",
    "description": "Get the number of an item that are in stock.",
    "parameters": {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]},
}


def structured():
    messages = [{"role": "user", "content": PERSON_PROMPT}]
    reply = litellm.completion(**server, messages=messages, response_format=Person)
    person = Person.model_validate_json(reply.choices[0].message.content)
    return person


def tool_loop():
    """LiteLLM leaves the loop to its caller."""
    messages = [{"role": "user", "content": STOCK_PROMPT}]
    tools = [{"type": "function", "function": GET_STOCK}]
    for _ in range(5):
        reply = litellm.completion(**server, messages=messages, tools=tools, response_format=Stock)
        message = reply.choices[0].message
        if not message.tool_calls:
            return Stock.model_validate_json(message.content)
        messages.append(message)
        for call in message.tool_calls:
            count = get_stock(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": count})


def stream():
    chunks = litellm.completion(**server, messages=[{"role": "user", "content": STREAM_PROMPT}], stream=True)
    return [chunk.choices[0].delta.content or "" for chunk in chunks]
