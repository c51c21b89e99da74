"""Another engine's stock server on loopback, with guiderail's plugin and a new store."""

import os
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from harness.services import START_SECONDS, clean_environment, wait_until


class EngineServer(NamedTuple):
    root: str
    model: str
    process: subprocess.Popen
    log: Path

    @property
    def http_url(self):
        return f"{self.root}/v1"


@contextmanager
def engine_server(kind, model, command, variables):
    """Run `command` on a free port, and yield a `kind` of `EngineServer` once its `is_serving` is true."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        process = subprocess.Popen(
            [*command, "--host=127.0.0.1", f"--port={port}"],
            env=clean_environment(**{"GUIDERAIL_DATA_DIR": f"{folder}/store"} | variables),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        server = kind(f"http://127.0.0.1:{port}", model, process, Path(log.name))

        def is_ready():
            assert process.poll() is None, server.log.read_text()[-8000:]
            return server.is_serving()

        try:
            wait_until(is_ready, START_SECONDS)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
