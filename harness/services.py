"""Real indexer and sampler processes, for tests and benchmarks. tests/service_fixtures.py shares some.

with start_indexer(folder) as indexer, start_sampler(f"--indexer={indexer.address}") as sampler:
    sampler.client().generate(...)
"""

import json
import os
import tempfile
import time
import urllib.request
from contextlib import suppress

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client.parser import text_string_to_metric_families

from guiderail import Client, ServiceError
from guiderail.service.processes import ServiceProcess

GPT2 = "openai-community/gpt2"
DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"

START_SECONDS = 500  # the first start may download a model


def clean_environment(**variables):
    """This process's environment without the developer's own GUIDERAIL_* settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GUIDERAIL_")}
    return kept | variables


def wait_until(condition, seconds=60):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


class Service(ServiceProcess):
    """Has a health port, a metrics port and a log. After `kill` or `stop`, `start` reuses its ports."""

    def __init__(self, service, flags, environment=None):
        self._log_file = tempfile.NamedTemporaryFile("ab", prefix=f"{service}-", suffix=".log")  # noqa: SIM115
        flags = ["--health-port=0", "--metrics-port=0", *map(str, flags)]
        super().__init__(service, flags, clean_environment(**environment or {}), self._log_file)

    def require_running(self):
        try:
            super().require_running()
        except ServiceError as error:
            raise ServiceError(f"{error}\n{self.log()}", code=error.code) from None

    def is_serving(self):
        with (
            grpc.insecure_channel(f"127.0.0.1:{self.ports['health_port']}") as channel,
            suppress(grpc.RpcError),
        ):
            answer = HealthStub(channel).Check(HealthCheckRequest(), timeout=10)
            return answer.status == HealthCheckResponse.SERVING
        return False

    def wait_until_serving(self):
        try:
            wait_until(lambda: self.require_running() or self.is_serving(), START_SECONDS)
        except BaseException:
            self.kill()
            raise
        return self

    def log(self):
        with open(self._log_file.name, errors="replace") as file:
            return file.read()

    def events(self, message):
        """The log's records with this message."""
        records = [json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{")]
        return [record for record in records if record["message"] == message]

    def metric(self, name, **labels):
        """The sum of the samples with this name and these labels. It needs a service with no TLS or token."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self.ports['metrics_port']}/metrics") as response:
            families = list(text_string_to_metric_families(response.read().decode()))
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def client(self, **settings):
        return Client(self.address, **settings)

    @property
    def http_url(self):
        return f"http://127.0.0.1:{self.ports['http_port']}/v1"


def start_indexer(data_dir, *flags, environment=None, wait=True):
    indexer = Service("indexer", [f"--data-dir={data_dir}", *flags], environment)
    return indexer.wait_until_serving() if wait else indexer


def start_sampler(*flags, model=DISTILGPT2, environment=None, wait=True):
    """Give `--indexer=...` or `--snapshot=...`. To load several at once, pass `wait=False`."""
    sampler = Service("sampler", [f"--model={model}", "--http-port=0", *flags], environment)
    return sampler.wait_until_serving() if wait else sampler
