"""The sampler service: generates text from one model, with masks from an indexer or a snapshot."""

from __future__ import annotations

import argparse
import asyncio
import dataclasses
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from typing import TypeVar

from guiderail.errors import GuiderailError, StoreError
from guiderail.service.exits import Exit, InputError, exit_for
from guiderail.service.extras import require_sampler_extra
from guiderail.service.flags import (
    FlagParser,
    add_cors_flag,
    add_limit_flags,
    add_server_flags,
    limits_from,
    parse_flags,
    port_number,
    whole_number,
)
from guiderail.service.server import Server
from guiderail.v1.sampler_pb2_grpc import add_SamplerServiceServicer_to_server
from sampler_service.api.grpc.servicer import SERVICE_NAME, SamplerServicer
from sampler_service.core.backend import Backend
from sampler_service.core.errors import ModelError
from sampler_service.core.settings import EngineSettings, ModelSettings
from sampler_service.masks import MaskSource, add_mask_flags, open_mask_source

log = logging.getLogger("sampler_service.main")  # __name__ is "__main__" under `python -m`

DEFAULT_PORT = 50051

_Settings = TypeVar("_Settings", ModelSettings, EngineSettings)


def _add_settings(parser: argparse.ArgumentParser, title: str, kind: type[_Settings]) -> None:
    group = parser.add_argument_group(title)
    for setting in dataclasses.fields(kind):
        is_text = isinstance(setting.default, str)
        group.add_argument(
            "--" + setting.name.replace("_", "-"),
            type=str if is_text else whole_number(1 if setting.default else 0),
            default=setting.default,
            metavar=None if is_text else "N",
            help=setting.metadata["help"] + (" (default: %(default)s)" if setting.default != "" else ""),
        )


def _settings_from(flags: argparse.Namespace, kind: type[_Settings]) -> _Settings:
    return kind(**{setting.name: getattr(flags, setting.name) for setting in dataclasses.fields(kind)})


def _parser() -> FlagParser:
    parser = FlagParser(prog="guiderail-sampler", description=__doc__)
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('guiderail')}")
    parser.add_argument("--http-port", type=port_number, metavar="PORT", help="serve OpenAI's API too")
    add_cors_flag(parser)
    parser.add_argument("--ready-fd", type=int, help=argparse.SUPPRESS)  # between us and `guiderail serve`
    _add_settings(parser, "model", ModelSettings)
    add_mask_flags(parser)
    add_server_flags(parser, DEFAULT_PORT)
    _add_settings(parser, "limits on requests", EngineSettings)
    add_limit_flags(parser)
    return parser


def _load(flags: argparse.Namespace) -> tuple[Backend, MaskSource]:
    from sampler_service.backends.builtin.model import load_model
    from sampler_service.core.sampler import Engine  # these import torch, which takes seconds

    model = load_model(_settings_from(flags, ModelSettings))
    masks = open_mask_source(flags, model.vocabulary, limits_from(flags))
    limits = _settings_from(flags, EngineSettings)
    return Backend(model, Engine(model, masks, limits), limits), masks


async def _serve(flags: argparse.Namespace) -> None:
    server, servicer, http = Server("sampler", flags), SamplerServicer(), None
    require_sampler_extra()
    if flags.indexer is None and flags.snapshot is None:
        raise InputError("give --indexer or --snapshot for the masks, or run `guiderail serve` for both")
    add_SamplerServiceServicer_to_server(servicer, server.grpc)
    async with AsyncExitStack() as cleanup:
        if flags.http_port is not None:
            from sampler_service.api.openai.port import HttpPort

            http = HttpPort(server, flags)
            server.ports["http_port"] = http.port
        await server.start(SERVICE_NAME)
        cleanup.push_async_callback(server.stop)
        if http is not None:
            await cleanup.enter_async_context(http)
        backend, masks = await asyncio.to_thread(_load, flags)
        cleanup.callback(masks.close)
        cleanup.callback(backend.engine.close)
        servicer.backend = backend
        if http is not None:
            http.attach(backend)
        await asyncio.gather(server.serve(), _beside_serving(server, backend, flags))


async def _beside_serving(server: Server, backend: Backend, flags: argparse.Namespace) -> None:
    """Tell the parent that serving has begun, and at its end drain what gRPC's own drain does not know of."""
    if flags.ready_fd is not None:
        with suppress(OSError):
            os.write(flags.ready_fd, b"\n")
    await server.draining.wait()
    await backend.engine.drain(flags.drain_seconds)


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse_flags(_parser(), argv)
    # torch's threads spin long enough to bridge two layers, as waking one is slow. Their default, 60 times
    # this, stalls a step tenfold when they must share a core with gRPC or the indexer.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    # Each step reads every weight, and huge pages spare it most of the page walks.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Loading cannot be interrupted and has nothing to save, so until it ends Ctrl-C just ends the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(_serve(flags))
    except GuiderailError as error:
        log.error(" ".join(str(error).split()))
        return Exit.BAD_INPUT if isinstance(error, ModelError | StoreError) else exit_for(error)
    return Exit.OK


if __name__ == "__main__":
    sys.exit(main())
