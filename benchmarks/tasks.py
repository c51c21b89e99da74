"""Five labelled public tasks, each with the ways to ask it and the score of an answer.

A way takes a client and a row, and gives an `Outcome`. The unguided and plain guided ways use `generate`,
with a prompt that asks for the form in words; unguided replies are read leniently. The `response_format` ways
send the prompt that `ask` gets, and a plain Pydantic class, through the `openai` package. A guided reply that
is cut off counts as no answer.
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import openai
from pydantic import create_model

from benchmarks import bfcl
from guiderail import AnswerError, Choice, JsonSchema, Quote, Regex, StructuralTag

MOST_TOKENS = 512


class Outcome(NamedTuple):
    """`value` is None for no answer. `confidence` is by the key of a part, which for a whole value is ""."""

    value: Any
    tokens: int
    confidence: dict[str, float] | None = None


class Task(NamedTuple):
    """`score` gives a row's share of a numerator and a denominator; `judge`, which parts are right."""

    measure: str
    ways: dict[str, Callable]
    recommended: str
    score: Callable
    judge: Callable


@cache
def rows(corpus, task):
    return list(map(json.loads, Path(corpus, "tasks", f"{task}.jsonl").read_text("utf-8").splitlines()))


def generated(client, prompt, constraint, read, most=256, **settings):
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    result = client.generate(messages, constraint, max_tokens=most, **{"temperature": 0} | settings)
    is_failure = result.finish_reason == "length" and isinstance(constraint, JsonSchema | Regex | Choice)
    return Outcome(None if is_failure else read(result), result.completion_tokens)


def parsed(client, prompt, model, read=lambda value: value.answer):
    """The package sends the class as a strict schema, in which every field is required."""
    try:
        reply = client.openai.chat.completions.parse(**_body(prompt), response_format=model)
    except openai.LengthFinishReasonError as error:
        return Outcome(None, error.completion.usage.completion_tokens)
    return Outcome(read(reply.choices[0].message.parsed), reply.usage.completion_tokens)


def created(client, prompt, read, **fields):
    reply = client.openai.chat.completions.create(**_body(prompt), **fields)
    [choice] = reply.choices
    return Outcome(
        None if choice.finish_reason == "length" else read(choice.message), reply.usage.completion_tokens
    )


def _body(prompt):
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    return {"model": "any", "messages": messages, "temperature": 0, "max_tokens": MOST_TOKENS}


def holding(kind):
    return create_model("Reply", answer=(kind, ...))


def asked(client, prompt, wanted, read=lambda value: value, **settings):
    try:
        answer = client.ask(prompt, wanted, confidence=True, **{"max_tokens": MOST_TOKENS} | settings)
    except AnswerError:
        return Outcome(None, settings.get("max_tokens", MOST_TOKENS))
    confidence = answer.field_confidence | {"": answer.confidence}
    return Outcome(read(answer.value), answer.result.completion_tokens, confidence)


def objects_in(text):
    """Yield the outermost JSON objects, whatever is around them."""
    position = 0
    while (position := text.find("{", position)) >= 0:
        try:
            value, position = json.JSONDecoder().raw_decode(text, position)
            yield value
        except ValueError:
            position += 1


def slots(corpus):
    @cache
    def record(fields, kind):
        return create_model("Details", **dict.fromkeys(fields, (kind | None, None)))

    def plain(row):
        return f'Extract the details from this text: "{row["text"]}"'

    def keyed(row):
        return f"{plain(row)}\n\nReply in JSON, with any of these keys: {', '.join(row['fields'])}."

    def filled(row, value):
        return {key: str(value[key]) for key in row["fields"] if dict(value).get(key) not in (None, "")}

    def lenient(row, result):
        found = re.findall(r'"(\w+)"\s*:\s*(?:"([^"]*)"|(\d+))', result.text)
        return filled(row, {key: text or number for key, text, number in found})

    def by_schema(client, row):
        schema = {"name": "Details", "schema": record(tuple(row["fields"]), str).model_json_schema()}
        read = lambda message: filled(row, json.loads(message.content))  # noqa: E731
        return created(
            client, plain(row), read, response_format={"type": "json_schema", "json_schema": schema}
        )

    def by_class(client, row):
        return parsed(client, plain(row), record(tuple(row["fields"]), str), lambda v: filled(row, dict(v)))

    def ask(client, row, kind=str, **settings):
        model, source = record(tuple(row["fields"]), kind), row["text"] if kind is Quote else None
        return asked(client, plain(row), model, lambda v: filled(row, dict(v)), quote_from=source, **settings)

    def judge(row, value):
        right = {key: text.strip().lower() for key, text in row["answer"].items()}
        return {key: text.strip().lower() == right.get(key) for key, text in value.items()}

    ways = {
        "unguided": lambda client, row: generated(client, keyed(row), None, partial(lenient, row)),
        "response_format": by_class,
        "response_format, own schema": by_schema,
        "ask": ask,
        "ask, min_confidence=0.2": partial(ask, min_confidence=0.2),
        "ask, Quote": partial(ask, kind=Quote),
        "ask, Quote, min_confidence=0.2": partial(ask, kind=Quote, min_confidence=0.2),
    }

    def score(row, value):
        return 2 * sum(judge(row, value or {}).values()), len(value or {}) + len(row["answer"])

    return Task("F1", ways, "ask, Quote", score, judge)


