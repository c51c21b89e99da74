"""Run what a pod or a compose service describes as plain processes, where there is no container engine.

The command, arguments, variables and ports are the description's own. Two things stand in for isolation:
each host has a loopback address of its own, which replaces 0.0.0.0 and the host's name; and each mount point
becomes a folder.
"""

import os
import random
import re
import shlex
import subprocess
import sysconfig
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path

import grpc
import yaml
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from huggingface_hub.constants import HF_HOME

from harness.services import START_SECONDS, clean_environment, wait_until
from tests.programs import require_program

DEPLOY = Path(__file__).parents[2] / "deploy"
SCRIPTS = sysconfig.get_path("scripts")


@cache
def render(overlay):
    """An overlay's objects, by kind and name. It takes a name in deploy/overlays, or any absolute path."""
    require_program("kustomize")
    built = subprocess.check_output(["kustomize", "build", DEPLOY / "overlays" / overlay])
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(built)}


def pod_templates(objects):
    """By workload name, the indexer's first."""
    workloads = {
        name: each for (kind, name), each in objects.items() if kind in ("Deployment", "StatefulSet")
    }
    return {name: workloads[name]["spec"]["template"] for name in sorted(workloads)}


def image_settings(image):
    """The ENTRYPOINT and the ENV of the Dockerfile that builds `image`."""
    service = re.fullmatch(r"guiderail-(\w+):.+", image)[1]
    text = (DEPLOY / f"{service}.Dockerfile").read_text().replace("\\\n", " ")
    pairs = [pair for line in re.findall(r"(?m)^ENV (.*)", text) for pair in shlex.split(line)]
    variables = dict(pair.split("=", 1) for pair in pairs)
    variables.pop("LD_LIBRARY_PATH", None)  # the driver is this machine's too
    return yaml.safe_load(re.search(r"(?m)^ENTRYPOINT (.*)", text)[1]), variables


def container_variables(container, objects):
    """What the kubelet would set, over the image's own."""
    _, variables = image_settings(container["image"])
    for source in container.get("envFrom", []):
        variables |= objects["ConfigMap", source["configMapRef"]["name"]]["data"]
    for variable in container.get("env", []):
        match variable:
            case {"value": value}:
                variables[variable["name"]] = value
            case {"valueFrom": {"resourceFieldRef": {"resource": resource}}}:
                bound, name = resource.split(".")
                variables[variable["name"]] = str(container["resources"][bound][name])
            case _:
                assert variable["valueFrom"]["secretKeyRef"]["optional"]
    return variables


def is_healthy(address):
    """As the kubelet's gRPC probe: plaintext, no token, no service name."""
    with grpc.insecure_channel(address) as channel, suppress(grpc.RpcError):
        return (
            HealthStub(channel).Check(HealthCheckRequest(), timeout=5).status == HealthCheckResponse.SERVING
        )
    return False


class Network(AbstractContextManager):
    """Hosts that can name each other. Their processes end with the `with` block.

    With `model`, a folder, they load that in place of the model that their description names.
    """

    def __init__(self, folder, hosts, model=None):
        subnet = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"  # apart from any other run's
        self.addresses = {host: f"{subnet}.{number}" for number, host in enumerate(hosts, 1)}
        self.processes = {}
        self._folder, self._model = folder, model

    def volume(self, host, name):
        if name == "models":
            return Path(HF_HOME)  # already downloaded
        folder = self._folder / host / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def start(self, host, command, variables, mounts):
        def localize(text):
            text = re.sub(r"(?:^|(?<==))/\w+", lambda path: str(mounts[path[0]]), text)  # all must be mounted
            text = re.sub(r"[\w-]+(?=:\d+$)", lambda name: self.addresses[name[0]], text)
            return text.replace("0.0.0.0", self.addresses[host])

        environment = clean_environment(PATH=SCRIPTS + os.pathsep + os.environ["PATH"])
        environment |= {name: localize(value) for name, value in variables.items()}
        environment["GUIDERAIL_PARENT_PID"] = str(os.getpid())  # so that none outlives a killed test run
        if self._model and "GUIDERAIL_MODEL" in variables:
            environment["GUIDERAIL_MODEL"] = self._model
        with open(self._folder / f"{host}.log", "ab") as log:
            self.processes[host] = subprocess.Popen(
                list(map(localize, command)), env=environment, cwd=self._folder, stdout=log, stderr=log
            )
        return self.processes[host]

    def log(self, host):
        return (self._folder / f"{host}.log").read_text()

    def wait_for(self, host, probe):
        def passes():
            assert self.processes[host].poll() is None, self.log(host)
            return probe()

        wait_until(passes, START_SECONDS)

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
            process.wait()


def start_pod(network, host, objects, secrets=None):
    """Run a workload's init containers and start its container. `secrets` is name -> key -> bytes."""
    pod = pod_templates(objects)[host]["spec"]
    for volume in pod["volumes"]:
        for source in volume.get("projected", {}).get("sources", []):
            for key, data in secrets[source["secret"]["name"]].items():
                (network.volume(host, volume["name"]) / key).write_bytes(data)

    def start(container, variables):
        mounts = {each["mountPath"]: network.volume(host, each["name"]) for each in container["volumeMounts"]}
        command = container["command"] + container.get("args", [])
        return network.start(host, command, variables, mounts)

    for container in pod.get("initContainers", []):
        assert start(container, {}).wait() == 0, network.log(host)
    (container,) = pod["containers"]
    start(container, container_variables(container, objects))


def wait_for_probes(network, host, objects):
    (container,) = pod_templates(objects)[host]["spec"]["containers"]
    startup, *others = (
        f"{network.addresses[host]}:{container[probe]['grpc']['port']}"
        for probe in ("startupProbe", "readinessProbe", "livenessProbe")
    )
    network.wait_for(host, lambda: is_healthy(startup))
    assert all(map(is_healthy, others))
