"""A stock `vllm serve` on loopback, for the environment that `harness.vllm_environment` makes."""

import json
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from harness.engine_server import EngineServer, engine_server
from harness.vllm_environment import ENGINE_OPTIONS, VARIABLES


class VllmServer(EngineServer):
    def metric(self, name):
        with urllib.request.urlopen(f"{self.root}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
            return sum(each.value for family in families for each in family.samples if each.name == name)

    def is_serving(self):
        with suppress(OSError):
            urllib.request.urlopen(f"{self.root}/health").close()
            return True
        return False


def vllm_serve(model, *, backend="guiderail", environment=None, **options):
    """`options` are flags. Unless `environment` names one, guiderail's store is a new one."""
    command = [Path(sys.executable).with_name("vllm"), "serve", model]
    command += ["--dtype=float32", "--structured-outputs-config.backend", backend]
    for name, value in (ENGINE_OPTIONS | options).items():
        text = value if isinstance(value, str) else json.dumps(value)
        command += ["--" + name.replace("_", "-"), *[text] * (value is not True)]
    return engine_server(VllmServer, model, command, VARIABLES | (environment or {}))
