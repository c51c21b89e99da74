"""The HTTP port: uvicorn on the gRPC server's event loop, with the same TLS and drain."""

from __future__ import annotations

import argparse
import asyncio
import errno
import math
import socket
from contextlib import AbstractContextManager, nullcontext

import uvicorn

from guiderail.errors import ServiceError
from guiderail.service.server import Server
from sampler_service.api.http_port.app import build_app
from sampler_service.core.sampler import Sampler


class _Uvicorn(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """The gRPC server handles signals for both ports."""
        return nullcontext()


def _listen(host: str, port: int, may_move: bool) -> socket.socket:
    """If the port is taken and it `may_move`, listen on a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        if may_move and error.errno == errno.EADDRINUSE:
            return _listen(host, 0, may_move=False)
        message = f"cannot listen on {host}:{port}: {error.strerror}; choose another with --http-port"
        raise ServiceError(message, code="UNAVAILABLE") from None


class HttpPort:
    """Bound when made, and answering inside `async with`: with 503 unless the gRPC server is serving."""

    def __init__(self, server: Server, flags: argparse.Namespace) -> None:
        host = (flags.http_host or server.host).strip("[]")
        self._socket = _listen(host, flags.http_port, flags.http_port_may_move)
        if host != server.host:
            server.warn_if_open(host)
        # Accepted sockets inherit this. Without it, a small event can wait 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]
        self._app = build_app(server, host, flags)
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
