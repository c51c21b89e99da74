"""A sampler in this process, driven from plain test functions."""

import asyncio

import pytest
import torch
from prometheus_client import CollectorRegistry
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from sampler_service.backends.builtin.backend import BuiltinBackend
from sampler_service.core.metrics import Metrics
from sampler_service.core.request import Request, Sampling
from sampler_service.core.sampler import Sampler
from sampler_service.core.settings import SamplerLimits
from sampler_service.masks.cache import IndexCache
from sampler_service.text.preparation import Preparer
from tests.mask_sources import CompilingSource

GPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

# `small_model` is a random one and, in the slow tests, distilgpt2. This leaves out the first.
real_weights = pytest.mark.parametrize(
    "model_name", [pytest.param(GPT2, marks=pytest.mark.slow)], indirect=True
)


def save_model(folder, width, favourites=(), eos=50256, tokenizer=GPT2):
    """A tiny random model that wants to say `favourites` above all else."""
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=width, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=eos)
    module = GPT2LMHeadModel(config).requires_grad_(False)
    module.transformer.ln_f.weight[0], module.transformer.ln_f.bias[0] = 0, 1
    module.lm_head.weight[list(favourites), 0] = 50
    module.save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return str(folder)


def ask(prompt=None, constraint=None, **options):
    """A request, with its sampling settings given among the others."""
    sampling = {name: options.pop(name) for name in vars(Sampling()) if name in options}
    return Request(prompt=prompt, constraint=constraint, sampling=Sampling(**sampling), **options)


class Rig:
    def __init__(self, model, source=None, **settings):
        self.model, self.registry = model, CollectorRegistry()
        limits, metrics = SamplerLimits(**settings), Metrics(self.registry)
        self.backend = BuiltinBackend(model, limits, metrics)
        self.indexes = IndexCache(model.vocabulary, [source or CompilingSource()])
        self.preparer = Preparer(self.backend.model, self.indexes, limits)
        self.sampler = Sampler(self.preparer.prepare, self.backend, limits, metrics, self.preparer.render)

    async def results(self, request):
        return await (await self.sampler.submit(request)).results()

    def samples(self, *args, **options):
        return asyncio.run(self.results(ask(*args, **options)))

    def one(self, *args, **options):
        [result] = self.samples(*args, **options)
        return result

    def staggered(self, requests):
        """Start each request at the first chunk of the one before, so that rows join and leave."""

        async def run():
            tasks = []
            for request in requests:
                stream = await self.sampler.submit(request)
                chunks = [await anext(stream)]
                tasks.append(asyncio.create_task(finish(stream, chunks)))
            return await asyncio.gather(*tasks)

        async def finish(stream, chunks):
            return chunks + [chunk async for chunk in stream]

        return asyncio.run(run())

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"guiderail_sampler_{name}", labels) or 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.backend.close()
        self.indexes.close()
