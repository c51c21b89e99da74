"""How often answers are right, unguided and by each way of guiding, with search and without.

    python -m benchmarks.accuracy --corpus FOLDER [--model M] [--task T] [--dtype int8] [--scale 2]

Figures come from each task's first rows. Defaults are chosen on its last ones, with --choosing. Every way is
greedy, and goes through real services. Intervals are 95%, by a bootstrap over rows, and the gain from search
is on the same rows. AUC is the chance that a right value has a higher confidence than a wrong one. ECE is the
mean distance between confidence and accuracy, over ten equal ranges of confidence.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product

import numpy as np
import openai

from benchmarks.masks.report import table
from benchmarks.tasks import TASKS, Caller, rows
from harness.services import GRANITE, SMOLLM2_360M, start_indexer, start_sampler

ROWS = {"slots": 48, "calls": 32, "labels": 96, "passages": 32, "sums": 32, "typed_values": 65}
RESAMPLES = 4000
_NEVER_SEARCH = ("unguided", "decisions")
_TOGETHER = 24  # rows, whose prompts the next way then finds in the cache


def resampled(scores):
    """Return the percentage, and the same for each resample. Every call resamples alike, so they pair."""
    picks = np.random.default_rng(0).integers(len(scores), size=(RESAMPLES, len(scores)))
    top, bottom = np.array(scores, float).T
    return 100 * top.sum() / bottom.sum(), 100 * top[picks].sum(1) / bottom[picks].sum(1)


def with_interval(value, resamples, sign=""):
    low, high = np.percentile(resamples, [2.5, 97.5])
    return f"{value:{sign}.1f} ({low:{sign}.0f} to {high:{sign}.0f})"


def judged(task, own_rows, outcomes):
    """Yield each value's outcome, its key, and whether it is right."""
    for row, outcome in zip(own_rows, outcomes, strict=True):
        if outcome.value is not None:
            yield from ((outcome, *verdict) for verdict in task.judge(row, outcome.value).items())


def auc_and_ece(values):
    pairs = [(outcome.confidence[key], is_right) for outcome, key, is_right in values if outcome.confidence]
    if not pairs:
        return "", ""
    chances, is_right = map(np.array, zip(*pairs, strict=True))
    wins = np.sign(chances[is_right, None] - chances[~is_right])
    gaps = np.bincount(np.minimum(chances * 10, 9).astype(int), chances - is_right)
    return f"{wins.mean() / 2 + 0.5:.2f}" if wins.size else "", f"{np.abs(gaps).sum() / len(pairs):.2f}"


def wrong_by_listing(values):
    """Count the wrong ones among the values that `overruled` lists, and among the others."""
    sides = [[not right for each, key, right in values if (key in each.overruled) == side] for side in (1, 0)]
    return [f"{sum(side)} of {len(side)}" if sides[0] else "" for side in sides]


def invented(own_rows, outcomes):
    """The share of values that the row's text does not have, in any letter case."""
    found = [
        text.lower() not in row["text"].lower()
        for row, outcome in zip(own_rows, outcomes, strict=True)
        if outcome.value is not None
        for text in (outcome.value.values() if isinstance(outcome.value, dict) else [outcome.value])
    ]
    return f"{100 * np.mean(found):.0f}" if found else ""


def ask_all(task, own_rows, callers):
    """Return each row's outcome, by way and caller. `callers` has the callers of each way."""
    outcomes = {(way, caller): [] for way in callers for caller in callers[way]}
    with ThreadPoolExecutor(2 * _TOGETHER) as pool:
        for start, (way, caller) in product(range(0, len(own_rows), _TOGETHER), outcomes):
            some = own_rows[start : start + _TOGETHER]
            outcomes[way, caller] += pool.map(partial(task.ways[way], caller), some)
    return outcomes


def run(name, caller, arguments):
    """Yield the table's lines for one task."""
    task, count = TASKS[name](arguments.corpus), max(round(ROWS[name] * arguments.scale), 2)
    own_rows = rows(arguments.corpus, name)[:: -1 if arguments.choosing else 1][:count]
    wanted = [task.recommended if way == "recommended" else way for way in arguments.way or task.ways]
    plain = caller._replace(search=False)
    run_once = wanted if arguments.only_with_search else _NEVER_SEARCH
    callers = {way: [caller] if way in run_once else [caller, plain] for way in task.ways if way in wanted}
    outcomes, scores = ask_all(task, own_rows, callers), {}
    for (way, each), own in outcomes.items():
        scores[way, each] = resampled([*map(task.score, own_rows, [outcome.value for outcome in own])])
        for row, outcome in zip(own_rows, own, strict=True) if arguments.answers else ():
            print(json.dumps([name, way, each.search, *outcome, row]), file=arguments.answers, flush=True)
    for way in callers:
        own, score, unsearched = outcomes[way, caller], scores[way, caller], scores.get((way, plain))
        values = [*judged(task, own_rows, own)]
        yield [
            f"{name}, {len(own_rows)} rows, {task.measure}",
            way,
            with_interval(*score),
            f"{unsearched[0]:.1f}" if unsearched else "",
            with_interval(score[0] - unsearched[0], score[1] - unsearched[1], "+") if unsearched else "",
            f"{np.mean([each.tokens for each in own]):.0f}",
            str(sum(each.value is None for each in own)),
            invented(own_rows, own) if name in ("slots", "passages") else "",
            *auc_and_ece(values),
            *wrong_by_listing(values),
        ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    corpus = os.environ.get("GUIDERAIL_CORPUS")
    parser.add_argument("--corpus", default=corpus, required=not corpus, help="holds tasks/*.jsonl")
    parser.add_argument("--model", action="append")
    parser.add_argument("--task", action="append", choices=TASKS)
    parser.add_argument("--way", action="append", help='its name, or "recommended"; default: all')
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--scale", type=float, default=1, help="times the usual number of rows")
    parser.add_argument("--only-with-search", action="store_true", help="which takes half the time")
    parser.add_argument("--choosing", action="store_true")
    parser.add_argument("--answers", type=argparse.FileType("w"), metavar="FILE", help="for every answer")
    arguments = parser.parse_args()
    header = ["task", "way", "score", "without search", "gain", "tokens", "no answer", "invented, %"]
    header += ["AUC", "ECE", "wrong if overruled", "wrong if not"]
    for model in arguments.model or [GRANITE, SMOLLM2_360M]:
        with ExitStack() as stack:
            indexer = stack.enter_context(start_indexer(stack.enter_context(tempfile.TemporaryDirectory())))
            flags = f"--indexer={indexer.address}", f"--dtype={arguments.dtype}"
            sampler = stack.enter_context(start_sampler(*flags, model=model))
            api = openai.OpenAI(base_url=sampler.http_url, api_key="none", timeout=None)
            caller = Caller(stack.enter_context(sampler.client(timeout=None)), api)
            assert (caller.own.model().dtype == "int8") == (arguments.dtype == "int8")
            print(f"\n{model}\n\n{table(header, [])}")
            for name in arguments.task or TASKS:
                started = time.monotonic()
                for line in run(name, caller, arguments):
                    print("|", " | ".join(line), "|", flush=True)
                print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
