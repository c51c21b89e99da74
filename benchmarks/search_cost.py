"""What search costs on the job of `benchmarks.breakdown`, where the mask seldom overrules the model.

    python -m benchmarks.search_cost --corpus FOLDER [--model M] [--records 24]

Each document is extracted three ways, in rotating order and with different salts, so that none finds
another's prompt in the cache. The baseline is bare masking, which does not look at what the mask takes away.
No request can ask for that: `search=False` still lists overruled values. ± is one standard error.
"""

import argparse
import asyncio
import time
from contextlib import closing
from functools import partial
from unittest import mock

import numpy as np
from prometheus_client import CollectorRegistry

from benchmarks.check_gpu import CompilingSource
from benchmarks.documents import add_corpus_flag, documents
from benchmarks.masks.report import table
from harness.services import GRANITE, SMOLLM2_360M
from sampler_service.backends.builtin import group
from sampler_service.backends.builtin.backend import load_builtin
from sampler_service.core.metrics import Metrics
from sampler_service.core.sampler import Sampler
from sampler_service.core.settings import ModelSettings, SamplerLimits
from sampler_service.guidance.guide import Guide
from sampler_service.masks.cache import IndexCache
from sampler_service.text.preparation import Preparer

WAYS = ["bare masking", "search=False", "search"]
_WARM_UP = 3  # records, one of each kind


def guide_for(way, *arguments, watches):
    return Guide(*arguments, watches=way != "bare masking")


async def timed(sampler, job, way):
    request = job.request(search=way == "search", cache_salt=way)
    with mock.patch.object(group, "Guide", partial(guide_for, way)):
        started = time.perf_counter()
        [result] = await (await sampler.submit(request)).results()
        return time.perf_counter() - started, result


async def measure(sampler, jobs, count):
    """Return the table's line."""
    runs = {way: [] for way in WAYS}
    for number, job in enumerate(jobs[: _WARM_UP + count]):
        for way in np.roll(WAYS, number // 3).tolist():
            runs[way].append(await timed(sampler, job, way))
    bare, *others = (np.array([seconds for seconds, _ in runs[way][_WARM_UP:]]) for way in WAYS)
    extras = [(each - bare) / bare.mean() for each in others]
    return [
        f"{bare.mean():.2f}",
        *(f"{1 + each.mean():.3f} ± {each.std(ddof=1) / count**0.5:.3f}" for each in extras),
        f"{sum(bool(result.finish.overruled) for _, result in runs['search'][_WARM_UP:])} of {count}",
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_corpus_flag(parser)
    parser.add_argument("--model", action="append")
    parser.add_argument("--records", type=int, default=24)
    arguments = parser.parse_args()
    print(table(["model", "bare masking, s a record", *WAYS[1:], "records overruled"], []))
    for model in arguments.model or [GRANITE, SMOLLM2_360M]:
        limits, metrics = SamplerLimits(), Metrics(CollectorRegistry())
        with (
            closing(load_builtin(ModelSettings(model=model), limits, metrics)) as backend,
            closing(IndexCache(backend.model.vocabulary, [CompilingSource()])) as indexes,
        ):
            sampler = Sampler(Preparer(backend.model, indexes, limits).prepare, backend, limits, metrics)
            line = asyncio.run(measure(sampler, documents(arguments.corpus), arguments.records))
        print("|", " | ".join([model, *line]), "|", flush=True)


if __name__ == "__main__":
    main()
