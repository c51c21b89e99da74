"""Throughput and latency of the running services, as a client sees them over gRPC.

    python -m benchmarks.load [--model M ...] [--rounds N] [--tokens N] [--regex R] [--no-baseline]

For each model it starts an indexer, a sampler on it, and a sampler on a snapshot. A wave is some streams
that start together and each read the same number of tokens, prefill included. Whatever is compared runs in
pairs, in the order ABBA, so that a drift in the machine's speed cancels. The baseline runs in the peers'
environment. The exit status is 1 if a ratio is under its bar.

Prompts are about 11 tokens, so prefill is a large part of each figure. The regex is dense, so guiding saves
no model work, and its index is already open. The schema is a customer record of six properties, already
compiled, and filled greedily by one stream. Each never-seen schema is a request that runs to its first chunk;
the indexer's background fill is suspended while the other side of that ratio runs.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from benchmarks.peers import enter_environment
from guiderail import AsyncClient, JsonSchema, Regex
from guiderail.service.flags import whole_number
from harness.services import GPT2, SMOLLM2, start_indexer, start_sampler
from harness.workloads import (
    CUSTOMER_PROMPTS,
    CUSTOMER_SCHEMA,
    DENSE_REGEX,
    story_prompt,
    unseen_schema,
)

STREAMS = (1, 4, 16)
SCHEMA_TOKENS = 128
SCHEMA_CASES = [("free whitespace", CUSTOMER_PROMPTS[0], False), ("compact", CUSTOMER_PROMPTS[1], True)]
SCHEMAS_A_SECOND = 5
ROUNDS_PER_COARSE_ROUND = 4  # the other bars are far wider than guided to unguided's, and need fewer


@dataclass
class Tally:
    runs: list = field(default_factory=list)  # each one's tokens or bytes, and its seconds
    early_ends: list = field(default_factory=list)  # each wave's count of texts that the model ended
    firsts: list = field(default_factory=list)  # seconds, as are the gaps
    gaps: list = field(default_factory=list)

    @property
    def rate(self):
        return rate(self.runs)


def rate(runs):
    amount, seconds = np.sum(runs, axis=0)
    return amount / seconds


def ratio(above, below):
    """The ratio of two rates, and its standard error, by leaving out each pair of runs in turn."""
    without = [rate(np.delete(above, n, 0)) / rate(np.delete(below, n, 0)) for n in range(len(above))]
    return rate(above) / rate(below), np.std(without) * np.sqrt(len(without) - 1)


def in_turn(sides, turn):
    return sides[::-1] if turn % 2 else sides


class Waves:
    def __init__(self, regex, tokens):
        self.rng, self._regex, self._tokens = random.Random(0), Regex(regex), tokens

    async def run(self, client, streams, tally, *, guided=True):
        async def stream(prompt, seed):
            left, constraint = self._tokens, self._regex if guided else None
            while left:  # a text that ends early is followed by another, so every wave reads as many tokens
                seed, last, latencies = seed + 1, time.perf_counter(), tally.firsts
                async for chunk in client.stream(prompt, constraint, max_tokens=left, seed=seed):
                    if chunk.token_ids:
                        now = time.perf_counter()
                        latencies.append(now - last)
                        left, last, latencies = left - len(chunk.token_ids), now, tally.gaps

        rng, texts, started = self.rng, len(tally.firsts), time.perf_counter()
        await asyncio.gather(*[stream(story_prompt(rng), rng.getrandbits(32)) for _ in range(streams)])
        tally.runs.append((streams * self._tokens, time.perf_counter() - started))
        tally.early_ends.append(len(tally.firsts) - texts - streams)


@contextmanager
def no_filling(indexer):
    """Suspend the indexer's workers, which fill masks long after a compile and would slow a baseline."""
    workers = psutil.Process(indexer.process.pid).children()
    try:
        for worker in workers:
            worker.suspend()
        yield
    finally:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):  # the indexer lets idle workers go
                worker.resume()


