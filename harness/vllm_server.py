"""A stock `vllm serve` on loopback, for the environment that `harness.vllm_environment` makes."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from harness.services import START_SECONDS, clean_environment, wait_until
from harness.vllm_environment import ENGINE_OPTIONS, VARIABLES


class VllmServer(NamedTuple):
    root: str
    model: str
    process: subprocess.Popen
    log: Path

    @property
    def http_url(self):
        return f"{self.root}/v1"

    def metric(self, name):
        with urllib.request.urlopen(f"{self.root}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
            return sum(each.value for family in families for each in family.samples if each.name == name)

    def is_serving(self):
        assert self.process.poll() is None, self.log.read_text()[-8000:]
        with suppress(OSError):
            urllib.request.urlopen(f"{self.root}/health").close()
            return True
        return False


@contextmanager
def vllm_serve(model, *, backend="guiderail", environment=None, **options):
    """`options` are flags. Unless `environment` names one, guiderail's store is a new one."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", model, "--host=127.0.0.1", f"--port={port}"]
    command += ["--dtype=float32", "--structured-outputs-config.backend", backend]
    for name, value in (ENGINE_OPTIONS | options).items():
        text = value if isinstance(value, str) else json.dumps(value)
        command += ["--" + name.replace("_", "-"), *[text] * (value is not True)]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        variables = clean_environment(
            **VARIABLES | {"GUIDERAIL_DATA_DIR": f"{folder}/store"} | (environment or {})
        )
        process = subprocess.Popen(command, env=variables, stdout=log, stderr=log, start_new_session=True)
        try:
            server = VllmServer(f"http://127.0.0.1:{port}", model, process, Path(log.name))
            wait_until(server.is_serving, START_SECONDS)
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
