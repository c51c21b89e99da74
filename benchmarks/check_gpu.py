"""Check the built-in back end in bfloat16 against transformers, and time it. It needs no hub and no weights.

    python -m benchmarks.check_gpu [--device DEVICE]

On a GPU it builds random models of real shapes, as many as fit; on a CPU, a small one. It exits with 1 if a
check fails. The tolerance comes from how far transformers' own two attentions are apart, and a control with
a wiped cache must exceed it. The rates include the prompts' time, and the guided ones count forced tokens.
"""

import argparse
import asyncio
import gc
import random
import string
import sys
import tempfile
import time
from unittest import mock

import torch
from prometheus_client import CollectorRegistry
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from guiderail import JsonSchema
from guiderail.compiler import build_automaton
from sampler_service.backends.builtin.backend import BuiltinBackend
from sampler_service.backends.builtin.forward import attention
from sampler_service.backends.builtin.forward.checked import logit_distance
from sampler_service.backends.builtin.model import fit_model
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.core.metrics import Metrics
from sampler_service.core.request import Request, Sampling
from sampler_service.core.sampler import Sampler
from sampler_service.core.settings import ModelSettings, SamplerLimits
from sampler_service.masks.cache import IndexCache
from sampler_service.masks.source import Compiled
from sampler_service.text.preparation import Preparer

FIELDS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
FIELDS += ("num_attention_heads", "num_key_value_heads", "head_dim", "initializer_range")
REAL_SHAPES = {
    "Llama-3.2-1B": ("llama", 128_256, 2048, 8192, 16, 32, 8, 64, 0.02),
    "Qwen3-4B": ("qwen3", 151_936, 2560, 9728, 36, 32, 8, 128, 0.02),
    "Llama-3.1-8B": ("llama", 128_256, 4096, 14_336, 32, 32, 8, 128, 0.02),
}
SMALL_SHAPES = {"small": ("llama", 2048, 64, 128, 2, 4, 2, 16, 0.15)}
SPARE_BYTES = 5 << 30  # beside the weights, for the cache and the activations

