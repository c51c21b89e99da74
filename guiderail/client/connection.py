"""What both clients share: their settings, and the deadline and retries of one call.

The channel balances over the addresses, and tries another at once when one is unavailable. The retries
here wait longer, for the moments when none is: a restart, or replicas that are still loading.
"""

from __future__ import annotations

import math
import random
import time
from collections.abc import Sequence
from typing import Any

import grpc

from guiderail.errors import ServiceError
from guiderail.service.access import ClientAccess, FilePath, read_token
from guiderail.service.status import from_rpc_error

DEFAULT_ADDRESS = "127.0.0.1:50051"
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 2.0


class Attempts:
    """The tries of one call, which share its deadline."""

    def __init__(self, address: str, access: ClientAccess, timeout: float | None, retries: float) -> None:
        self._address = address
        self._access = access
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._retries = retries
        self._pause = _FIRST_PAUSE_SECONDS

    def _seconds_left(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0.0)

    def options(self) -> dict[str, Any]:
        """The keywords of the next try."""
        return {"timeout": self._seconds_left(), "metadata": self._access.metadata}

    def pause_after(self, error: grpc.RpcError, *, may_retry: bool = True) -> float:
        """Return the seconds to wait before the next try, or raise the error as one of guiderail's."""
        failure = from_rpc_error(error)
        if not isinstance(failure, ServiceError) or failure.code != "UNAVAILABLE":
            raise failure from None
        pause, left = self._pause * random.uniform(0.5, 1), self._seconds_left()
        if not may_retry or self._retries < 1 or (left is not None and left <= pause):
            message = f"the sampler at {self._address} is unavailable: {failure}"
            raise ServiceError(message, code=failure.code) from None
        self._retries -= 1
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        return pause


class Connection:
    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        timeout: float | None = 600.0,
        retries: int = 2,
        token: str | None = None,
        token_file: FilePath | None = None,
        tls: bool = False,
        tls_ca: FilePath | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
        tls_server_name: str | None = None,
    ) -> None:
        """Nothing connects until the first call.

        Args:
            address: `host:port`, a list of them to use in turn, or a gRPC target such as `dns:///name:port`.
            timeout: Seconds that a call may take, retries included, unless it gives its own.
            retries: Further rounds of tries when no sampler is available. A stream is not retried once it
                has delivered a chunk.
            token: The bearer token. Without it, that in `token_file`, else that in `GUIDERAIL_TOKEN`.
            tls: Use TLS, trusting the system's roots. Any other `tls_` setting implies TLS.
            tls_ca: PEM file of the CA to trust instead.
            tls_cert: PEM file of this client's certificate, for mutual TLS; `tls_key` is its key.
            tls_server_name: The name to expect in the server's certificate, if not the address's.
        """
        self._address = address if isinstance(address, str) else ",".join(address)
        self._timeout = timeout
        self._retries = retries
        self._access = ClientAccess(
            token=read_token(token_file) if token is None else token,
            tls=tls,
            tls_ca=tls_ca,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_server_name=tls_server_name,
        )
        self._open()

    def _open(self) -> None:
        """Make what a subclass needs once the settings are known."""

    def _attempts(self, timeout: float | None, *, patient: bool = False) -> Attempts:
        timeout = self._timeout if timeout is None else timeout
        return Attempts(self._address, self._access, timeout, math.inf if patient else self._retries)
