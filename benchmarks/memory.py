"""The services' resident memory, for sizing a deployment. Linux only.

    python -m benchmarks.memory [--model M]

It reports each service with its worker processes: once it serves, after 300 different schemas (more than
either keeps open), and after a full batch. A peak is the sum of each process's own peak.
"""

import argparse
import random
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from guiderail import BudgetError, JsonSchema, Regex
from harness.services import SMOLLM2, start_indexer, start_sampler
from harness.workloads import DENSE_REGEX, story_prompt, unseen_schema

SCHEMAS = 300
STREAMS = 32


def mebibytes(service, field):
    parent = psutil.Process(service.process.pid)
    statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in [parent, *parent.children()])
    return sum(int(re.search(rf"{field}:\s+(\d+)", status)[1]) for status in statuses) // 1024


def report(stage, *services):
    sizes = (
        f"{each.service} {mebibytes(each, 'VmRSS')} MiB (peak {mebibytes(each, 'VmHWM')})"
        for each in services
    )
    print(f"{stage}: {', '.join(sizes)}", flush=True)


def open_schemas(client, rng):
    """Have both services open each schema; the budget is too small, so the model does not run."""
    for _ in range(SCHEMAS):
        try:
            client.generate("{", JsonSchema(unseen_schema(rng)), max_tokens=1)
        except BudgetError:
            continue
        raise AssertionError("a record of several properties fitted in one token")


def run_batch(client, rng):
    """Return the longest context, in tokens."""
    prompts = [" ".join(story_prompt(rng) for _ in range(8)) for _ in range(STREAMS)]
    with ThreadPoolExecutor(STREAMS) as pool:
        results = pool.map(lambda prompt: client.generate(prompt, Regex(DENSE_REGEX), seed=1), prompts)
        return max(result.prompt_tokens + result.completion_tokens for result in results)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=SMOLLM2)
    model, rng = parser.parse_args().model, random.Random(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        start_indexer(folder, "--compile-workers=2") as indexer,
        start_sampler(f"--indexer={indexer.address}", model=model) as sampler,
        sampler.client(timeout=None) as client,
    ):
        report("serving", indexer, sampler)
        open_schemas(client, rng)
        report(f"{SCHEMAS} schemas", indexer, sampler)
        tokens = run_batch(client, rng)
        report(f"{STREAMS} streams of up to {tokens} tokens", indexer, sampler)


if __name__ == "__main__":
    main()
