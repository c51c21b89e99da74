"""What search costs on the job of `benchmarks.llama_cpp`, where the mask seldom overrules the model.

    python -m benchmarks.search_cost [--model M] [--records 30]

Each document is extracted with search and without, in alternating order, through real services. The two
requests have different salts, so neither finds the other's prompt in the cache. ± is one standard error.
"""

import argparse
import tempfile
import time
from itertools import islice

import numpy as np

from benchmarks.documents import documents
from benchmarks.masks.report import table
from guiderail import JsonSchema
from harness.services import GRANITE, SMOLLM2_360M, start_indexer, start_sampler

_WARM_UP = 3  # records, one for each schema


def timed(client, prompt, schema, search):
    settings = {"temperature": 0, "schema_in_prompt": False, "search": search, "cache_salt": str(search)}
    started = time.perf_counter()
    result = client.generate([{"role": "user", "content": prompt}], JsonSchema(schema), **settings)
    return time.perf_counter() - started, result


def measure(client, count):
    """Return the table's line."""
    pairs = []
    for number, (prompt, schema) in enumerate(islice(documents(1), _WARM_UP + count)):
        order = (True, False) if number % 2 else (False, True)
        found = {search: timed(client, prompt, schema, search) for search in order}
        pairs.append((*found[True], *found[False]))
    seconds, results, plain_seconds, plain_results = zip(*pairs[_WARM_UP:], strict=True)
    extra = np.subtract(seconds, plain_seconds) / np.mean(plain_seconds)
    return [
        f"{np.mean(plain_seconds):.2f}",
        f"{1 + extra.mean():.3f} ± {extra.std(ddof=1) / count**0.5:.3f}",
        f"{sum(bool(each.overruled) for each in results)} of {count}",
        str(sum(one.text != other.text for one, other in zip(results, plain_results, strict=True))),
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", action="append")
    parser.add_argument("--records", type=int, default=30)
    arguments = parser.parse_args()
    print(table(["model", "s a record, without", "ratio", "records overruled", "texts changed"], []))
    for model in arguments.model or [GRANITE, SMOLLM2_360M]:
        with (
            tempfile.TemporaryDirectory() as folder,
            start_indexer(folder) as indexer,
            start_sampler(f"--indexer={indexer.address}", model=model) as sampler,
            sampler.client() as client,
        ):
            print("|", " | ".join([model, *measure(client, arguments.records)]), "|", flush=True)


if __name__ == "__main__":
    main()
