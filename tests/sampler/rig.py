"""An engine in this process, driven from plain test functions."""

import asyncio

import torch
from prometheus_client import CollectorRegistry
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from sampler_service.core.request import Request, Sampling
from sampler_service.core.sampler import Engine
from sampler_service.core.settings import EngineSettings
from sampler_service.masks import MaskSource
from tests.origins import CompilingOrigin

GPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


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
    def __init__(self, model, origin=None, **settings):
        self.model, self.registry = model, CollectorRegistry()
        self.source = MaskSource(model.vocabulary, [origin or CompilingOrigin()])
        self.engine = Engine(model, self.source, EngineSettings(**settings), self.registry)

    async def results(self, request):
        return await (await self.engine.submit(request)).results()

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
                generation = await self.engine.submit(request)
                chunks = [await anext(generation)]
                tasks.append(asyncio.create_task(finish(generation, chunks)))
            return await asyncio.gather(*tasks)

        async def finish(generation, chunks):
            return chunks + [chunk async for chunk in generation]

        return asyncio.run(run())

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"guiderail_sampler_{name}", labels) or 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.engine.close()
        self.source.close()
