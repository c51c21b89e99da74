"""How long a small request takes beside a large one.

    python -m benchmarks.fairness [--model M] [--rounds N]

A request for 4 tokens arrives just after one with `n=200` has filled the batch, or one with a long prompt has
begun its prefill. It is timed from end to end, as the large one is, and also alone.

Then some streams run beside one more client, whose requests are each as hard on the masks as we know how to
make them. Their rate is compared with that beside a client whose requests are ordinary, in alternate rounds.
"""

import argparse
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from guiderail import JsonSchema, Regex
from harness.services import SMOLLM2, start_indexer, start_sampler, wait_until

ENDLESS = {"constraint": Regex("( [a-z]+){900}"), "finish_in_budget": False, "seed": 0}
LARGE = {
    "n=200, 4 tokens each": lambda number: {"prompt": f"{number}. Once", "n": 200, "max_tokens": 4},
    "n=200, 16 tokens each": lambda number: {"prompt": f"{number}. Once", "n": 200, "max_tokens": 16},
    "a prompt of 4,000 tokens": lambda number: {"prompt": f"{number}" + " word" * 4000, "max_tokens": 4},
}

STREAMS, STREAM_TOKENS = 4, 80
_QUOTE = {"type": "string", "x-quote": True}
_PROSE = "".join(f"Tide {number % 97} came in at the {number % 13} bell. " for number in range(7000))
_ITEM = {"type": "object", "properties": {"a": {"type": "number"}}, "required": ["a"]}
ORDINARY = {"constraint": Regex("( [a-z]+){900}"), "max_tokens": 64, "finish_in_budget": False}
HARD = {
    "a quote whose pattern matches only at the end of 8,000 characters, with a budget": {
        "constraint": JsonSchema(_QUOTE | {"pattern": "[0-9]{5}"}),
        "quote_from": _PROSE[:8000] + " 90210",
        "max_tokens": 64,
    },
    "the same with a `maxLength` of 100, from 199,000 characters": {
        "constraint": JsonSchema(_QUOTE | {"pattern": "[0-9]{5}", "maxLength": 100}),
        "quote_from": _PROSE[:199_000] + " 90210",
        "max_tokens": 64,
    },
    "40 unique records of a number, in a budget that just holds them": {
        "constraint": JsonSchema({"type": "array", "items": _ITEM, "uniqueItems": True, "minItems": 40}),
        "max_tokens": 231,
    },
}


def rate_beside(client, request):
    """Return the streams' tokens a second, while another client sends one request again and again."""
    is_done = threading.Event()

    def keep_asking():
        while not is_done.is_set():
            with client.stream("Data: ", **{"finish_in_budget": True} | request) as chunks:
                next((chunk for chunk in chunks if is_done.is_set()), None)

    with ThreadPoolExecutor(1) as threads:
        other = threads.submit(keep_asking)
        seconds = timed(client, "The sea", STREAMS, max_tokens=STREAM_TOKENS, jump_forward=False)
        is_done.set()
        other.result()
    return STREAMS * STREAM_TOKENS / seconds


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
    parser.add_argument("--masks-only", action="store_true", help="leave out the large requests")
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
        for name, request in () if args.masks_only else LARGE.items():
            times = []
            for number in range(args.rounds):
                large = threads.submit(timed, client, **request(number))
                rows = min(request(number).get("n", 1), 32)
                wait_until(lambda rows=rows: sampler.metric("guiderail_sampler_running") >= rows)
                times.append((timed(client, "The sea", max_tokens=4), large.result()))
            small, large = map(statistics.median, zip(*times, strict=True))
            print(f"| {name} | {small:.2f} | {large:.2f} | {small / large:.3f} |")
        print("\n| beside | the streams' share of their rate |\n|---|---|")
        for name, request in HARD.items():
            shares = [
                rate_beside(client, request) / rate_beside(client, ORDINARY) for _ in range(args.rounds)
            ]
            print(f"| {name} | {statistics.median(shares):.0%} |", flush=True)


if __name__ == "__main__":
    main()
