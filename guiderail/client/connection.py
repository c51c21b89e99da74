"""What both clients share: their settings, and the throttle on their calls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

from guiderail.client.attempts import DEFAULT_RETRIES, Attempts, Peer
from guiderail.client.throttle import Throttle, Wakeup
from guiderail.service.access import ClientAccess, FilePath, read_token

DEFAULT_ADDRESS = "127.0.0.1:50051"

_Event = TypeVar("_Event", bound=Wakeup)


class Connection:
    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        timeout: float | None = 600.0,
        retries: int = DEFAULT_RETRIES,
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
            retries: Further rounds of tries when no sampler is available. Unless it is 0, a call that
                meets a full queue also waits its turn. A stream is not retried once it has delivered a chunk.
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
        self._throttle = Throttle()
        self._open()

    def _open(self) -> None:
        """Make what a subclass needs once the settings are known."""

    def _attempts(
        self, wakeup: _Event, timeout: float | None, *, queues: bool = True, patient: bool = False
    ) -> Attempts[_Event]:
        """`queues` is for the calls that join a sampler's queue. A `patient` one has no limit on retries."""
        return Attempts(
            Peer("sampler", self._address, self._access),
            wakeup,
            self._timeout if timeout is None else timeout,
            math.inf if patient else self._retries,
            self._throttle if queues and self._retries > 0 else None,
        )
