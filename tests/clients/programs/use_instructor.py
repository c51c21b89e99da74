import instructor
from pydantic import BaseModel
from tasks import PERSON_PROMPT, STOCK_PROMPT, STREAM_PROMPT, Person, Stock, get_stock

client = instructor.from_provider("openai/granite", base_url="http://127.0.0.1:8000/v1", api_key="unused")


class GetStock(BaseModel):
    """Get the number of an item that are in stock."""

    item: str


class Capital(BaseModel):
    city: str
    country: str


def structured():
    person = client.create(response_model=Person, messages=[{"role": "user", "content": PERSON_PROMPT}])
    return person


def tool_loop():
    """Instructor runs no tools. Each of its replies is a call, so the loop is two requests."""
    messages = [{"role": "user", "content": STOCK_PROMPT}]
    asked, completion = client.create_with_completion(response_model=GetStock, messages=messages)
    [call] = completion.choices[0].message.tool_calls
    messages.append(completion.choices[0].message.to_dict())
    messages.append({"role": "tool", "tool_call_id": call.id, "content": get_stock(asked.item)})
    return client.create(response_model=Stock, messages=messages)


def stream():
    """Instructor streams an object as it grows. Return each of its states that has a city."""
    messages = [{"role": "user", "content": STREAM_PROMPT}]
    states = client.create_partial(response_model=Capital, messages=messages)
    return list(dict.fromkeys(str(state) for state in states if state.city))
