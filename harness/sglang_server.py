"""A stock SGLang server on loopback, for the environment that `harness.sglang_environment` makes."""

import sys

import psutil

from guiderail.service.processes import spell_flags
from harness.engine_server import EngineServer, engine_server
from harness.sglang_environment import ENGINE_OPTIONS, VARIABLES


class SglangServer(EngineServer):
    def indexers(self):
        children = psutil.Process(self.process.pid).children(recursive=True)
        return [child for child in children if "indexer_service.main" in child.cmdline()]

    def is_serving(self):
        return "ready to roll" in self.log.read_text()


def sglang_serve(model, *, environment=None, **options):
    """`options` are flags. Unless `environment` names one, guiderail's store is a new one."""
    flags = {"model_path": model, "grammar_backend": "guiderail"} | ENGINE_OPTIONS | options
    command = [sys.executable, "-m", "sglang.launch_server", *spell_flags(flags)]
    return engine_server(SglangServer, model, command, VARIABLES | (environment or {}))
