"""Builds the extension for another system, so that it can be tested under an emulator.

    python -m harness.cross_build SYSTEM MACHINE PATH

It needs the packages that pyproject.toml lists under `build-system`.
"""

import sys
from pathlib import Path

from guiderail.index.kernels.building.machine_code import build_extension
from guiderail.index.kernels.building.targets import TARGETS

if __name__ == "__main__":
    if len(sys.argv) != 4 or (sys.argv[1], sys.argv[2]) not in TARGETS:
        sys.exit(f"{__doc__}\nThe targets are: {', '.join(map(' '.join, TARGETS))}.")
    system, machine, path = sys.argv[1:]
    build_extension(Path(path), TARGETS[system, machine], report=lambda done, total: None)
