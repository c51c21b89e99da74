"""The services' resident memory, for sizing a deployment. Linux only.

    python -m benchmarks.memory [--model M]

It reports each service with its worker processes: once it serves, after 300 different schemas (more than
either keeps open), after a full batch, and once the indexer has let its idle workers go. Each peak is since
the line before. `benchmarks.race` compares the memory with llama.cpp's.
"""

import argparse
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor

from benchmarks.footprint import Footprint
from guiderail import BudgetError, JsonSchema, Regex
from harness.services import SMOLLM2, START_SECONDS, start_indexer, start_sampler, wait_until
from harness.workloads import DENSE_REGEX, story_prompt, unseen_schema

SCHEMAS = 300
STREAMS = 32


def report(stage, footprints):
    sizes = []
    for name, footprint in footprints.items():
        usage = footprint.read()
        sizes.append(f"{name} {usage.now} MiB (peak {usage.stage_peak}) in {usage.processes} processes")
        footprint.begin_stage()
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
        start_indexer(folder) as indexer,
        start_sampler(f"--indexer={indexer.address}", model=model) as sampler,
        sampler.client(timeout=None) as client,
        Footprint(indexer.process.pid) as of_indexer,
        Footprint(sampler.process.pid) as of_sampler,
    ):
        footprints = {"indexer": of_indexer, "sampler": of_sampler}
        report("serving", footprints)
        open_schemas(client, rng)
        report(f"{SCHEMAS} schemas", footprints)
        tokens = run_batch(client, rng)
        report(f"{STREAMS} streams of up to {tokens} tokens", footprints)
        wait_until(lambda: of_indexer.read().processes == 2, START_SECONDS)  # it keeps one compile worker
        report("idle again", footprints)


if __name__ == "__main__":
    main()