ROWS, SLOT = 32, 640
SLOTS = [row + row // 8 for row in range(ROWS)]  # with idle ones between
MOST_READ = 16
# The tokens that each row feeds. The last prompt is long enough for a bucket of its own.
STEPS = {
    "prefill": [5 + 2 * row for row in range(ROWS - 1)] + [600],
    "plain step": [1] * ROWS,
    "32 jumps": [1 + row % 16 for row in range(ROWS)],
    "scattered rows": [{0: 3, 1: 1, 2: 5, 3: 1, 29: 1, 30: 9}.get(row, 0) for row in range(ROWS)],
    "control": [1] * ROWS,
}

BATCHES, MAX_TOKENS = (1, 8, 32), 96
NOTES = {f"note_about_{word}": {"type": "string", "maxLength": 80} for word in ("who", "what", "when", "why")}
SCHEMA = {"type": "object", "properties": NOTES, "required": [*NOTES], "additionalProperties": False}


class CompilingSource:
    def open(self, constraint):
        return Compiled(build_automaton(constraint))

    def close(self):
        pass


def save_tokenizer(folder, size):
    """Byte-level BPE over random words, each a letter longer than another. The last id is EOS."""
    ids = {byte: token for token, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    rng, words, merges = random.Random(0), ["Ġ", *string.ascii_lowercase], []
    while len(ids) < size - 1:
        stem, letter = rng.choice(words), rng.choice(string.ascii_lowercase)
        if stem + letter not in ids:
            ids[stem + letter] = len(ids)
            words.append(stem + letter)
            merges.append((stem, letter))
    backend = Tokenizer(models.BPE(ids, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained(folder)


def build_module(config, device):
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)


def plan_steps(width):
    """Return each row's tokens, and each step's feeds by row."""
    rng, lines, steps = random.Random(0), [[] for _ in SLOTS], {name: {} for name in STEPS}
    for name, counts in STEPS.items():
        for row, (slot, count) in enumerate(zip(SLOTS, counts, strict=True)):
            if tokens := [rng.randrange(width) for _ in range(count)]:
                places = range(slot * SLOT, (slot + 1) * SLOT)
                steps[name][row] = Feed(places, len(lines[row]), tokens, min(count, MOST_READ))
                lines[row] += tokens
    return lines, steps


@torch.inference_mode()
def reference_logits(module, implementation, lines, steps):
    """By step, what transformers gives for each feed, from one pass over the whole row."""
    module.set_attn_implementation(implementation)
    found = {name: [] for name in steps}
    for row, line in enumerate(lines):
        logits = module(input_ids=torch.tensor([line], device=module.device), use_cache=False).logits[0]
        for name, feeds in steps.items():
            if feed := feeds.get(row):
                end = feed.start + len(feed.tokens)
                found[name].append(logits[end - feed.reads : end].cpu())
    return found


@torch.inference_mode()
def check_steps(network, steps, expected, eager):
    """Print each step's worst row and its attention calls. Return whether all is well."""
    noise = max(max(map(logit_distance, eager[name], expected[name])) for name in steps)
    tolerance, calls, passed = max(2 * noise, 0.02), {}, []
    print(f"  transformers' eager and sdpa differ by {noise:.1%}, so the tolerance is {tolerance:.1%}")
    runner, attend = network.new_runner((SLOTS[-1] + 1) * SLOT), attention.scaled_dot_product_attention
    for name, feeds in steps.items():
        if name == "control":
            runner.clear(feeds[0].places)
        with (
            mock.patch.object(attention, "scaled_dot_product_attention", wraps=attend) as spy,
            sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]),  # never the math one
        ):
            logits = network.head.logits(runner.forward([*feeds.values()]))
        rows = logits.split([feed.reads for feed in feeds.values()])
        worst = float(torch.tensor([*map(logit_distance, rows, expected[name])]).max())  # keeps a NaN
        calls[name] = spy.call_count
        passed.append(worst > tolerance if name == "control" else worst <= tolerance)
        verdict = "ok" if passed[-1] else "FAILED"
        print(f"  {name:<15} off by {worst:6.1%}  {calls[name]:4} attention calls  {verdict}")
    if calls["32 jumps"] > 2 * calls["plain step"]:
        print("  FAILED: the jumps take more than twice the calls of a plain step")
        return False
    return all(passed)


async def tokens_per_second(sampler, rows, constraint, seed):
    async def one(row):
        request = Request(
            prompt=f"{seed} {row} write down what happened on the day that the river rose\n",
            constraint=constraint,
            max_tokens=MAX_TOKENS,
            sampling=Sampling(seed=seed + row),
        )
        [result] = await (await sampler.submit(request)).results()
        return len(result.token_ids)

    started = time.perf_counter()
    return sum(await asyncio.gather(*map(one, range(rows)))) / (time.perf_counter() - started)


async def print_rates(model):
    limits, metrics = SamplerLimits(max_batch=ROWS, max_context=SLOT), Metrics(CollectorRegistry())
    backend = BuiltinBackend(model, limits, metrics)
    indexes = IndexCache(model.vocabulary, [CompilingSource()])
    try:
        sampler = Sampler(Preparer(backend.model, indexes, limits).prepare, backend, limits, metrics)
        constraints = None, JsonSchema(SCHEMA)
        for constraint in constraints:  # compiles the schema
            await tokens_per_second(sampler, 8, constraint, seed=0)
        print("  rows  unguided tokens/s  guided tokens/s")
        for rows in BATCHES:
            free, guided = [await tokens_per_second(sampler, rows, c, seed=100 * rows) for c in constraints]
            print(f"  {rows:4}  {free:17,.0f}  {guided:15,.0f}")
    finally:
        backend.close()
        indexes.close()


def check_model(config, device):
    module, (lines, steps) = build_module(config, device), plan_steps(config.vocab_size)
    eager, expected = (reference_logits(module, each, lines, steps) for each in ("eager", "sdpa"))
    with tempfile.TemporaryDirectory() as folder:
        save_tokenizer(folder, config.vocab_size)
        model = fit_model(ModelSettings(model=folder), module)
    if not model.network.batches:
        print("  FAILED: the start-up probe refused packed attention")
        return False
    passed = check_steps(model.network, steps, expected, eager)
    free_memory()
    asyncio.run(print_rates(model))
    return passed


def free_memory():
    gc.collect()
    torch.cuda.empty_cache()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device, started, passed = torch.device(parser.parse_args().device), time.perf_counter(), []
    is_gpu = device.type == "cuda"
    torch.backends.cuda.enable_cudnn_sdp(False)  # or the reference would wait for a plan for each row
    sys.stdout.reconfigure(line_buffering=True)
    hardware = torch.cuda.get_device_name(device) if is_gpu else "no GPU, so only a small model"
    print(f"{device}: {hardware}; torch {torch.__version__}")
    for name, (kind, *sizes) in (REAL_SHAPES if is_gpu else SMALL_SHAPES).items():
        config = AutoConfig.for_model(kind, **dict(zip(FIELDS, sizes, strict=True)))
        needed = sum(weight.nbytes for weight in build_module(config, "meta").parameters()) + SPARE_BYTES
        free_memory()
        if is_gpu and torch.cuda.mem_get_info(device)[0] < needed:
            print(f"{name}: skipped, as it needs {needed / 2**30:.0f} GiB")
            continue
        print(f"{name}, with random weights in bfloat16")
        passed.append(check_model(config, device))
    is_well = bool(passed) and all(passed)
    print(f"{'passed' if is_well else 'FAILED'} in {time.perf_counter() - started:.0f} s")
    return 0 if is_well else 1


if __name__ == "__main__":
    sys.exit(main())
