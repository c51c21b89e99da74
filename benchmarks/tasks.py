"""Five labelled public tasks and a model-written one, with the ways to ask each and the score of an answer.

A way takes a `Caller` and a row, and gives an `Outcome`. The unguided and regex ways use `generate`,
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
from guiderail import AnswerError, Client, Quote, Regex, StructuralTag

MOST_TOKENS = 512


class Caller(NamedTuple):
    """One sampler's two clients, and whether their requests are to search."""

    own: Client
    openai: openai.OpenAI
    search: bool = True


class Outcome(NamedTuple):
    """`value` is None for no answer. The last two name a part by its key, and a whole value by ""."""

    value: Any
    tokens: int
    confidence: dict[str, float] | None = None
    overruled: tuple[str, ...] = ()


class Task(NamedTuple):
    """`score` gives a row's share of a numerator and a denominator; `judge`, which parts are right."""

    measure: str
    ways: dict[str, Callable]
    recommended: str
    score: Callable
    judge: Callable


@cache
def rows(corpus, task):
    folder = Path(__file__).parent if task == "typed_values" else Path(corpus, "tasks")
    return list(map(json.loads, (folder / f"{task}.jsonl").read_text("utf-8").splitlines()))


def listed(paths):
    """A whole value counts as overruled if any part of it is."""
    return (*paths, "") if paths else ()


def generated(client, prompt, constraint, read, most=256, **settings):
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    settings |= {"max_tokens": most, "temperature": 0, "search": client.search}
    result = client.own.generate(messages, constraint, **settings)
    is_failure = result.finish_reason == "length" and isinstance(constraint, Regex)
    return Outcome(None if is_failure else read(result), result.completion_tokens)


def parsed(client, prompt, model, read=lambda value: value.answer):
    """The package sends the class as a strict schema, in which every field is required."""
    try:
        reply = client.openai.chat.completions.parse(**_body(client, prompt), response_format=model)
    except openai.LengthFinishReasonError as error:
        return Outcome(None, error.completion.usage.completion_tokens)
    return Outcome(read(reply.choices[0].message.parsed), reply.usage.completion_tokens)


def created(client, prompt, read, **fields):
    reply = client.openai.chat.completions.create(**_body(client, prompt), **fields)
    [choice] = reply.choices
    value = None if choice.finish_reason == "length" else read(choice.message)
    overruled = listed([each["path"] for each in choice.overruled])
    return Outcome(value, reply.usage.completion_tokens, overruled=overruled)


def _body(client, prompt):
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    settings = {"temperature": 0, "max_tokens": MOST_TOKENS, "extra_body": {"search": client.search}}
    return {"model": "any", "messages": messages, **settings}


def holding(kind):
    return create_model("Reply", answer=(kind, ...))


def asked(client, prompt, wanted, read=lambda value: value, **settings):
    settings |= {"max_tokens": MOST_TOKENS, "search": client.search}
    try:
        answer = client.own.ask(prompt, wanted, confidence=True, **settings)
    except AnswerError:
        return Outcome(None, MOST_TOKENS)
    confidence = answer.field_confidence | {"": answer.confidence}
    overruled = listed([each.path for each in answer.overruled])
    return Outcome(read(answer.value), answer.result.completion_tokens, confidence, overruled)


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
        "ask": ask,
        "ask, min_confidence=0.2": partial(ask, min_confidence=0.2),
        "ask, Quote": partial(ask, kind=Quote),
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

    question = "What is this bank customer's message about?"

    def plain(row):
        return f"{question} {row['text']}"

    def decided(client, row):
        choice = {
            "type": "choice",
            "instructions": question,
            "choices": [{"value": each} for each in options],
        }
        [answer] = client.openai.decisions.create(model="any", input=row["text"], questions=[choice]).answers
        return Outcome(answer.choice, 0, {"": answer.confidence})

    def with_options(row):
        return f"Reply with one of these, and nothing else: {', '.join(options)}\n\n{plain(row)}"

    def lenient(result):
        text = re.sub(r"[\s_]+", "_", result.text.strip().lower())
        named = [each for each in options if each.lower() in text]
        first = min(named, key=lambda each: (text.index(each.lower()), -len(each)), default=None)
        return first or next(iter(get_close_matches(text, options, 1)), None)

    ways = {
        "unguided": lambda client, row: generated(client, with_options(row), None, lenient, 32),
        "response_format": lambda client, row: parsed(client, plain(row), holding(Literal[*options])),
        "ask": lambda client, row: asked(client, plain(row), Literal[*options]),
        "decisions": decided,
    }
    return whole("accuracy", ways, "decisions", lambda row, value: value == row["answer"])


def word_overlap(text, answer):
    """SQuAD's F1: the share of words in common, without case, punctuation or articles."""

    def words(text):
        return Counter(re.sub(r"\b(a|an|the)\b", " ", re.sub(r"[^\w\s]", "", text.lower())).split())

    ours, theirs = words(text), words(answer)
    return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)


def passages(corpus):
    def prompt(row):
        return f"{row['text']}\n\n{row['question']} Answer in a few words."

    def line(result):
        return result.text.strip().partition("\n")[0]

    ways = {
        "unguided": lambda client, row: generated(client, prompt(row), None, line, 48),
        "regex": lambda client, row: generated(client, prompt(row), Regex(r"[^\n]{1,100}"), line),
        "response_format": lambda client, row: parsed(client, prompt(row), holding(str)),
        "ask, Quote": lambda client, row: asked(client, prompt(row), Quote, quote_from=row["text"]),
    }
    return whole("word F1", ways, "ask, Quote", lambda row, value: word_overlap(value, row["answer"]))


def sums(corpus):
    def last_number(result):
        numbers = re.findall(r"-?\d[\d,]*(?:\.\d+)?", result.text)
        return float(numbers[-1].replace(",", "")) if numbers else None

    ways = {
        "unguided": lambda client, row: generated(client, row["text"], None, last_number, 512),
        "regex": lambda client, row: generated(client, row["text"], Regex(r"-?\d{1,9}"), last_number),
        "response_format": lambda client, row: parsed(client, row["text"], holding(int)),
        "ask": lambda client, row: asked(client, row["text"], int),
        "ask, reason": lambda client, row: asked(client, row["text"], int, reason=True),
    }
    return whole("accuracy", ways, "ask, reason", lambda row, value: value == row["answer"])


def typed_values(corpus):
    """Dates, times, names, amounts, phone numbers and identifiers, none written as its type must be."""

    def schema(row):
        return {"type": "object", "properties": {row["field"]: row["schema"]}, "required": [row["field"]]}

    def prompt(row):
        return f"Extract as JSON. {row['text']}"

    def unguided(client, row):
        def lenient(result):
            return next(
                (each[row["field"]] for each in objects_in(result.text) if row["field"] in each), None
            )

        return generated(client, f"{prompt(row)}\n\nSchema: {json.dumps(schema(row))}", None, lenient, 64)

    def by_schema(client, row):
        def read(message):
            return json.loads(message.content)[row["field"]]

        form = {"type": "json_schema", "json_schema": {"name": "Record", "schema": schema(row)}}
        return created(client, prompt(row), read, response_format=form)

    ways = {"unguided": unguided, "response_format": by_schema}
    return whole("accuracy", ways, "response_format", lambda row, value: value == row["answer"])


TASKS = {each.__name__: each for each in (slots, calls, labels, passages, sums, typed_values)}
