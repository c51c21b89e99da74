"""A child process that trades frames of bytes with the indexer. Nothing is pickled."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection

from guiderail.service.parent import exit_with_parent

IDLE_SECONDS = 30.0  # a worker that can be spared is let go after this long without work

_LONGEST_POLL_SECONDS = 2e6  # the system counts its milliseconds in 31 bits
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerDied(Exception):
    """The process ended, or was ended, before it answered."""


class Worker:
    """Runs `module`, which calls `connect`, with `arguments` after the two that `connect` reads."""

    def __init__(self, module: str, *arguments: str) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(os.getpid()), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={name: value for name, value in os.environ.items() if "TOKEN" not in name} | _ONE_THREAD,
            )
            self._connection = Connection(ours.detach())

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, *frames: bytes) -> None:
        try:
            for frame in frames:
                self._connection.send_bytes(frame)
        except OSError:
            raise WorkerDied from None

    def is_silent_for(self, seconds: float) -> bool:
        """Wait, and return True if no frame has begun to come and the process has not ended."""
        return not self._connection.poll(seconds)

    def receive(self, timeout: float | None = None) -> bytes:
        """Raises `TimeoutError` if no frame has begun to come in time."""
        try:
            if self._connection.poll(timeout and min(timeout, _LONGEST_POLL_SECONDS)):
                return self._connection.recv_bytes()
        except (EOFError, OSError):
            raise WorkerDied from None
        raise TimeoutError

    def kill(self) -> None:
        """Safe from any thread: one that is receiving gets `WorkerDied`."""
        self._process.kill()

    def close(self) -> int:
        """End the process, and return its exit status."""
        self._process.kill()
        self._connection.close()
        return self._process.wait()


def connect() -> tuple[Connection, list[str]]:
    """The worker's end of the line, and its arguments."""
    descriptor, parent_pid, *arguments = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the indexer drains
    exit_with_parent(int(parent_pid))
    return Connection(int(descriptor)), arguments
