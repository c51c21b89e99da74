"""Names the version of the kernels' sources, so that an extension built from other sources is never run."""

from __future__ import annotations

import os
import zlib

_INDEX = os.path.dirname(__file__)
EXTENSION = os.path.join(_INDEX, "_kernels.abi3.so")


def source_stamp() -> str:
    """Return a checksum of every file that the compiled code depends on. The Makefile lists them too."""
    paths = [os.path.join(_INDEX, name) for name in ("cells.py", "tables.py", "../automata/opcodes.py")]
    for folder, _, names in sorted(os.walk(os.path.join(_INDEX, "kernels"))):
        paths += [os.path.join(folder, name) for name in sorted(names) if name.endswith((".py", ".h"))]
    checksum = 0
    for path in paths:
        with open(path, "rb") as file:
            checksum = zlib.crc32(file.read(), checksum)
    return f"guiderail kernels {checksum:08x}"
