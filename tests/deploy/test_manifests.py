"""What no API server checks: that the manifests agree with each other, and with the services' flags."""

import re
import subprocess
import tomllib
from functools import cache

import pytest

from tests.deploy.containers import DEPLOY, SCRIPTS, container_variables, pod_templates, render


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


def test_images_carry_the_projects_version():
    version = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]["version"]
    files = [*DEPLOY.rglob("*.yaml"), *DEPLOY.glob("*.Dockerfile")]
    tags = {tag for file in files for tag in re.findall(r"guiderail-\w+:(\d+\.[\w.]+)", file.read_text())}
    assert tags == {version}
