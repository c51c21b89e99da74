"""How guiderail's costs grow with bounds, with the size of a constraint, and with the output's length."""

import random
import statistics
import string
from time import perf_counter

import numpy as np

import guiderail
from benchmarks.masks.engines import ENGINES
from benchmarks.masks.report import number, table
from benchmarks.masks.worker import WARM_UP, measure
from guiderail import Choice, Grammar, JsonSchema, Regex


def words(count):
    rng = random.Random(count)
    return ["".join(rng.choices(string.ascii_lowercase, k=10)) for _ in range(count)]


def properties(count):
    return {"type": "object", "properties": {name: {"type": "string"} for name in words(count)}}


# Each takes the size, and a small number that makes the constraint one that no cache has seen.
GROWTH = {
    "`[^\\n]{1,n}`": (500, lambda n, salt: Regex(rf"[^\n]{{1,{n + salt}}}")),
    "`maxLength`": (500, lambda n, salt: JsonSchema({"type": "string", "maxLength": n + salt})),
    "`maxItems`": (500, lambda n, salt: JsonSchema({"type": "array", "maxItems": n + salt})),
    "choices": (1000, lambda n, salt: Choice(words(n + salt))),
    "properties": (50, lambda n, salt: JsonSchema(properties(n + salt % 2))),
    "properties, any order": (50, lambda n, salt: JsonSchema(properties(n + salt % 2), any_order=True)),
}
HARD_PATTERNS = [r"[^\n]{1,500}", r"(\w+ ?){1,30}", "[ab]*a[ab]{16}"]
LONG_OUTPUTS = {
    "`[^\\n]{1,100000}`": (Regex(r"[^\n]{1,100000}"), "", "some more plain words, "),
    "array of objects": (JsonSchema({"type": "array"}), "[", '{"id": 17, "tags": ["a", "b"]}, '),
    "right-recursive grammar": (Grammar('start: /[a-z]+/ | /[a-z]+/ ", " start'), "", "apple, pear, "),
}


def first_ms(constraint, vocabulary, out):
    started = perf_counter()
    guiderail.compile(constraint, vocabulary).cursor().fill_mask(out)
    return (perf_counter() - started) * 1e3


def growth_table(vocabulary):
    out = np.empty((len(vocabulary) + 31) // 32, np.int32)
    rows = []
    for name, (size, make) in GROWTH.items():
        pairs = [[first_ms(make(n, salt), vocabulary, out) for n in (size, 10 * size)] for salt in range(21)]
        small, large = map(statistics.median, zip(*pairs, strict=True))
        rows.append([name, f"{size:,}", number(small), number(large), f"{large / small:.2f}"])
    return table(["what grows", "n", "first at n, ms", "at 10 n", "ratio"], rows)


def hard_table(vocabulary, tokenizer_path):
    """Time one first mask of each pattern that an eager index cannot afford."""
    columns = []
    for name in ("guiderail", "llguidance"):
        engine = ENGINES[name](vocabulary, tokenizer_path)
        cases = [{"source": pattern, "texts": []} for pattern in [WARM_UP["regex"], *HARD_PATTERNS]]
        columns.append([number(measure(engine, "regex", case)["first"] / 1e6) for case in cases][1:])
    patterns = [f"`{pattern}`" for pattern in HARD_PATTERNS]
    return table(["regex", "guiderail's first, ms", "llguidance's"], zip(patterns, *columns, strict=True))


def length_table(vocabulary, encoder):
    out = np.empty((len(vocabulary) + 31) // 32, np.int32)
    rows = []
    for name, (constraint, opening, repeated) in LONG_OUTPUTS.items():
        cursor = guiderail.compile(constraint, vocabulary).cursor()
        times = []
        for token_id in encoder.spell(opening + repeated * 4000)[:10_000]:
            started = perf_counter()
            cursor.fill_mask(out)
            cursor.advance(token_id)
            times.append((perf_counter() - started) * 1e6)
        rows.append([name, number(statistics.mean(times[:1000])), number(statistics.mean(times[-1000:]))])
    return table(["constraint", "tokens 1 to 1,000, µs", "tokens 9,001 to 10,000"], rows)
