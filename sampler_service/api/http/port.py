"""The HTTP port: uvicorn on the gRPC server's event loop, with the same host, TLS and drain."""

from __future__ import annotations

import argparse
import asyncio
import math
import socket
from contextlib import AbstractContextManager, nullcontext

import uvicorn

from guiderail.errors import ServiceError
from guiderail.service.server import Server
from sampler_service.api.http.app import build_app
from sampler_service.core.sampler import Sampler


class _Uvicorn(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """The gRPC server handles signals for both ports."""
        return nullcontext()


class HttpPort:
    """Bound when made, and answering inside `async with`: with 503 unless the gRPC server is serving."""

    def __init__(self, server: Server, flags: argparse.Namespace) -> None:
        family = socket.AF_INET6 if ":" in server.host else socket.AF_INET
        try:
            self._socket = socket.create_server(
                (server.host, flags.http_port), family=family, dualstack_ipv6=server.host == "::"
            )
        except OSError as error:
            message = f"cannot listen on {server.host}:{flags.http_port}: {error.strerror}"
            raise ServiceError(message, code="UNAVAILABLE") from None
        # Accepted sockets inherit this. Without it, a small event can wait 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]
        self._app = build_app(server, flags.max_message_bytes, flags.cors_origins)
        tls = server.access.ssl_context()
        config = uvicorn.Config(
            self._app,
            ssl_context_factory=None if tls is None else lambda *_: tls,
            timeout_graceful_shutdown=max(math.ceil(flags.drain_seconds), 1),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
        )
        self._uvicorn = _Uvicorn(config)

    def attach(self, sampler: Sampler) -> None:
        self._app.state.sampler = sampler

    async def __aenter__(self) -> None:
        self._serving = asyncio.create_task(self._uvicorn.serve([self._socket]))

    async def __aexit__(self, *_: object) -> None:
        self._uvicorn.should_exit = True
        await self._serving
