"""How the Makefile sets up an environment, against indexes of empty wheels in local folders."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import install_torch
from tests.programs import require_program

ROOT = Path(__file__).parents[2]
OTHER_PYTHON = "cp27-none-any"
# This stands for uv. Its index of CPU builds is a folder, and it passes the install on to pip.
FAKE_UV = """
import os, subprocess, sys
assert sys.argv[1:3] == ["pip", "install"] and {"--torch-backend=cpu", "--no-deps"} <= set(sys.argv)
python = sys.argv[sys.argv.index("--python") + 1]
source = ["--index-url", os.environ["CPU_BUILDS"]]
sys.exit(subprocess.call([python, "-m", "pip", "install", "--no-deps", *source, sys.argv[-1]]))
"""


def publish(index, name, version, tag="py3-none-any", requires=None, code=None):
    folder, info = index / name, f"{name}-{version}.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{info}/METADATA", metadata + (f"Requires-Dist: {requires}\n" if requires else ""))
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
        if code:
            wheel.writestr(f"{name}.py", code)
    links = [f'<a href="{path.name}">{path.name}</a>' for path in folder.glob("*.whl")]
    (folder / "index.html").write_text("<!DOCTYPE html>" + "".join(links))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A Linux machine whose nvidia-smi fails, and whose pip knows only two folders."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "MAKE", "TORCH")) or name in ("PYTHON", "VENV"):
            monkeypatch.delenv(name)
    usual, cpu, smi = tmp_path / "usual", tmp_path / "cpu", tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho 'NVIDIA-SMI has failed to find a GPU'; exit 9\n")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_INDEX_URL", usual.as_uri())
    monkeypatch.setenv("CPU_BUILDS", cpu.as_uri())
    monkeypatch.setattr(install_torch, "_IS_LINUX", True)
    for version in ("2.13.0", "2.14.0"):
        publish(usual, "torch", version, requires="sympy")
        publish(cpu, "torch", f"{version}+cpu", requires="sympy")
    publish(usual, "sympy", "1.0")
    publish(usual, "uv", install_torch._UV.partition("==")[2], code=FAKE_UV)
    return SimpleNamespace(usual=usual, cpu=cpu, smi=smi)


@pytest.fixture
def steps(machine, monkeypatch):
    """The installs that `main` asks for, none of which is run."""
    asked = []
    monkeypatch.setattr(subprocess, "call", lambda command, **options: asked.append(command[2:]) or 0)
    return asked


def test_a_cpu_build_in_pips_own_sources_is_taken_by_a_plain_install(machine, steps, capsys):
    publish(machine.usual, "torch", "2.13.0+cpu")
    assert install_torch.main("2.13.0") == 0
    assert steps == [["pip", "install", "torch==2.13.0"]] and not capsys.readouterr().err


def test_with_a_gpu_the_usual_build_is_taken(machine, steps):
    machine.smi.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4'\n")
    install_torch.main("2.13.0")
    assert steps == [["pip", "install", "torch==2.13.0"]]


def test_on_macos_the_usual_build_is_taken(steps, monkeypatch):
    monkeypatch.setattr(install_torch, "_IS_LINUX", False)
    install_torch.main("2.13.0")
    assert steps == [["pip", "install", "torch==2.13.0"]]


@pytest.mark.parametrize("failing", ["--target", "--torch-backend=cpu"])
def test_where_no_cpu_build_can_be_had_the_usual_one_comes_with_a_message(
    steps, monkeypatch, capsys, failing
):
    record = subprocess.call
    monkeypatch.setattr(subprocess, "call", lambda command, **options: failing in command or record(command))
    assert install_torch.main("2.13.0") == 0
    assert steps[-1] == ["pip", "install", "torch==2.13.0"] and "3 GB of CUDA" in capsys.readouterr().err


def test_a_release_with_no_wheel_for_this_python_gives_way_to_the_next(machine, steps, capsys):
    publish(machine.usual, "torch", "2.12.0", OTHER_PYTHON)
    install_torch.main("2.12.0")
    assert [step[-1] for step in steps if step[-1].startswith("torch")] == ["torch==2.13.0"] * 2
    assert "torch 2.12.0 has no wheel for this Python" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("offered", "taken"),
    [
        ("2.16.0 2.15.0 2.9.1", "2.15.0"),
        ("2.11.0 2.9.1", "2.11.0"),
        ("2.13.1 2.13.0", "2.13.0"),
        ("2.14.0 2.13.0+cpu", "2.13.0"),
        ("", "2.13.0"),
    ],
)
def test_the_nearest_release(offered, taken):
    assert install_torch.nearest("2.13.0", offered.split()) == taken


@pytest.mark.slow
def test_make_takes_the_cpu_build_and_reuses_no_other_pythons_environment(machine, tmp_path):
    require_program("make")
    venv = tmp_path / "venv"

    def make(*settings, python=sys.executable):
        command = ["make", f"{venv}/.has-torch", f"VENV={venv}", *([f"PYTHON={python}"] if python else [])]
        return subprocess.run([*command, *settings], cwd=ROOT, capture_output=True, text=True)

    def installed():
        return {path.stem for path in venv.glob("lib/*/site-packages/*.dist-info")}

    assert "torch==9" in make("TORCH=torch==9").stderr and not (venv / ".has-torch").exists()
    assert make("TORCH_VERSION=2.14.0").returncode == 0
    assert {"torch-2.14.0+cpu" if sys.platform == "linux" else "torch-2.14.0", "sympy-1.0"} <= installed()
    again = make(python=None)
    assert again.returncode == 0 and "install" not in again.stdout

    other = shutil.copy(machine.smi, tmp_path / "python3.99")
    other.write_text("#!/bin/sh\necho Python 3.99 in /opt\n")
    refused = make(python=other)
    assert refused.returncode != 0 and "not by Python 3.99 in /opt. Remove that folder" in refused.stderr
    (venv / "bin" / "python").unlink()
    assert "no longer runs" in make(python=None).stderr
