"""What the services add to a mask, and to a first mask.

    python -m benchmarks.service_path [--model M] [--rounds N]

The work is the regex workload: each text's masks, in order, under a budget, as one stream asks for them. A
real indexer on loopback compiles and fills them first, and is then restarted. Any fetch of stored masks is
waited for before the steps; `benchmarks.stored_masks` times that.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import grpc
import numpy as np
from tokenizers import Tokenizer

import guiderail
from guiderail.cli import main as command
from guiderail.service.access import ClientAccess
from guiderail.v1.indexer_pb2 import DescribeRequest
from guiderail.v1.indexer_pb2_grpc import IndexerServiceStub
from harness.services import GPT2, start_indexer, wait_until
from sampler_service.masks.cache import IndexCache
from sampler_service.masks.indexer import IndexerSource
from sampler_service.masks.snapshot import SnapshotSource

WORKLOAD = Path(__file__).with_name("regex_workload.jsonl")


def workload(model):
    """Each constraint, with its texts' tokens."""
    tokenizer = Tokenizer.from_pretrained(model)
    for row in map(json.loads, WORKLOAD.read_text().splitlines()):
        texts = [tokenizer.encode(text, add_special_tokens=False).ids for text in row["texts"]]
        yield guiderail.Regex(row["regex"]), texts


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def steps(index, texts, out):
    times = []
    for tokens in texts:
        cursor = index.cursor(1000)
        for token in tokens:
            times.append(timed(cursor.fill_mask, out))
            cursor.advance(token)
    return times


def through(source, vocabulary, work, out):
    """One pass with a new cache: the times of first masks, and of steps' masks."""
    firsts, masks = [], []
    with closing(IndexCache(vocabulary, [source])) as cache:
        cache.open(guiderail.Regex("connect"))
        for constraint, texts in work:
            started = time.perf_counter()
            index = cache.open(constraint)
            index.cursor().fill_mask(out)
            firsts.append(time.perf_counter() - started)
            cache._fetcher.submit(int).result()
            masks += steps(index, texts, out)
    return firsts, masks


def measure(model, rounds, folder):
    vocabulary = guiderail.Vocabulary.from_pretrained(model)
    work, snapshot = list(workload(model)), folder / "all.snapshot"
    masks, firsts = defaultdict(list), defaultdict(list)

    def over_grpc(indexer):
        return through(IndexerSource(indexer.address, vocabulary, ClientAccess()), vocabulary, work, out)

    def first_in_process(constraint, store):
        guiderail.compile(constraint, vocabulary, store=store).cursor().fill_mask(out)

    out = np.empty((len(vocabulary) + 31) // 32, np.int32)
    with start_indexer(folder / "store") as indexer:
        firsts["over gRPC, never compiled"], _ = over_grpc(indexer)
        with grpc.insecure_channel(indexer.address) as channel:
            wait_until(lambda: not IndexerServiceStub(channel).Describe(DescribeRequest()).fills_pending, 600)
        command(["snapshot", "--from-indexer", indexer.address, "--output", str(snapshot)])
        indexer.stop()
        indexer.start()
        indexer.wait_until_serving()
        for _ in range(rounds):
            for name, (first, mask) in {
                "over gRPC": over_grpc(indexer),
                "from a snapshot": through(SnapshotSource(snapshot, vocabulary), vocabulary, work, out),
            }.items():
                firsts[f"{name}, stored"] += first
                masks["a step's, in a sampler"] += mask
            for constraint, texts in work:
                masks["a step's, with no store"] += steps(
                    guiderail.compile(constraint, vocabulary), texts, out
                )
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
