"""What the services add to a mask, and to a first mask.

    python -m benchmarks.service_path [--model M] [--rounds N]

The work is the regex workload: each text's states, in order, one at a time as a single stream asks for
them. A real indexer on loopback compiles and stores them first, and is then restarted. Times are from
asking the sampler's mask source to holding the mask, with the thread hand-over that a miss needs.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import guiderail
from guiderail.cli import main as command
from guiderail.service.access import ClientAccess
from harness.services import GPT2, start_indexer
from sampler_service.masks import MaskSource
from sampler_service.masks.indexer import IndexerOrigin
from sampler_service.masks.snapshot import SnapshotOrigin

WORKLOAD = Path(__file__).with_name("regex_workload.jsonl")


def workload(model, vocabulary):
    """Each constraint, with the distinct state keys along its texts."""
    tokenizer = Tokenizer.from_pretrained(model)
    for row in map(json.loads, WORKLOAD.read_text().splitlines()):
        constraint, keys = guiderail.Regex(row["regex"]), []
        for text in row["texts"]:
            cursor = guiderail.compile(constraint, vocabulary).cursor()
            for token in tokenizer.encode(text, add_special_tokens=False).ids:
                keys.append(cursor.state_key)
                cursor.advance(token)
        yield constraint, list(dict.fromkeys(keys))


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def through(origin, vocabulary, work):
    """One pass with a new mask source: the times of first masks, of misses, and of hits."""
    firsts, misses, hits = [], [], []
    with closing(MaskSource(vocabulary, [origin])) as source:
        source.open(guiderail.Regex("connect")).result()
        for constraint, keys in work:
            started = time.perf_counter()
            opened = source.open(constraint).result()
            opened.mask(keys[0]).result()
            firsts.append(time.perf_counter() - started)
            for times in (misses, hits):
                times += [timed(lambda mask, key: mask(key).result(), opened.mask, key) for key in keys[1:]]
    return firsts, misses, hits


def measure(model, rounds, folder):
    vocabulary = guiderail.Vocabulary.from_pretrained(model)
    work, snapshot = list(workload(model, vocabulary)), folder / "all.snapshot"
    masks, firsts = defaultdict(list), defaultdict(list)

    def over_grpc(indexer):
        return through(IndexerOrigin(indexer.address, vocabulary, ClientAccess()), vocabulary, work)

    def first_in_process(constraint, store):
        guiderail.compile(constraint, vocabulary, store=store).cursor().fill_mask(out)

    out = np.empty((len(vocabulary) + 31) // 32, np.int32)
    with start_indexer(folder / "store", "--fill-states=0") as indexer:
        firsts["over gRPC, never compiled"], masks["over gRPC, not yet stored"], _ = over_grpc(indexer)
        command(["snapshot", "--from-indexer", indexer.address, "--output", str(snapshot)])
        indexer.stop()
        indexer.start()
        indexer.wait_until_serving()
        for _ in range(rounds):
            for name, (first, miss, hit) in {
                "over gRPC, stored": over_grpc(indexer),
                "from a snapshot": through(SnapshotOrigin(snapshot, vocabulary), vocabulary, work),
            }.items():
                firsts[name] += first
                masks[name] += miss
                masks["from the local cache"] += hit
            for name, store in {
                "compile(store=...), stored": folder / "store",
                "compile, no store": None,
            }.items():
                firsts[name] += [timed(first_in_process, constraint, store) for constraint, _ in work]
        redone = indexer.metric("guiderail_indexer_compiles_total")
        redone += indexer.metric("guiderail_indexer_masks_computed_total")
    return masks, firsts, int(redone)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=GPT2)
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        masks, firsts, redone = measure(args.model, args.rounds, Path(folder))
    for title, rows in (("one mask", masks), ("first mask", firsts)):
        print(f"\n| {title} | count | mean µs | p50 µs | p99 µs |\n|---|---|---|---|---|")
        for name, times in sorted(rows.items(), key=lambda row: statistics.median(row[1])):
            figures = statistics.mean(times), statistics.median(times), sorted(times)[int(0.99 * len(times))]
            print(
                f"| {name} | {len(times)} | "
                + " | ".join(f"{1e6 * figure:,.0f}" for figure in figures)
                + " |"
            )
    print(f"\ncompiles and masks that the restarted indexer did again: {redone}")


if __name__ == "__main__":
    main()