def explain_early_ends(source, guided, unguided):
    """A text that ends early costs its whole wave a pass or two, and a mask changes how often one does."""
    ends = np.array([np.ravel([tally.early_ends for tally in side]) for side in (guided, unguided)])
    runs = np.array([np.concatenate([tally.runs for tally in side]) for side in (guided, unguided)])
    print(f"From the {source}, {ends[0].sum()} guided and {ends[1].sum()} unguided texts ended early.")
    if (whole := runs[:, ~ends.any(axis=0)]).shape[1] > 1:
        print(
            "In the {} pairs of waves where none did: {:.3f} ± {:.3f}".format(whole.shape[1], *ratio(*whole))
        )


async def measure_streams(clients, waves, rounds):
    """Return the ratios of many streams to one, and of guided to unguided."""
    tallies = {case: Tally() for case in product(clients, STREAMS, (False, True))}
    for client, guided in product(clients.values(), (True, False)):
        await waves.run(client, max(STREAMS), Tally(), guided=guided)
    for turn, source in product(range(rounds), clients):
        for streams, guided in in_turn(list(product(STREAMS, (False, True))), turn):
            await waves.run(clients[source], streams, tallies[source, streams, guided], guided=guided)

    def runs(sources=clients, counts=STREAMS, kinds=(False, True)):
        return [run for case in product(sources, counts, kinds) for run in tallies[case].runs]

    def guided_to_unguided(source, counts):
        return ratio(runs([source], counts, [True]), runs([source], counts, [False]))

    print("| masks | streams | constraint | tokens/s | first token, median ms | gap, p99 ms | to unguided |")
    print("|---|---|---|---|---|---|---|")
    for (source, streams, guided), tally in tallies.items():
        first, gap = np.median(tally.firsts) * 1e3, np.percentile(tally.gaps, 99) * 1e3
        kind = "dense regex" if guided else "none"
        share = "{:.3f} ± {:.3f}".format(*guided_to_unguided(source, [streams])) if guided else ""
        print(f"| {source} | {streams} | {kind} | {tally.rate:.1f} | {first:.0f} | {gap:.0f} | {share} |")
    print()
    for source in clients:
        explain_early_ends(source, *([tallies[source, n, kind] for n in STREAMS] for kind in (True, False)))
    return [
        ("16 streams to 1", *ratio(runs(counts=[16]), runs(counts=[1])), 4),
        *[(f"guided to unguided, from the {s}", *guided_to_unguided(s, STREAMS), 0.97) for s in clients],
    ]


async def measure_schema(client, indexer, model, rounds):
    """Return the ratios of one stream's bytes a second to the baseline's."""
    from benchmarks.load_baseline import Baseline

    async def ours(prompt, compact):
        await client.generate(".", max_tokens=1)  # overwrites the first row's cached prompt
        schema, started = JsonSchema(CUSTOMER_SCHEMA, compact=compact), time.perf_counter()
        result = await client.generate(prompt, schema, max_tokens=SCHEMA_TOKENS, temperature=0)
        return len(result.text.encode()), time.perf_counter() - started

    async def theirs(prompt, compact):
        with no_filling(indexer):
            return baseline.fill(CUSTOMER_SCHEMA, prompt, compact=compact, max_tokens=SCHEMA_TOKENS)

    baseline, ratios = Baseline(model), []
    print("\n| JSON | engine | bytes | bytes/s |\n|---|---|---|---|")
    for spacing, *case in SCHEMA_CASES:
        runs = {ours: [], theirs: []}
        for fill in runs:
            await fill(*case)
        for turn in range(rounds):
            for fill in in_turn((theirs, ours), turn):
                runs[fill].append(await fill(*case))
        for name, fill in (("baseline", theirs), ("guiderail", ours)):
            print(f"| {spacing} | {name} | {runs[fill][0][0]} | {rate(runs[fill]):.0f} |")
        ratios.append((f"schema bytes/s to the baseline's, {spacing}", *ratio(runs[ours], runs[theirs]), 1.3))
    return ratios


