"""`make test-floor` tests the oldest releases that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_makefile_pins_the_projects_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = " ".join(project["dependencies"] + project["optional-dependencies"]["sampler"])
    floors = dict(re.findall(r"([\w-]+)>=([\d.]+)", requirements))
    makefile = (ROOT / "Makefile").read_text()
    pins = " ".join(re.findall(r"(?m)^FLOOR(?:S|_TORCH) .= (.*)", makefile)).split()
    assert pins
    for name, version in (pin.split("==") for pin in pins):
        assert version in (floors[name], floors[name] + ".0"), name
