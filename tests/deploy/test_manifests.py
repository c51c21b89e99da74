"""What no API server checks: that the manifests agree with each other, and with the services' flags."""

import json
import os
import re
import subprocess
import tomllib
from functools import cache

import pytest
import yaml

from tests.deploy.containers import (
    DEPLOY,
    SCRIPTS,
    container_variables,
    image_settings,
    pod_templates,
    render,
)

SAMPLER = "guiderail-sampler"


@pytest.fixture(params=sorted(path.name for path in (DEPLOY / "overlays").iterdir()))
def objects(request):
    return render(request.param)


@cache
def variables_of(program):
    usage = subprocess.check_output([f"{SCRIPTS}/{program}", "--help"], text=True)
    return {"GUIDERAIL_" + flag.upper().replace("-", "_") for flag in re.findall(r"\[--([a-z-]+)", usage)}


def selected(labels, objects):
    """The one container that these labels select."""
    templates = pod_templates(objects).values()
    (template,) = (each for each in templates if labels.items() <= each["metadata"]["labels"].items())
    return template["spec"]["containers"][0]


def of_kind(kind, objects):
    return [each["spec"] for each in objects.values() if each["kind"] == kind]


def sampler_of(objects):
    """The samplers' pod, its container, and that container's variables."""
    pod = pod_templates(objects)[SAMPLER]["spec"]
    (container,) = pod["containers"]
    return pod, container, container_variables(container, objects)


def scaling_targets(objects):
    metrics = (each["pods"] for each in objects["HorizontalPodAutoscaler", SAMPLER]["spec"]["metrics"])
    return {each["metric"]["name"]: int(each["target"]["averageValue"]) for each in metrics}


def test_every_variable_is_a_setting_and_none_is_injected(objects):
    for template in pod_templates(objects).values():
        (container,) = template["spec"]["containers"]
        ours = {name for name in container_variables(container, objects) if name.startswith("GUIDERAIL_")}
        assert ours <= variables_of(container["command"][0])
        assert template["spec"]["enableServiceLinks"] is False


def test_a_pod_has_time_to_drain(objects):
    for template in pod_templates(objects).values():
        (container,) = template["spec"]["containers"]
        _, pause = container["lifecycle"]["preStop"]["exec"]["command"]
        drain = container_variables(container, objects)["GUIDERAIL_DRAIN_SECONDS"]
        assert template["spec"]["terminationGracePeriodSeconds"] > float(pause) + float(drain)


def test_a_rollout_waits_as_long_as_the_startup_probe(objects):
    _, container, variables = sampler_of(objects)
    seconds = container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"]
    assert objects["Deployment", SAMPLER]["spec"]["progressDeadlineSeconds"] > seconds
    assert int(variables.get("VLLM_ENGINE_READY_TIMEOUT_S", seconds)) >= seconds


def test_every_folder_that_an_image_writes_to_is_mounted(objects):
    for template in pod_templates(objects).values():
        (container,) = template["spec"]["containers"]
        _, variables = image_settings(container["image"])
        folders = {"/tmp", *(value for value in variables.values() if value.startswith("/"))}
        assert folders <= {
            each["mountPath"] for each in container["volumeMounts"] if not each.get("readOnly")
        }


def test_services_and_policies_lead_to_the_ports_that_are_bound(objects):
    def ports(container):
        found = (re.fullmatch(r"--(?:(\w+)-)?port=(\d+)", argument) for argument in container["args"])
        bound = {flag[1] or "grpc": int(flag[2]) for flag in found if flag}
        assert bound == {port["name"]: port["containerPort"] for port in container["ports"]}
        return bound

    for service in of_kind("Service", objects):
        bound = ports(selected(service["selector"], objects))
        assert all(
            bound[port["targetPort"]] == port["port"] for port in service["ports"]
        )  # as headless needs
    policies = of_kind("NetworkPolicy", objects)
    assert len(policies) == len(of_kind("PodDisruptionBudget", objects)) == len(pod_templates(objects))
    for policy in policies:
        bound = ports(selected(policy["podSelector"]["matchLabels"], objects))
        admitted = {port["port"] for rule in policy["ingress"] for port in rule["ports"]}
        assert admitted == set(bound.values()) - {bound["health"]}


def test_the_snapshot_overlay_has_nothing_of_the_indexer():
    assert {name for _, name in render("snapshot") if "sampler" not in name} == set()


@pytest.mark.parametrize("overlay", ["gpu", "vllm"])
def test_samplers_on_gpus_scale_on_the_queue(overlay):
    assert set(scaling_targets(render(overlay))) == {
        "guiderail_sampler_queue_depth",
        "guiderail_sampler_running",
    }


def test_the_vllm_overlay_asks_for_what_its_options_need():
    pod, container, variables = sampler_of(render("vllm"))
    options = json.loads(variables["GUIDERAIL_BACKEND_OPTIONS"])
    assert variables["GUIDERAIL_BACKEND"] == "vllm"
    assert container["resources"]["limits"]["nvidia.com/gpu"] == options["tensor_parallel_size"] > 1
    assert scaling_targets(render("vllm"))["guiderail_sampler_running"] == options["max_num_seqs"] * 3 / 4
    (shared,) = (each["name"] for each in container["volumeMounts"] if each["mountPath"] == "/dev/shm")
    assert {each["name"]: each for each in pod["volumes"]}[shared]["emptyDir"]["medium"] == "Memory"
    refused = ("DEVICE", "THREADS", "MAX_BATCH", "KV_CACHE_MB", "PREFILL_CHUNK", "DEVICE_MASKS")
    assert not {f"GUIDERAIL_{name}" for name in refused} & set(variables)


@pytest.mark.parametrize(("overlay", "image"), [("gpu", "guiderail-sampler"), ("vllm", "guiderail-vllm")])
def test_a_users_overlay_adds_components_and_names_one_image(overlay, image, tmp_path):
    def path(folder):
        return os.path.relpath(DEPLOY / folder, tmp_path)  # kustomize refuses an absolute one

    mine = {
        "resources": [path(f"overlays/{overlay}")],
        "components": [path("components/tls"), path("components/snapshot")],
        "images": [{"name": image, "newName": "registry.example.com/mine", "newTag": "1"}],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(mine))
    pod = pod_templates(render(tmp_path))[SAMPLER]["spec"]
    assert {each["image"] for each in pod["initContainers"] + pod["containers"]} == {
        "registry.example.com/mine:1"
    }
    assert {"secrets", "snapshot"} <= {each["name"] for each in pod["containers"][0]["volumeMounts"]}


def test_compose_reserves_a_gpu_only_when_asked():
    plain, gpu = (
        yaml.safe_load((DEPLOY / name).read_text())["services"]
        for name in ("compose.yaml", "compose.gpu.yaml")
    )
    assert not any("deploy" in service for service in plain.values())
    assert set(gpu) <= set(plain)
    (device,) = gpu["sampler"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]
    assert {pair.split("=")[0] for pair in gpu["sampler"]["environment"]} <= variables_of(SAMPLER)


def test_images_carry_the_projects_version():
    version = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]["version"]
    files = [*DEPLOY.rglob("*.yaml"), *DEPLOY.glob("*.Dockerfile")]
    tags = {tag for file in files for tag in re.findall(r"guiderail-\w+:(\d+\.[\w.]+)", file.read_text())}
    assert tags == {version}
