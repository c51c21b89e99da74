"""What quotes, unique items and a map's keys cost, beside the same schema without them.

    python -m benchmarks.filters --corpus FOLDER [--model M] [--only NAME]

Each case follows a text, token by token, on a new index, and times each mask with the `advance` after it. A
token's time is its least over the repeats. The texts and sources are made of the corpus's passages. A tight
budget has 10 tokens to spare, and an ample one 500. A case stops where its budget refuses a token.
"""

import argparse
import gc
import json
import os
import random
import re
import time
from typing import NamedTuple

import numpy as np
from transformers import AutoTokenizer

import guiderail
from benchmarks.masks.report import table
from benchmarks.tasks import rows

REPEATS = 3
SPARES = {"none": None, "ample": 500, "tight": 10}
TEXT, QUOTE = {"type": "string"}, {"type": "string", "x-quote": True}


class Case(NamedTuple):
    schema: dict
    value: object
    source: str | None = None


def unique(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


def record(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


def plain(schema):
    """Return a schema without the keywords that need a filter."""
    if not isinstance(schema, dict):
        return schema
    return {key: plain(value) for key, value in schema.items() if key not in ("uniqueItems", "x-quote")}


def arrays(prose, count):
    rng = random.Random(0)
    words = list(dict.fromkeys(re.findall(r"\b[a-z]{3,10}\b", prose)))[:count]
    codes = [f"{number:04X}" for number in rng.sample(range(16**4), count)]
    numbers = rng.sample(range(5000), count)
    people = [{"name": word, "age": number % 90} for word, number in zip(words, numbers, strict=True)]
    return {
        "unique strings": Case(unique(TEXT), words),
        "with a length": Case(unique(TEXT | {"minLength": 3, "maxLength": 10}), words),
        "with a pattern": Case(unique(TEXT | {"pattern": "^[0-9A-F]{4}$"}), codes),
        "with minItems": Case(unique(TEXT, minItems=count), words),
        "unique integers": Case(unique({"type": "integer", "minimum": 0, "maximum": 5000}), numbers),
        "unique numbers": Case(unique({"type": "number"}), [number / 8 for number in numbers]),
        "unique records": Case(unique(record(name=TEXT, age={"type": "integer"})), people),
        "unique quotes": Case(unique(QUOTE | {"minLength": 1}), words, " ".join(words) + prose[:10_000]),
        "a map": Case({"additionalProperties": {"type": "integer"}}, dict(zip(words, numbers, strict=True))),
    }


def quotes(prose, size):
    source = prose[:size]
    sentences = re.findall(r"[A-Z][^.\n]{100,200}\.", source[:10_000])[:4]

    def answers(quote, pieces, source=source):
        return Case(record(**{f"a{number}": QUOTE | quote for number in range(len(pieces))}),
                    {f"a{number}": piece for number, piece in enumerate(pieces)}, source)  # fmt: skip

    return {
        "a quote": answers({"minLength": 1}, sentences),
        "with lengths": answers({"minLength": 100, "maxLength": 300}, sentences),
        "with a pattern": answers({"pattern": r"^[A-Z].*\.$"}, sentences),
        "with a far match": answers({"pattern": "[0-9]{5}"}, [source[-60:] + " 90210"], source + " 90210"),
        "from dashes": answers({"minLength": 1}, ["-" * 600], "-" * size),
    }


def follow(case, schema, vocabulary, token_ids, spare):
    """Return the seconds of set-up, and of each step."""
    index = guiderail.compile(guiderail.JsonSchema(schema), vocabulary)
    mask, seconds = np.empty((len(vocabulary) + 31) // 32, np.int32), []
    gc.collect()
    started = time.perf_counter()
    if case.source is not None and schema is case.schema:
        index = index.quoting(case.source)
    cursor = index.cursor(None if spare is None else len(token_ids) + spare)
    set_up = time.perf_counter() - started
    for token_id in token_ids:
        started = time.perf_counter()
        cursor.fill_mask(mask)
        if not mask[token_id >> 5] >> (token_id & 31) & 1:
            assert spare is not None, "a valid text was refused"
            break
        cursor.advance(token_id)
        seconds.append(time.perf_counter() - started)
    return set_up, seconds


def measure(case, schema, vocabulary, token_ids, spare):
    """Return the milliseconds of set-up, and of each step."""
    set_ups, steps = zip(
        *[follow(case, schema, vocabulary, token_ids, spare) for _ in range(REPEATS)], strict=True
    )
    return 1000 * min(set_ups), 1000 * np.min(steps, axis=0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    corpus = os.environ.get("GUIDERAIL_CORPUS")
    parser.add_argument("--corpus", default=corpus, required=not corpus, help="holds tasks/passages.jsonl")
    parser.add_argument("--model", default="openai-community/gpt2", help="whose tokenizer to use")
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    arguments = parser.parse_args()
    vocabulary = guiderail.Vocabulary.from_pretrained(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokenizer.model_max_length = 10**9
    prose = "\n".join(row["text"] for row in rows(arguments.corpus, "passages")) * 2
    gc.freeze()
    for short, long, title in (
        (arrays(prose, 40), arrays(prose, 400), "40 entries, against 400"),
        (quotes(prose, 10_000), quotes(prose, 100_000), "a source of 10,000 characters, against 100,000"),
    ):
        lines = []
        for name in (name for name in short if arguments.only in name):
            small, large = (
                tokenizer.encode(json.dumps(each[name].value, ensure_ascii=False), add_special_tokens=False)
                for each in (short, long)
            )
            for budget, spare in SPARES.items():
                set_up, steps = measure(short[name], short[name].schema, vocabulary, small, spare)
                long_set_up, long_steps = measure(long[name], long[name].schema, vocabulary, large, spare)
                _, plain_steps = measure(short[name], plain(short[name].schema), vocabulary, small, spare)
                has_plain = plain(short[name].schema) != short[name].schema
                lines.append(
                    [
                        name,
                        budget,
                        f"{len(steps)} of {len(small)}",
                        f"{steps.mean():.3f}",
                        f"{long_steps.mean():.3f}",
                        f"{steps.max():.2f}",
                        f"{steps.max() / plain_steps.max():.1f}" if has_plain else "",
                        f"{set_up:.1f}",
                        f"{long_set_up:.1f}",
                    ]
                )
        header = [
            "budget",
            "tokens",
            "mean, ms",
            "ten times",
            "worst, ms",
            "to plain",
            "set-up, ms",
            "ten times",
        ]
        print(table([title, *header], lines), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
