"""guiderail against xgrammar and guidance, each as the structured-output back end of `vllm serve`.

    build/vllm-0.33.0/bin/python -m benchmarks.inside_vllm [--rounds N] [--streams N] [--tokens N]

`make test-vllm` makes that environment. The three servers are all started, and take turns in a rotating
order; those that are not being measured are suspended. A wave is some streams that start together, each with
a schema that no server has seen. All three get the same waves. Each stream is closed after the same number of
tokens, fewer than its schema needs, so the model's work is the same too. Last, each server writes six replies
with `max_tokens` 18 and `finish_in_budget`, which the other back ends lack.
"""

import argparse
import asyncio
import json
import random
import time
from contextlib import ExitStack, contextmanager, suppress

import jsonschema
import numpy as np
import openai
import psutil

from harness.services import SMOLLM2, wait_until
from harness.vllm_server import vllm_serve
from harness.workloads import STORY_SCHEMA, story_prompt, unseen_schema

BACKENDS = ("guiderail", "xgrammar", "guidance")


async def stream(api, model, prompt, schema, tokens, seed):
    """Return the seconds to the first token."""
    started, times = time.perf_counter(), []
    body = {"structured_outputs": {"json": schema}, "return_token_ids": True}
    options = {"max_tokens": 1500, "seed": seed, "stream": True, "extra_body": body}
    async with await api.completions.create(model=model, prompt=prompt, **options) as events:
        async for event in events:
            times += [time.perf_counter() - started] * len(event.choices[0].token_ids)
            if len(times) >= tokens:
                return times[0]
    raise RuntimeError(f"a stream ended after {len(times)} tokens")


async def wave(server, work, tokens):
    async with openai.AsyncOpenAI(base_url=server.http_url, api_key="none", max_retries=0) as api:
        started = time.perf_counter()
        firsts = await asyncio.gather(
            *(stream(api, server.model, *each, tokens, seed) for seed, each in enumerate(work))
        )
        rate = len(work) * tokens / (time.perf_counter() - started)
    wait_until(lambda: not server.metric("vllm:num_requests_running"))
    return rate, np.mean(firsts)


def valid_of_six(server):
    body = {"structured_outputs": {"json": STORY_SCHEMA}, "vllm_xargs": {"finish_in_budget": True}}
    with openai.OpenAI(base_url=server.http_url, api_key="none") as api:
        options = {"n": 6, "max_tokens": 18, "seed": 0, "extra_body": body}
        choices = api.completions.create(
            model=server.model, prompt="A long story, as JSON:", **options
        ).choices
    valid = 0
    for choice in choices:
        with suppress(ValueError):
            valid += jsonschema.Draft202012Validator(STORY_SCHEMA).is_valid(json.loads(choice.text))
    return valid


def whole_record(rng):
    schema = unseen_schema(rng)
    return schema | {"required": list(schema["properties"])}


def signal_all(server, action):
    process = psutil.Process(server.process.pid)
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            action(each)


@contextmanager
def alone(server, servers):
    others = [each for each in servers if each is not server]
    for other in others:
        signal_all(other, psutil.Process.suspend)
    try:
        yield
    finally:
        for other in others:
            signal_all(other, psutil.Process.resume)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=SMOLLM2)
    parser.add_argument("--rounds", type=int, default=18)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=32)
    args = parser.parse_args()
    rng, waves = random.Random(0), {name: [] for name in BACKENDS}
    with ExitStack() as stack:
        servers = {name: stack.enter_context(vllm_serve(args.model, backend=name)) for name in BACKENDS}
        for number in range(args.rounds + 1):
            work = [(story_prompt(rng), whole_record(rng)) for _ in range(args.streams if number else 2)]
            for name in np.roll(BACKENDS, number):
                with alone(servers[name], servers.values()):
                    waves[name].append(asyncio.run(wave(servers[name], work, args.tokens)))
        valid = {name: valid_of_six(server) for name, server in servers.items()}
    figures = {name: np.array(found[1:]) for name, found in waves.items()}  # the first wave warms up
    print(
        "| back end | tokens/s | first token, s | valid of 6 | our tokens/s to its | our first token to its |"
    )
    print("|---|---|---|---|---|---|")
    for name, own in figures.items():
        ratios = figures["guiderail"] / own
        errors = ratios.std(axis=0, ddof=1) / len(ratios) ** 0.5
        rate, first = own.mean(axis=0)
        shares = " | ".join(
            f"{mean:.3f} ± {error:.3f}" for mean, error in zip(ratios.mean(axis=0), errors, strict=True)
        )
        print(f"| {name} | {rate:.1f} | {first:.2f} | {valid[name]} | {shares} |")


if __name__ == "__main__":
    main()
