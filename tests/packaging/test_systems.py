"""A system that guiderail does not support gets a message that says so."""

import subprocess
import sys
from pathlib import Path

import pytest

from guiderail.cli import main

ROOT = Path(__file__).parents[2]
CHECK = """
import platform, sys, sysconfig
from guiderail.index.kernels.building.targets import this_target
sys.platform, platform.machine, sysconfig.get_config_var = {!r}, lambda: {!r}, {!r}.get
print(this_target().wheel_tag)
"""


@pytest.mark.parametrize(
    ("system", "machine", "python", "answer"),
    [
        ("linux", "aarch64", {"HOST_GNU_TYPE": "aarch64-unknown-linux-gnu"}, "linux_aarch64"),
        ("darwin", "arm64", {}, "macosx_11_0_arm64"),
        ("win32", "AMD64", {}, "On Windows, use WSL 2"),
        ("darwin", "x86_64", {}, "does not support darwin on x86_64"),
        ("linux", "x86_64", {"HOST_GNU_TYPE": "x86_64-pc-linux-musl"}, "does not support a Linux with musl"),
        ("linux", "x86_64", {"Py_GIL_DISABLED": 1}, "not free-threaded"),
    ],
)
def test_a_system_is_checked_before_anything_is_installed(system, machine, python, answer):
    """With -S, Python has only its standard library, as it does when the Makefile makes this check."""
    command = [sys.executable, "-S", "-c", CHECK.format(system, machine, python)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert answer in done.stdout + done.stderr and "Traceback" not in done.stderr


def test_the_command_names_wsl_on_windows(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert main(["batch", "--help"]) == 2
    assert "WSL 2" in capsys.readouterr().err


@pytest.mark.parametrize("module", ["guiderail.store.store", "indexer_service.servicer"])
def test_the_store_names_wsl_where_there_is_no_fcntl(module):
    code = f"import sys; sys.modules['fcntl'] = None; import {module}"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "WSL 2" in done.stderr.splitlines()[-1]