async def measure_compiles(client, indexer, waves, rounds):
    """Return the share of their rate that streams keep while other requests bring new schemas."""
    waits, quiet, loaded = [], Tally(), Tally()

    async def bring_schema():
        started = time.perf_counter()
        async with client.stream("JSON:\n", JsonSchema(unseen_schema(waves.rng)), max_tokens=512) as stream:
            await anext(stream)
        waits.append(time.perf_counter() - started)

    async def quiet_wave():
        with no_filling(indexer):
            await waves.run(client, 16, quiet)

    async def loaded_wave():
        async with asyncio.TaskGroup() as group:
            running = group.create_task(waves.run(client, 16, loaded))
            due = time.perf_counter()
            while not running.done():
                group.create_task(bring_schema())
                due += 1 / SCHEMAS_A_SECOND
                await asyncio.wait([running], timeout=max(due - time.perf_counter(), 0))

    for turn in range(rounds):
        for wave in in_turn((quiet_wave, loaded_wave), turn):
            await wave()
    pace = len(waits) / sum(seconds for _, seconds in loaded.runs)
    print(
        f"\n16 streams: {quiet.rate:.1f} tokens/s alone, {loaded.rate:.1f} beside {len(waits)} new schemas "
        f"({pace:.1f} a second; median {np.median(waits) * 1e3:.0f} ms to start)"
    )
    return [("rate kept beside 5 new schemas a second", *ratio(loaded.runs, quiet.runs), 0.7)]


def start_services(stack, model, regex):
    """Return the indexer, and a sampler for each source of masks."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    indexer = stack.enter_context(start_indexer(folder / "store", wait=False))
    samplers = {"indexer": start_sampler(f"--indexer={indexer.address}", model=model, wait=False)}
    stack.enter_context(samplers["indexer"])
    subprocess.run(
        [sys.executable, "-m", "guiderail.cli", "snapshot", "-", "--model", model, "-o", folder / "snapshot"],
        input=json.dumps({"regex": regex}).encode(),
        capture_output=True,
        check=True,
    )
    samplers["snapshot"] = start_sampler(f"--snapshot={folder / 'snapshot'}", model=model, wait=False)
    stack.enter_context(samplers["snapshot"])
    return indexer, {source: sampler.wait_until_serving() for source, sampler in samplers.items()}


async def measure(model, args):
    waves, few_rounds = Waves(args.regex, args.tokens), max(args.rounds // ROUNDS_PER_COARSE_ROUND, 2)
    async with AsyncExitStack() as stack:
        indexer, samplers = start_services(stack, model, args.regex)
        clients = {
            source: await stack.enter_async_context(AsyncClient(sampler.address))
            for source, sampler in samplers.items()
        }
        ratios = await measure_streams(clients, waves, args.rounds)
        if not args.no_baseline:
            ratios += await measure_schema(clients["indexer"], indexer, model, few_rounds)
        return ratios + await measure_compiles(clients["indexer"], indexer, waves, few_rounds)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", action="append", help="default: GPT-2 and SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=whole_number(2), default=24, help="waves of each kind")
    parser.add_argument("--tokens", type=whole_number(2), default=16, help="what a stream reads in a wave")
    parser.add_argument("--regex", default=DENSE_REGEX, help="the dense regex (default: %(default)s)")
    parser.add_argument("--no-baseline", action="store_true", help="leave out transformers with llguidance")
    args = parser.parse_args()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # the baseline gets huge pages, as the sampler does
    if not args.no_baseline:
        enter_environment()
    missed = False
    for model in args.model or [GPT2, SMOLLM2]:
        print(f"\n## {model}\n")
        ratios = asyncio.run(measure(model, args))
        print("\n| ratio | measured | standard error | bar | |\n|---|---|---|---|---|")
        for name, measured, error, bar in ratios:
            verdict = "met" if measured >= bar else "MISSED"
            print(f"| {name} | {measured:.3f} | {error:.3f} | {bar} | {verdict} |", flush=True)
            missed |= measured < bar
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
