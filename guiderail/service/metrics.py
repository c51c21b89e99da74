"""The Prometheus port, behind the same TLS and token as the gRPC port."""

from __future__ import annotations

import socket
import ssl
import threading
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import MetricsHandler

from guiderail.service.access import ServerAccess


class _Handler(MetricsHandler):
    server: MetricsServer
    timeout = 10

    def do_GET(self) -> None:
        if self.server.access.admits(self.headers.get("Authorization")):
            super().do_GET()
            return
        self.send_response(HTTPStatus.UNAUTHORIZED)
        self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()


class MetricsServer(ThreadingHTTPServer):
    """Serves the default registry from a thread, until the process ends."""

    def __init__(self, host: str, port: int, access: ServerAccess) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.access = access
        self._tls: ssl.SSLContext | None = access.ssl_context()
        super().__init__((host, port), _Handler)
        threading.Thread(target=self.serve_forever, args=(60,), name="metrics", daemon=True).start()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self._tls is not None:
            # The handshake happens in the connection's thread, so a silent caller holds up no other.
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, address

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A failed handshake or a dropped connection is the caller's to report."""
