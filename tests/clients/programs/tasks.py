"""The three tasks that every Python client is given. use_vercel.mjs has the same ones."""

from pydantic import BaseModel

PERSON_PROMPT = "Maria Lopez is 34 years old. Give her full name and age."
STOCK_PROMPT = "How many lamps are in stock?"
STREAM_PROMPT = "What is the capital of France? Answer in one sentence."

items_looked_up = []


class Person(BaseModel):
    name: str
    age: int


class Stock(BaseModel):
    count: int


def get_stock(item: str) -> str:
    """Get the number of an item that are in stock.

    Args:
        item: The name of the item.
    """
    items_looked_up.append(item)
    return "417"  # a model cannot guess this, so a right answer shows that it read the result
