"""The sampler service: generates text from one model, with masks from an indexer or a snapshot."""

from __future__ import annotations

import argparse
import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress

from prometheus_client import REGISTRY

from guiderail.errors import GuiderailError, ServiceError, StoreError
from guiderail.service.exits import Exit, InputError, exit_for
from guiderail.service.extras import require_sampler_extra
from guiderail.service.flags import limits_from, parse_flags, settings_from
from guiderail.service.server import Server
from guiderail.v1.sampler_pb2_grpc import add_SamplerServiceServicer_to_server
from sampler_service.api.grpc.servicer import SERVICE_NAME, SamplerServicer
from sampler_service.core.backend import Backend, LoadBackend
from sampler_service.core.errors import ModelError
from sampler_service.core.metrics import Metrics
from sampler_service.core.sampler import Sampler
from sampler_service.core.settings import ModelSettings, SamplerLimits
from sampler_service.flags import build_parser
from sampler_service.masks.flags import open_index_cache

log = logging.getLogger("sampler_service.main")  # __name__ is "__main__" under `python -m`


def _load_backend(settings: ModelSettings, limits: SamplerLimits, metrics: Metrics) -> Backend:
    """The imports are here so that the ports open before torch loads."""
    if settings.backend == "vllm":
        from sampler_service.backends.vllm.backend import VllmBackend

        return VllmBackend(settings, limits, metrics)
    if settings.backend != "builtin":
        raise ModelError(f"--backend must be builtin or vllm, not {settings.backend!r}")
    if settings.backend_options:
        raise ModelError("--backend-options is for --backend vllm")
    from sampler_service.backends.builtin.backend import load_builtin

    return load_builtin(settings, limits, metrics)


def _load(flags: argparse.Namespace, load_backend: LoadBackend, parts: ExitStack) -> tuple[Sampler, Backend]:
    from sampler_service.text.preparation import Preparer  # it needs the `sampler` extra

    settings, limits = settings_from(flags, ModelSettings), settings_from(flags, SamplerLimits)
    metrics = Metrics(REGISTRY)
    backend = load_backend(settings, limits, metrics)
    parts.callback(backend.close)
    indexes = open_index_cache(flags, backend.model.vocabulary, limits_from(flags))
    parts.callback(indexes.close)
    preparer = Preparer(backend.model, indexes, limits, settings.tool_format)
    gc.collect()
    gc.freeze()  # all that has loaded lives for ever, and looking through it would pause a step
    return Sampler(preparer.prepare, backend, limits, metrics, preparer.render), backend


async def _serve(flags: argparse.Namespace, load_backend: LoadBackend) -> None:
    server, servicer, http = Server("sampler", flags), SamplerServicer(), None
    require_sampler_extra()
    if flags.indexer is None and flags.snapshot is None:
        raise InputError("give --indexer or --snapshot for the masks, or run `guiderail serve` for both")
    add_SamplerServiceServicer_to_server(servicer, server.grpc)
    async with AsyncExitStack() as cleanup:
        if flags.http_port is not None:
            from sampler_service.api.http_port.port import HttpPort

            http = HttpPort(server, flags)
            server.ports["http_port"] = http.port
        await server.start(SERVICE_NAME)
        cleanup.push_async_callback(server.stop)
        if http is not None:
            await cleanup.enter_async_context(http)
        parts = cleanup.enter_context(ExitStack())
        sampler, backend = await asyncio.to_thread(_load, flags, load_backend, parts)
        servicer.sampler = sampler
        if http is not None:
            http.attach(sampler)
        asyncio.wrap_future(backend.failure).add_done_callback(lambda _: server.draining.set())
        await asyncio.gather(server.serve(), _beside_serving(server, sampler, flags))
    if backend.failure.done():
        log.error("the back end has died", exc_info=backend.failure.result())
        raise ServiceError("the model can run no more, so the sampler has stopped")


async def _beside_serving(server: Server, sampler: Sampler, flags: argparse.Namespace) -> None:
    """Tell the parent that serving has begun, and at its end drain what gRPC's own drain does not know of."""
    if flags.ready_fd is not None:
        with suppress(OSError):
            os.write(flags.ready_fd, b"\n")
    await server.draining.wait()
    await sampler.drain(flags.drain_seconds)


def main(argv: Sequence[str] | None = None, load_backend: LoadBackend = _load_backend) -> int:
    flags = parse_flags(build_parser(__doc__), argv)
    # torch's threads spin long enough to bridge two layers, as waking one is slow. Their default, 60 times
    # this, stalls a step tenfold when they must share a core with gRPC or the indexer.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    # Each step reads every weight, and huge pages spare it most of the page walks.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Loading cannot be interrupted and has nothing to save, so until it ends Ctrl-C just ends the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(_serve(flags, load_backend))
    except GuiderailError as error:
        log.error(" ".join(str(error).split()))
        return Exit.BAD_INPUT if isinstance(error, ModelError | StoreError) else exit_for(error)
    return Exit.OK


if __name__ == "__main__":
    sys.exit(main())
