"""How often answers are right, on five labelled public tasks, unguided and by each way of guiding.

    python -m benchmarks.accuracy --corpus FOLDER [--model M] [--task T] [--dtype int8] [--scale 2]

Figures come from each task's first rows. Defaults are chosen on its last ones, with --choosing. Every way is
greedy, and goes through real services. Intervals are 95%, by a bootstrap over rows, and a gain is over the
first way on the same rows. AUC is the chance that a right value has a higher confidence than a wrong one.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product

import numpy as np
import openai

from benchmarks.masks.report import table
from benchmarks.tasks import TASKS, rows
from harness.services import GRANITE, SMOLLM2_360M, start_indexer, start_sampler

ROWS = {"slots": 48, "calls": 32, "labels": 96, "passages": 32, "sums": 32}
RESAMPLES = 4000
_TOGETHER = 24  # rows, whose prompts the next way then finds in the cache


def resampled(scores):
    """Return the percentage, and the same for each resample. Every call resamples alike, so they pair."""
    picks = np.random.default_rng(0).integers(len(scores), size=(RESAMPLES, len(scores)))
    top, bottom = np.array(scores, float).T
    return 100 * top.sum() / bottom.sum(), 100 * top[picks].sum(1) / bottom[picks].sum(1)


def with_interval(value, resamples, sign=""):
    low, high = np.percentile(resamples, [2.5, 97.5])
    return f"{value:{sign}.1f} ({low:{sign}.0f} to {high:{sign}.0f})"


def auc(task, own_rows, outcomes):
    pairs = [
        (outcome.confidence[key], is_right)
        for row, outcome in zip(own_rows, outcomes, strict=True)
        if outcome.confidence
        for key, is_right in task.judge(row, outcome.value).items()
    ]
    right, wrong = (np.array([chance for chance, each in pairs if each == side]) for side in (True, False))
    return f"{np.sign(right[:, None] - wrong).mean() / 2 + 0.5:.2f}" if len(right) and len(wrong) else ""


def invented(own_rows, outcomes):
    """The share of values that the row's text does not have, in any letter case."""
    found = [
        text.lower() not in row["text"].lower()
        for row, outcome in zip(own_rows, outcomes, strict=True)
        if outcome.value is not None
        for text in (outcome.value.values() if isinstance(outcome.value, dict) else [outcome.value])
    ]
    return f"{100 * np.mean(found):.0f}" if found else ""


def run(name, clients, arguments):
    """Yield the table's lines for one task. `clients` are by dtype."""
    task, count = TASKS[name](arguments.corpus), max(round(ROWS[name] * arguments.scale), 2)
    own_rows = rows(arguments.corpus, name)[:: -1 if arguments.choosing else 1][:count]
    ways = [task.recommended] if len(clients) > 1 else [w for w in task.ways if w in (arguments.way or [w])]
    outcomes = {pair: [] for pair in product(ways, clients)}
    with ThreadPoolExecutor(2 * _TOGETHER) as pool:
        for start, client in product(range(0, count, _TOGETHER), clients):
            work = [
                (way, pool.submit(task.ways[way], clients[client], row))
                for way, row in product(ways, own_rows[start : start + _TOGETHER])
            ]
            for way, future in work:
                outcomes[way, client].append(future.result())
    first = None
    for (way, dtype), own in outcomes.items():
        score = resampled([task.score(row, each.value) for row, each in zip(own_rows, own, strict=True)])
        first = first or score
        for row, each in zip(own_rows, own, strict=True) if arguments.answers else ():
            print(json.dumps([name, way, dtype, row["id"], *each, row["answer"]]), file=arguments.answers)
        yield [
            f"{name}, {len(own_rows)} rows, {task.measure}",
            way if len(clients) == 1 else f"{way}, {dtype}",
            with_interval(*score),
            "" if score is first else with_interval(score[0] - first[0], score[1] - first[1], "+"),
            f"{np.mean([each.tokens for each in own]):.0f}",
            str(sum(each.value is None for each in own)),
            invented(own_rows, own) if name in ("slots", "passages") else "",
            auc(task, own_rows, own),
        ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    corpus = os.environ.get("GUIDERAIL_CORPUS")
    parser.add_argument("--corpus", default=corpus, required=not corpus, help="holds tasks/*.jsonl")
    parser.add_argument("--model", action="append")
    parser.add_argument("--task", action="append", choices=TASKS)
    parser.add_argument("--way", action="append", help="default: all")
    parser.add_argument("--dtype", action="append", help="several are compared, on the recommended way")
    parser.add_argument("--scale", type=float, default=1, help="times the usual number of rows")
    parser.add_argument("--choosing", action="store_true")
    parser.add_argument("--answers", type=argparse.FileType("w"), metavar="FILE", help="for every answer")
    arguments = parser.parse_args()
    header = ["task", "way", "score", "gain", "tokens", "no answer", "invented, %", "AUC"]
    for model in arguments.model or [GRANITE, SMOLLM2_360M]:
        with ExitStack() as stack:
            indexer = stack.enter_context(start_indexer(stack.enter_context(tempfile.TemporaryDirectory())))
            clients = {}
            for dtype in arguments.dtype or ["auto"]:
                sampler = start_sampler(f"--indexer={indexer.address}", f"--dtype={dtype}", model=model)
                clients[dtype] = stack.enter_context(stack.enter_context(sampler).client(timeout=None))
                clients[dtype].openai = openai.OpenAI(base_url=sampler.http_url, api_key="none", timeout=None)
                assert (clients[dtype].model().dtype == "int8") == (dtype == "int8")
            print(f"\n{model}\n\n{table(header, [])}")
            for name in arguments.task or TASKS:
                started = time.monotonic()
                for line in run(name, clients, arguments):
                    print("|", " | ".join(line), "|", flush=True)
                print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
