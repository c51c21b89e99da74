"""A gRPC server's life, the same for both services.

server = Server("indexer", flags)        # inside the event loop
add_IndexerServiceServicer_to_server(servicer, server.grpc)
await server.start("guiderail.v1.IndexerService")   # bound, and NOT_SERVING
...load...
await server.serve()                     # SERVING until SIGTERM or SIGINT, then drains
"""

from __future__ import annotations

import argparse
import asyncio
import ipaddress
import json
import logging
import os
import signal
from pathlib import Path

from grpc import ServerCredentials, aio
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from guiderail.errors import ServiceError
from guiderail.service.flags import server_access_from
from guiderail.service.interceptor import CallInterceptor
from guiderail.service.logs import configure_logs
from guiderail.service.metrics import MetricsServer
from guiderail.service.parent import exit_with_parent

log = logging.getLogger(__name__)

_NO_PORT_SHARING = ("grpc.so_reuseport", 0)  # or two servers on one port silently split the callers


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Server:
    """Reads the flags of `add_server_flags`, and sets up the logs.

    Attributes:
        grpc: The server to add servicers to, before `start`.
        access: The TLS and token settings, for any other port that the service opens.
        ports: The bound ports by flag name. Add others before `start`, and the port file has them too.
        draining: Set when a signal has turned health off.
    """

    def __init__(self, service: str, flags: argparse.Namespace) -> None:
        configure_logs(service, flags.log_level, flags.log_format)
        if flags.parent_pid is not None:
            exit_with_parent(flags.parent_pid)
        self.access = server_access_from(flags)
        self.host: str = flags.host.strip("[]")
        self.ports: dict[str, int] = {}
        self.draining = asyncio.Event()
        self.is_serving = False
        self.grpc = aio.server(
            interceptors=[CallInterceptor(self.access, lambda: self.is_serving)],
            options=[
                _NO_PORT_SHARING,
                ("grpc.max_receive_message_length", min(flags.max_message_bytes, 2**31 - 1)),
                # Clients look for new replicas when they reconnect. Running streams are not cut.
                ("grpc.max_connection_age_ms", 300_000),
                ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
            ],
        )
        self._flags = flags
        self._health = health.aio.HealthServicer()
        self._health_server: aio.Server | None = None
        self._names = [""]

    async def start(self, *service_names: str) -> None:
        """Bind every port, answer health as NOT_SERVING, and write the port file."""
        flags = self._flags
        self._names += service_names
        await self._report(health_pb2.HealthCheckResponse.NOT_SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)
        listed = (*service_names, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(listed, self.grpc)
        self.ports["port"] = self._bind(self.grpc, flags.port, self.access.grpc_credentials())
        if flags.health_port is not None:
            self._health_server = aio.server(options=[_NO_PORT_SHARING])
            health_pb2_grpc.add_HealthServicer_to_server(self._health, self._health_server)
            self.ports["health_port"] = self._bind(self._health_server, flags.health_port, None)
        if flags.metrics_port is not None:
            try:
                self.ports["metrics_port"] = MetricsServer(
                    self.host, flags.metrics_port, self.access
                ).server_port
            except OSError:
                raise self._cannot_bind(flags.metrics_port) from None
        if flags.port_file is not None:
            self._write_ports(Path(flags.port_file))
        await self.grpc.start()
        if self._health_server is not None:
            await self._health_server.start()
        self.warn_if_open(self.host)
        log.info("listening", extra={"host": self.host, **self.ports})

    def warn_if_open(self, host: str) -> None:
        """Log a warning if anyone on the network could call a port that is bound to `host`."""
        if self.access.is_open and not _is_loopback(host):
            log.warning("listening beyond loopback with no TLS and no token", extra={"host": host})

    async def serve(self) -> None:
        """Serve until SIGTERM, SIGINT or `draining.set()`; then refuse new calls and let running ones end."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.draining.set)
        self.is_serving = True
        await self._report(health_pb2.HealthCheckResponse.SERVING)
        log.info("serving")
        await self.draining.wait()
        self.is_serving = False
        await self._health.enter_graceful_shutdown()
        log.info("draining", extra={"seconds": self._flags.drain_seconds})
        await self.stop(self._flags.drain_seconds)

    async def stop(self, grace: float | None = None) -> None:
        """Close the gRPC ports. `serve` does this; call it yourself if loading fails."""
        await self.grpc.stop(grace)
        if self._health_server is not None:
            await self._health_server.stop(None)

    async def _report(self, status: int) -> None:
        for name in self._names:
            await self._health.set(name, status)

    def _bind(self, server: aio.Server, port: int, credentials: ServerCredentials | None) -> int:
        address = f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"
        try:
            if credentials is None:
                return server.add_insecure_port(address)
            return server.add_secure_port(address, credentials)
        except RuntimeError:
            raise self._cannot_bind(port) from None

    def _cannot_bind(self, port: int) -> ServiceError:
        message = (
            f"cannot listen on {self.host}:{port}: the port is in use, or the address is not this machine's"
        )
        return ServiceError(message, code="UNAVAILABLE")

    def _write_ports(self, path: Path) -> None:
        partial = path.with_name(f"{path.name}.{os.getpid()}")
        try:
            partial.write_text(json.dumps(self.ports))
            partial.replace(path)
        except OSError as error:
            raise ServiceError(f"cannot write the port file {path}: {error.strerror}") from None
