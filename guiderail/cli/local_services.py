"""An indexer and a sampler on this machine, as `generate` and `serve` run them."""

from __future__ import annotations

import argparse
import os
import select
from collections.abc import Iterable
from contextlib import ExitStack

from guiderail.replies.known import TOOL_FORMAT_HELP
from guiderail.service.processes import POLL_SECONDS, ServiceProcess, child_environment

MODEL_FLAGS = ("model", "revision", "device", "dtype", "tool_format", "backend", "backend_options")


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="M", help="hub id or folder (default: HuggingFaceTB/SmolLM2-360M-Instruct)")
    add("--revision", metavar="REV", help="branch, tag or commit on the hub")
    add("--device", help="cpu, cuda or cuda:N (default: auto, which is all GPUs or else the CPU)")
    add("--dtype", help="float32, bfloat16, float16, or on a CPU int8 (default: the best for the device)")
    add("--tool-format", metavar="F", help=TOOL_FORMAT_HELP)
    add("--backend", metavar="B", help="what runs the model: builtin (the default) or vllm")
    add(
        "--backend-options",
        metavar="JSON",
        help='for vllm, its engine\'s arguments: {"tensor_parallel_size": 2}',
    )
    add("--data-dir", metavar="D", help="where compiled constraints are kept (default: your cache folder)")


def pass_on(args: argparse.Namespace, names: Iterable[str]) -> list[str]:
    """Spell those of the parent's flags that are set, for a child."""
    values = {name.replace("_", "-"): getattr(args, name) for name in names}
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def load_sampler(
    flags: Iterable[str], token: str | None, indexer: ServiceProcess, indexer_token: str | None
) -> ServiceProcess:
    """Return once it is serving. It says so down a pipe, as this process may lack a client certificate."""
    environment = child_environment(GUIDERAIL_TOKEN=token, GUIDERAIL_INDEXER_TOKEN=indexer_token)
    reading, writing = os.pipe()
    flags = [*flags, f"--indexer={indexer.address}", f"--ready-fd={writing}"]
    with ExitStack() as on_failure, open(reading, "rb") as ready, open(writing, "wb"):
        sampler = ServiceProcess("sampler", flags, environment, pass_fds=[writing])
        on_failure.callback(sampler.kill)
        while not select.select([ready], [], [], POLL_SECONDS)[0]:
            indexer.require_running()
            sampler.require_running()
        on_failure.pop_all()
    return sampler
