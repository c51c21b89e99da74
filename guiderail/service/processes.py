"""The services as child processes.

A child binds its own ports and reports them in a file, so no port is ever picked and then lost to another
program. It watches its parent and ends with it, even after `kill -9`. It has a session of its own, so
Ctrl-C reaches the parent alone, which stops the children in order.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Literal, Self

from guiderail.errors import ServiceError
from guiderail.service.exits import Exit

POLL_SECONDS = 0.05
_STDERR = 2

# Children read GUIDERAIL_* variables, which is how any of their other settings is given. These would
# make two of them bind one port, or look for each other elsewhere, so the parent passes them as flags.
_NOT_INHERITED = re.compile(
    r"GUIDERAIL_((HTTP_)?HOST|(HEALTH_|METRICS_|HTTP_)?PORT|INDEXER|(INDEXER_)?(TLS|TOKEN)(_\w+)?)"
)


class ServiceProcess:
    """A running `guiderail-indexer` or `guiderail-sampler`. It has bound its ports, and may still be loading.

    Attributes:
        ports: The bound ports, by the names of their flags: `port`, `http_port` and so on.
    """

    def __init__(
        self,
        service: Literal["indexer", "sampler"],
        flags: Sequence[str],
        environment: Mapping[str, str],
        log: IO[bytes] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.service = service
        self.ports: dict[str, int] = {}
        self._flags, self._environment, self._log, self._pass_fds = flags, environment, log, pass_fds
        self.start()

    def start(self) -> None:
        """Start the process; after it has ended, start it again on the same ports."""
        with tempfile.TemporaryDirectory(prefix="guiderail-") as folder:
            port_file = Path(folder, "ports.json")
            command = [
                # -P: a module in the working directory must not stand in for one of ours.
                *(sys.executable, "-P", "-m", f"{self.service}_service.main", "--port=0", *self._flags),
                *(f"--{name.replace('_', '-')}={port}" for name, port in self.ports.items()),
                *(f"--port-file={port_file}", f"--parent-pid={os.getpid()}"),
            ]
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._log or _STDERR,
                stderr=self._log or _STDERR,
                env=self._environment,
                pass_fds=self._pass_fds,
                start_new_session=True,
            )
            try:
                while not port_file.exists():
                    self.require_running()
                    time.sleep(POLL_SECONDS)
            except BaseException:
                self.kill()
                raise
            self.ports = json.loads(port_file.read_text())

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.ports['port']}"

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def require_running(self) -> None:
        status = self.process.poll()
        if status is None:
            return
        if status >= 0:
            cause = "its message is above"
        elif -status == signal.SIGKILL:
            cause = "it was killed, as happens when memory runs out"
        else:
            cause = signal.strsignal(-status) or f"signal {-status}"
        code = "INVALID_ARGUMENT" if status == Exit.BAD_INPUT else "UNAVAILABLE"
        raise ServiceError(f"the {self.service} stopped: {cause}", code=code)

    def stop(self, seconds: float = 10.0) -> None:
        """Ask it to drain. Kill it if that takes longer than `seconds`, or on Ctrl-C."""
        try:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        if self.is_running:
            # macOS raises PermissionError for a group whose processes have all just ended.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)  # its workers too
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def child_environment(**tokens: str | None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)}
    return inherited | {name: token for name, token in tokens.items() if token is not None}


def spell_flags(flags: Mapping[str, object]) -> list[str]:
    """Return a child's arguments. True turns a switch on, and None and False leave a flag out."""
    return [
        f"--{name.replace('_', '-')}"
        + ("" if value is True else f"={json.dumps(value) if isinstance(value, dict) else value}")
        for name, value in flags.items()
        if value is not None and value is not False
    ]


def start_indexer(flags: Iterable[str], token: str | None) -> ServiceProcess:
    return ServiceProcess("indexer", list(flags), child_environment(GUIDERAIL_TOKEN=token))


def load_sampler(
    flags: Iterable[str], token: str | None, indexer: ServiceProcess | None, indexer_token: str | None
) -> ServiceProcess:
    """Return once it is serving. It says so down a pipe, as this process may lack a client certificate.

    If `indexer` is None, `flags` must say where the masks come from.
    """
    environment = child_environment(GUIDERAIL_TOKEN=token, GUIDERAIL_INDEXER_TOKEN=indexer_token)
    reading, writing = os.pipe()
    flags = [*flags, *spell_flags({"indexer": indexer and indexer.address, "ready_fd": writing})]
    with contextlib.ExitStack() as on_failure, open(reading, "rb") as ready, open(writing, "wb"):
        sampler = ServiceProcess("sampler", flags, environment, pass_fds=[writing])
        on_failure.callback(sampler.kill)
        while not select.select([ready], [], [], POLL_SECONDS)[0]:
            if indexer is not None:
                indexer.require_running()
            sampler.require_running()
        on_failure.pop_all()
    return sampler