def whole(measure, ways, recommended, score):
    """A task whose row has one answer, and a score from 0 to 1."""

    def share(row, value):
        return (0 if value is None else score(row, value)), 1

    return Task(measure, ways, recommended, share, lambda row, value: {"": share(row, value)[0] >= 0.5})


def calls(corpus):
    def offer(row):
        return [{"type": "function", "function": tool} for tool in row["tools"]]

    def lenient(result):
        found = [each for each in objects_in(result.text) if "name" in each]
        return [(each["name"], each.get("arguments", each.get("parameters", {}))) for each in found]

    def unguided(client, row):
        # A tag that takes any text has the tools shown, and enforces nothing.
        anything = StructuralTag({"type": "any_tokens"})
        return generated(client, row["messages"], anything, lenient, most=MOST_TOKENS, tools=offer(row))

    def ask(client, row):
        def read(value):
            return [] if isinstance(value, str) else [(call.name, call.arguments) for call in value]

        return asked(client, row["messages"], str, read, tools=offer(row))

    def beside_a_format(client, row):
        def read(message):
            made = [call.function for call in message.tool_calls or ()]
            return [(call.name, json.loads(call.arguments)) for call in made]

        schema = {"name": "Reply", "schema": holding(str).model_json_schema()}
        form = {"type": "json_schema", "json_schema": schema}
        return created(client, row["messages"], read, tools=offer(row), response_format=form)

    def score(row, value):
        return all(isinstance(each, dict) for _, each in value) and bfcl.is_right(value, row["answer"])

    ways = {"unguided": unguided, "response_format, tools": beside_a_format, "ask, tools": ask}
    return whole("accuracy", ways, "ask, tools", score)


def labels(corpus):
    options = sorted({row["answer"] for row in rows(corpus, "labels")})

    def plain(row):
        return f"What is this bank customer's message about? {row['text']}"

    def listed(row):
        return f"Reply with one of these, and nothing else: {', '.join(options)}\n\n{plain(row)}"

    def lenient(result):
        text = re.sub(r"[\s_]+", "_", result.text.strip().lower())
        named = [each for each in options if each.lower() in text]
        first = min(named, key=lambda each: (text.index(each.lower()), -len(each)), default=None)
        return first or next(iter(get_close_matches(text, options, 1)), None)

    ways = {
        "unguided": lambda client, row: generated(client, listed(row), None, lenient, 32),
        "plain guided": lambda client, row: generated(client, listed(row), Choice(options), lambda r: r.text),
        "response_format": lambda client, row: parsed(client, plain(row), holding(Literal[*options])),
        "ask": lambda client, row: asked(client, plain(row), Literal[*options]),
    }
    return whole("accuracy", ways, "ask", lambda row, value: value == row["answer"])


def passages(corpus):
    def prompt(row):
        return f"{row['text']}\n\n{row['question']} Answer in a few words."

    def words(text):
        return Counter(re.sub(r"\b(a|an|the)\b", " ", re.sub(r"[^\w\s]", "", text.lower())).split())

    def overlap(row, value):
        ours, theirs = words(value), words(row["answer"])
        return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)

    def line(result):
        return result.text.strip().partition("\n")[0]

    ways = {
        "unguided": lambda client, row: generated(client, prompt(row), None, line, 48),
        "plain guided": lambda client, row: generated(client, prompt(row), Regex(r"[^\n]{1,100}"), line),
        "response_format": lambda client, row: parsed(client, prompt(row), holding(str)),
        "ask, Quote": lambda client, row: asked(client, prompt(row), Quote, quote_from=row["text"]),
    }
    return whole("word F1", ways, "ask, Quote", overlap)


def sums(corpus):
    def last_number(result):
        numbers = re.findall(r"-?\d[\d,]*(?:\.\d+)?", result.text)
        return float(numbers[-1].replace(",", "")) if numbers else None

    ways = {
        "unguided": lambda client, row: generated(client, row["text"], None, last_number, 512),
        "plain guided": lambda client, row: generated(client, row["text"], Regex(r"-?\d{1,9}"), last_number),
        "response_format": lambda client, row: parsed(client, row["text"], holding(int)),
        "ask": lambda client, row: asked(client, row["text"], int),
        "ask, reason": lambda client, row: asked(client, row["text"], int, reason=True),
    }
    return whole("accuracy", ways, "ask, reason", lambda row, value: value == row["answer"])


TASKS = {each.__name__: each for each in (slots, calls, labels, passages, sums)}
