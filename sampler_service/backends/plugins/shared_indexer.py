"""One child indexer for all the ranks that a serving engine runs on a machine.

Ranks are processes with the same parent and the same settings. The first to bind a socket named after those
is the *keeper*: it starts the indexer, starts it again if it has died, and tells any rank that connects its
port and token. If the keeper ends, the next rank to need the indexer takes its place, on the same port.

The socket is in Linux's abstract namespace, so it leaves no file behind, and it reaches exactly the processes
that reach the indexer's loopback port. Any user can connect to such a socket, so each end checks who the
other is. On other systems, every process keeps its own indexer.
"""

from __future__ import annotations

import hashlib
import os
import secrets
import socket
import struct
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from guiderail.errors import ServiceError
from guiderail.service.processes import POLL_SECONDS, ServiceProcess, start_indexer

_CREDENTIALS = struct.Struct("iII")  # The process, user and group at a socket's other end.
_PATIENCE_SECONDS = 60.0  # A keeper answers once its indexer has started.


class SharedIndexer:
    """It is running once this is made. `address` and `token` never change."""

    def __init__(self, flags: Sequence[str]) -> None:
        self.token, self._port, self._flags = secrets.token_urlsafe(), 0, flags
        self._name = _socket_name() if sys.platform == "linux" else None
        self._lock = threading.Lock()
        self._listener: socket.socket | None = None
        self._child: ServiceProcess | None = None
        self._is_closed = False
        self.revive()

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self._port}"

    def revive(self) -> None:
        """Return once the indexer is running, here or under another rank. Raises `ServiceError`."""
        with self._lock:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not self._is_closed:
                if self._name is None or self._listener is not None or self._listen(self._name):
                    self._keep()
                    return
                if self._ask(self._name):
                    return
                if time.monotonic() > deadline:
                    raise ServiceError("the rank that keeps the indexer does not answer", code="UNAVAILABLE")
                time.sleep(POLL_SECONDS)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._child is not None:
                self._child.stop()
            if self._listener is not None:
                with suppress(OSError):
                    self._listener.shutdown(socket.SHUT_RDWR)  # Closing it would not wake `accept`.
                self._listener.close()

    def _keep(self) -> None:
        if self._child is None or not self._child.is_running:
            self._child = start_indexer([*self._flags, f"--port={self._port}"], self.token)
            self._port = self._child.ports["port"]

    def _listen(self, name: bytes) -> bool:
        """Become the keeper, unless there is one."""
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(name)
        except OSError:
            listener.close()
            return False
        listener.listen()
        self._listener = listener
        threading.Thread(target=self._answer, args=[listener], name="keep-indexer", daemon=True).start()
        return True

    def _answer(self, listener: socket.socket) -> None:
        while not self._is_closed:
            with suppress(OSError, ServiceError), listener.accept()[0] as rank:
                if _is_same_user(rank):
                    self.revive()
                    if not self._is_closed:
                        rank.sendall(f"{self._port} {self.token}".encode())

    def _ask(self, name: bytes) -> bool:
        """Ask the keeper. Return False if there was no answer that this rank can use."""
        with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as keeper:
            keeper.settimeout(_PATIENCE_SECONDS)
            keeper.connect(name)
            if _is_same_user(keeper):
                port, token = keeper.recv(1024).decode().split()
                if self._port in (0, int(port)):
                    self._port, self.token = int(port), token
                    return True
            self._name = None  # The socket is a stranger's, so this rank keeps its own indexer.
        return False


def _socket_name() -> bytes:
    """Containers can share a network, so the name also says whose process ids these are."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("GUIDERAIL_"))
    namespace = None
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    family = repr((namespace, os.getppid(), os.getuid(), sys.executable, settings))
    return b"\0guiderail-indexer-" + hashlib.sha256(family.encode()).hexdigest()[:32].encode()


def _is_same_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.getuid())
