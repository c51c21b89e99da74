"""How long a small request takes beside a large one.

    python -m benchmarks.fairness [--model M] [--rounds N]

A request for 4 tokens arrives just after one with `n=200` has filled the batch, or one with a long prompt has
begun its prefill. It is timed from end to end, as the large one is, and also alone.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from guiderail import Regex
from harness.services import SMOLLM2, start_indexer, start_sampler, wait_until

ENDLESS = {"constraint": Regex("( [a-z]+){900}"), "finish_in_budget": False, "seed": 0}
LARGE = {
    "n=200, 4 tokens each": lambda number: {"prompt": f"{number}. Once", "n": 200, "max_tokens": 4},
    "n=200, 16 tokens each": lambda number: {"prompt": f"{number}. Once", "n": 200, "max_tokens": 16},
    "a prompt of 4,000 tokens": lambda number: {"prompt": f"{number}" + " word" * 4000, "max_tokens": 4},
}


def timed(client, prompt, n=1, **options):
    started = time.perf_counter()
    client.generate_many(prompt, n=n, **ENDLESS | options)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=SMOLLM2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        start_indexer(folder, "--fill-states=100") as indexer,
        start_sampler(f"--indexer={indexer.address}", model=args.model) as sampler,
        sampler.client() as client,
        ThreadPoolExecutor(1) as threads,
    ):
        alone = statistics.median(timed(client, "The sea", max_tokens=4) for _ in range(7))
        print(f"alone: {alone:.2f} s\n\n| beside | small, s | large, s | ratio |\n|---|---|---|---|")
        for name, request in LARGE.items():
            times = []
            for number in range(args.rounds):
                large = threads.submit(timed, client, **request(number))
                rows = min(request(number).get("n", 1), 32)
                wait_until(lambda rows=rows: sampler.metric("guiderail_sampler_running") >= rows)
                times.append((timed(client, "The sea", max_tokens=4), large.result()))
            small, large = map(statistics.median, zip(*times, strict=True))
            print(f"| {name} | {small:.2f} | {large:.2f} | {small / large:.3f} |")


if __name__ == "__main__":
    main()
