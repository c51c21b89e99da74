"""The services start as the overlays and the compose file say, pass their probes, generate, and drain."""

import json
import re
import subprocess
import sys
import urllib.request

import pytest
import trustme
import yaml

from guiderail import Client, Regex, ServiceError
from harness.services import START_SECONDS
from harness.stored import write_snapshot
from tests.deploy.containers import (
    DEPLOY,
    Network,
    image_settings,
    pod_templates,
    render,
    start_pod,
    wait_for_probes,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8")

INDEXER, SAMPLER = "guiderail-indexer", "guiderail-sampler"
PATTERN = "[0-9]{4}"


def start_all(network, objects, secrets=None):
    for host in pod_templates(objects):
        start_pod(network, host, objects, secrets)
    for host in pod_templates(objects):
        wait_for_probes(network, host, objects)


def generate(address, pattern=PATTERN, **access):
    with Client(f"{address}:50051", retries=0, **access) as client:
        return client.generate("The year is ", Regex(pattern)).text


def complete_over_http(address):
    body = {"prompt": "The year is ", "structured_outputs": {"regex": PATTERN}}
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(
        f"http://{address}:8000/v1/completions", json.dumps(body).encode(), headers
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)["choices"][0]["text"]


@pytest.mark.parametrize("overlay", ["cpu", "gpu"])
@pytest.mark.parametrize("model", ["tiny", pytest.param("the overlay's own", marks=pytest.mark.slow)])
def test_an_overlay_serves_and_drains(overlay, model, tiny_model, tmp_path):
    import torch

    if overlay == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with Network(tmp_path, [INDEXER, SAMPLER], tiny_model if model == "tiny" else None) as network:
        start_all(network, render(overlay))
        assert re.fullmatch(PATTERN, generate(network.addresses[SAMPLER]))
        assert re.fullmatch(PATTERN, complete_over_http(network.addresses[SAMPLER]))
        assert (network.volume(INDEXER, "data") / "store.mdb").exists()
        for process in network.processes.values():
            process.terminate()
        assert [process.wait(60) for process in network.processes.values()] == [0, 0]


@pytest.mark.slow
def test_the_gpu_overlay_does_not_fall_back_to_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with Network(tmp_path, [INDEXER, SAMPLER]) as network:
        start_pod(network, SAMPLER, render("gpu"))
        assert network.processes[SAMPLER].wait(START_SECONDS) != 0
        assert "'cuda' is not available" in network.log(SAMPLER)


@pytest.mark.slow
def test_the_snapshot_overlay_serves_with_no_indexer(tmp_path, tiny_model, smollm2):
    with Network(tmp_path, [SAMPLER], tiny_model) as network:
        published = network.volume(SAMPLER, "published") / "constraints.snapshot"
        write_snapshot(published, [Regex(PATTERN)], smollm2)
        start_all(network, render("snapshot"))
        published.unlink()
        assert re.fullmatch(PATTERN, generate(network.addresses[SAMPLER]))
        with pytest.raises(ServiceError, match="there is no indexer"):
            generate(network.addresses[SAMPLER], "[a-z]")


@pytest.mark.slow
def test_the_tls_overlay_passes_its_probes_and_asks_for_the_token(tmp_path, tiny_model):
    authority, roots = trustme.CA(), tmp_path / "ca.crt"
    authority.cert_pem.write_to_path(roots)
    with Network(tmp_path, [INDEXER, SAMPLER], tiny_model) as network:
        certificate = authority.issue_cert(*network.addresses.values())
        secrets = {
            "guiderail-tls": {
                "tls.crt": certificate.cert_chain_pems[0].bytes(),
                "tls.key": certificate.private_key_pem.bytes(),
                "ca.crt": roots.read_bytes(),
            },
            "guiderail-token": {"token": b"sesame"},
        }
        start_all(network, render("tls"), secrets)
        sampler = network.addresses[SAMPLER]
        assert re.fullmatch(PATTERN, generate(sampler, tls_ca=roots, token="sesame"))
        for access, code in (({"tls_ca": roots}, "UNAUTHENTICATED"), ({"token": "sesame"}, "UNAVAILABLE")):
            with pytest.raises(ServiceError) as refusal:
                generate(sampler, **access)
            assert refusal.value.code == code
        assert all("no TLS and no token" not in network.log(host) for host in network.addresses)


@pytest.mark.slow
def test_the_compose_file_serves(tmp_path, tiny_model):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    shell = {"GUIDERAIL_MODEL": "any"}
    with Network(tmp_path, services, tiny_model) as network:
        for host, service in services.items():
            entrypoint, variables = image_settings(service["image"])
            variables |= {name: shell[name] for name in service.get("environment", []) if name in shell}
            volumes = (volume.split(":") for volume in service["volumes"])
            mounts = {path: network.volume(host, name) for name, path in volumes}
            network.start(host, entrypoint + service["command"], variables, mounts)
        for host, service in services.items():
            *_, script = service["healthcheck"]["test"]
            check = [sys.executable, "-c", script.replace("127.0.0.1", network.addresses[host])]
            network.wait_for(host, lambda host=host: '"message": "serving"' in network.log(host))
            subprocess.run(check, check=True)
        assert re.fullmatch(PATTERN, generate(network.addresses["sampler"]))
        assert re.fullmatch(PATTERN, complete_over_http(network.addresses["sampler"]))
