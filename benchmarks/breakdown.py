"""Where the time for a record goes on a CPU, what each technique gains, and how near the limit it is.

    python -m benchmarks.breakdown --corpus FOLDER [--model M] [--records 3] [--only int8]

The jobs are `benchmarks.documents`, in one process. Each line adds one technique to the line above. The
limit is the time that the same passes would take if each only read its weights at the memory's full speed, or
only multiplied them at the rate of a large product, whichever is longer.
"""

import argparse
import asyncio
import re
import time
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from unittest import mock

import psutil
import torch
from prometheus_client import CollectorRegistry

from benchmarks.check_gpu import CompilingSource
from benchmarks.documents import add_corpus_flag, documents
from benchmarks.masks.report import table
from harness.services import GRANITE
from sampler_service.backends.builtin import model as loading
from sampler_service.backends.builtin.backend import BuiltinBackend
from sampler_service.backends.builtin.forward import cpu_narrow
from sampler_service.backends.builtin.forward.head import Head
from sampler_service.backends.builtin.forward.pages import give_back_memory
from sampler_service.backends.builtin.forward.runner import PackedRunner
from sampler_service.core.metrics import Metrics
from sampler_service.core.sampler import Sampler
from sampler_service.core.settings import ModelSettings, SamplerLimits
from sampler_service.guidance.guide import Guide
from sampler_service.masks.cache import IndexCache
from sampler_service.text.preparation import Preparer

# The dtype, or None for transformers' own modules; whether it jumps; whether it drafts; and the streams.
LINES = {
    "transformers' modules, float32": (None, False, False, 1),
    "jumps": (None, True, False, 1),
    "drafts": (None, True, True, 1),
    "our own layers": ("float32", True, True, 1),
    "16-bit weights": ("auto", True, True, 1),
    "16-bit weights, 8 streams": ("auto", True, True, 8),
    "int8": ("int8", True, True, 1),
    "int8, 8 streams": ("int8", True, True, 8),
}
WEIGHT_BYTES = {None: 4, "float32": 4, "auto": 2, "int8": 1}
LONGEST_DECODE = 16  # a longer feed is a prompt's


def quickest(work):
    def seconds():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(seconds() for _ in range(8))


def machine():
    """Return its bytes a second, and its operations a second by the size of a weight."""
    large, square = torch.ones(2**28), torch.rand(2048, 2048)
    products = {4: lambda rows: rows @ square, 2: cpu_narrow.half_product(square, None)}
    products[1] = cpu_narrow.int8_product(square, None)
    rates = {size: 2 * 2048**3 / quickest(lambda: each(square)) for size, each in products.items()}  # noqa: B023
    return large.nbytes / quickest(large.sum), rates | dict.fromkeys((2, 4), max(rates[2], rates[4]))


def load(name, dtype):
    """Return the model, and the MiB that it takes."""
    give_back_memory()
    before = psutil.Process().memory_info().rss
    with mock.patch.object(loading, "FAMILIES", loading.FAMILIES if dtype else ()):
        model = loading.load_model(ModelSettings(model=name, device="cpu", dtype=dtype or "float32"))
    give_back_memory()
    return model, (psutil.Process().memory_info().rss - before) >> 20


async def extract(sampler, batch, streams, jumps):
    pending = iter(batch)

    async def stream():
        for job in pending:
            await (await sampler.submit(job.request(jump_forward=jumps))).results()

    await asyncio.gather(*(stream() for _ in range(streams)))


def measure(model, jobs, count, jumps, drafts, streams):
    """Return the seconds by part, each pass's tokens and reads, and the whole head's rows in each call."""
    seconds, passes, heads = Counter(), [], []
    forward, logits = PackedRunner.forward, Head.logits

    def timed(part, work, *arguments):
        started = time.perf_counter()
        result = work(*arguments)
        seconds[part] += time.perf_counter() - started
        return result

    def timed_forward(runner, feeds):
        sizes = [len(feed.tokens) for feed in feeds]
        passes.append((sum(sizes), sum(feed.reads for feed in feeds)))
        return timed("prefill" if max(sizes) > LONGEST_DECODE else "decode", forward, runner, feeds)

    def timed_logits(head, features, only=None):
        heads.extend([len(features)] * (only is None))
        return timed("head", logits, head, features, only)

    limits, metrics, stream = SamplerLimits(), Metrics(CollectorRegistry()), iter(jobs)
    with ExitStack() as stack:
        backend, indexes = (
            BuiltinBackend(model, limits, metrics),
            IndexCache(model.vocabulary, [CompilingSource()]),
        )
        stack.callback(backend.close)
        stack.callback(indexes.close)
        if not drafts:
            stack.enter_context(mock.patch.object(Guide, "draft", lambda *_: None))
        sampler = Sampler(Preparer(backend.model, indexes, limits).prepare, backend, limits, metrics)
        asyncio.run(extract(sampler, [*islice(stream, 3)], 3, jumps))
        stack.enter_context(mock.patch.object(PackedRunner, "forward", timed_forward))
        stack.enter_context(mock.patch.object(Head, "logits", timed_logits))
        timed("all", asyncio.run, extract(sampler, [*islice(stream, count)], streams, jumps))
    return seconds, passes, heads


def parameters(name):
    """Count those that every token meets, the last layer's that only read tokens need, and the head's."""
    module = loading._load_module(ModelSettings(model=name), "cpu", None)
    layers = module.base_model.layers
    last = sum(
        each.numel() for name, each in layers[-1].named_parameters() if not re.search("[qkv]_proj", name)
    )
    return sum(map(torch.numel, layers.parameters())) - last, last, module.lm_head.weight.numel()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_corpus_flag(parser)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument(
        "--records", type=int, default=3, help="for one stream; eight have four times as many"
    )
    parser.add_argument("--only", default="", help="the lines whose names have this")
    arguments = parser.parse_args()
    bandwidth, rates = machine()
    print(f"{bandwidth / 1e9:.0f} GB/s; {rates[4] / 1e9:.0f} GFLOPS; {rates[1] / 1e9:.0f} int8 GOPS")
    body, last, head = parameters(arguments.model)
    header = [
        "",
        "s/record",
        "passes",
        "prefill, %",
        "decode, %",
        "head, %",
        "the rest, %",
        "limit, %",
        "MiB",
    ]
    print(table(header, []))
    jobs = documents(arguments.corpus)
    loaded, model = object(), None
    for name, (dtype, jumps, drafts, streams) in LINES.items():
        if arguments.only not in name:
            continue
        if dtype != loaded:
            loaded, model = dtype, None
            model, megabytes = load(arguments.model, dtype)
        count, size = arguments.records * (1 if streams == 1 else 4), WEIGHT_BYTES[dtype]
        seconds, passes, heads = measure(model, jobs, count, jumps, drafts, streams)
        work = [(body, tokens) for tokens, _ in passes] + [(last, reads) for _, reads in passes if reads]
        work += [(head, rows) for rows in heads]
        limit = sum(weights * max(size / bandwidth, 2 * rows / rates[size]) for weights, rows in work)
        whole = seconds.pop("all")
        parts = [*map(seconds.__getitem__, ("prefill", "decode", "head")), whole - seconds.total(), limit]
        line = [name, f"{whole / count:.2f}", f"{len(passes) / count:.1f}"]
        line += [*(f"{100 * each / whole:.0f}" for each in parts), f"{megabytes:,}"]
        print("|", " | ".join(line), "|", flush=True)


if __name__ == "__main__":
    main()
