"""Installs torch into this Python's environment, for the Makefile. It needs only pip.

    python -m harness.install_torch VERSION

If that release has no wheel for this Python, the nearest one that has is taken.

On Linux, PyPI's torch brings gigabytes of CUDA with it. So a machine with no NVIDIA GPU takes a CPU build:
from pip's own sources if they have one, or else from PyTorch's index, through uv, which knows where that is.
If neither has one, it says so and takes the usual build, which runs on a CPU too.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from tempfile import TemporaryDirectory

_IS_LINUX = sys.platform == "linux"
_PIP = [sys.executable, "-m", "pip"]
_UV = "uv==0.14.0"  # It is pinned because uv says that --torch-backend may change.


def has_gpu() -> bool:
    try:
        return b"GPU" in subprocess.check_output(["nvidia-smi", "-L"], stderr=subprocess.DEVNULL, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return False


def offered_versions() -> list[str]:
    """List the versions of torch in pip's sources that have a wheel for this Python and system."""
    listing = subprocess.run([*_PIP, "index", "versions", "torch"], capture_output=True, text=True).stdout
    found = re.search(r"^Available versions: (.+)", listing, re.MULTILINE)
    return found[1].split(", ") if found else []


def nearest(wanted: str, offered: list[str]) -> str:
    """Return the wanted release if it is offered, or else the next after it, or else the last before it."""

    def numbers(release: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", release)]

    releases = [version.partition("+")[0] for version in offered]  # A label such as +cpu names a build.
    later = [release for release in releases if numbers(release) >= numbers(wanted)]
    return min(later, key=numbers) if later else max(releases, key=numbers, default=wanted)


def install_cpu_build(release: str) -> bool:
    """Install torch alone from PyTorch's index of CPU builds. Return False if that fails."""
    with TemporaryDirectory() as folder:
        if subprocess.call([*_PIP, "install", "--quiet", "--target", folder, _UV]):
            return False
        command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--no-cache"]
        command += ["--torch-backend=cpu", "--no-deps", f"torch=={release}"]
        return subprocess.call(command, env=os.environ | {"PYTHONPATH": folder}) == 0


def _say(message: str) -> None:
    print(f"guiderail: {message}", file=sys.stderr)


def main(wanted: str) -> int:
    offered = offered_versions()
    release = nearest(wanted, offered)
    if release != wanted:
        _say(f"torch {wanted} has no wheel for this Python and system, so this takes {release}.")
    would_waste_cuda = _IS_LINUX and f"{release}+cpu" not in offered and not has_gpu()
    if would_waste_cuda and not install_cpu_build(release):
        _say(
            "this machine has no GPU, but no CPU build of torch could be had. So pip takes the usual build, "
            "which brings about 3 GB of CUDA. To use a mirror of the CPU builds, stop it and run: "
            "make TORCH='torch --index-url URL'"
        )
    # pip ranks 2.13.0+cpu above 2.13.0. If uv has installed torch, this adds only what torch depends on.
    return subprocess.call([*_PIP, "install", f"torch=={release}"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
