"""A stock SGLang server on loopback, for the environment that `harness.sglang_environment` makes."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from guiderail.service.processes import spell_flags
from harness.services import START_SECONDS, clean_environment, wait_until
from harness.sglang_environment import ENGINE_OPTIONS, VARIABLES


class SglangServer(NamedTuple):
    root: str
    model: str
    process: subprocess.Popen
    log: Path

    @property
    def http_url(self):
        return f"{self.root}/v1"

    def indexers(self):
        children = psutil.Process(self.process.pid).children(recursive=True)
        return [child for child in children if "indexer_service.main" in child.cmdline()]

    def is_serving(self):
        log = self.log.read_text()
        assert self.process.poll() is None, log[-8000:]
        return "ready to roll" in log


@contextmanager
def sglang_serve(model, *, environment=None, **options):
    """`options` are flags. Unless `environment` names one, guiderail's store is a new one."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = {"model_path": model, "host": "127.0.0.1", "port": port, "grammar_backend": "guiderail"}
    command = [sys.executable, "-m", "sglang.launch_server", *spell_flags(flags | ENGINE_OPTIONS | options)]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        variables = VARIABLES | {"GUIDERAIL_DATA_DIR": f"{folder}/store"} | (environment or {})
        process = subprocess.Popen(
            command, env=clean_environment(**variables), stdout=log, stderr=log, start_new_session=True
        )
        try:
            server = SglangServer(f"http://127.0.0.1:{port}", model, process, Path(log.name))
            wait_until(server.is_serving, START_SECONDS)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
