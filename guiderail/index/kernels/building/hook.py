"""The hook through which pip has the extension built, for a wheel or for an editable install."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)  # The package is not installed yet.
        from guiderail.index.kernels.building.targets import this_target
        from guiderail.index.stamp import EXTENSION, source_stamp

        target, in_checkout = this_target(), Path(EXTENSION)
        path, built = in_checkout, in_checkout.read_bytes() if in_checkout.exists() else b""
        if source_stamp().encode() not in built or target.triple.encode() not in built:
            from guiderail.index.kernels.building.machine_code import build_extension

            if version != "editable":  # A wheel's source folder may be read-only.
                self._scratch = TemporaryDirectory()
                path = Path(self._scratch.name, in_checkout.name)
            started = time.monotonic()
            _say("compiling its kernels, which takes up to a minute")
            build_extension(path, target, _report)
            _say(f"compiled its kernels in {time.monotonic() - started:.0f} s")
        if version != "editable":
            build_data["force_include"][str(path)] = f"guiderail/index/{path.name}"
        build_data["pure_python"], build_data["tag"] = False, f"cp311-abi3-{target.wheel_tag}"


def _report(done: int, total: int) -> None:
    if done and done % (total // 4 + 1) == 0:
        _say(f"{done} of {total} kernels")


def _say(message: str) -> None:
    """pip hides a build's output unless it fails or has -v, so this goes to the terminal if there is one."""
    line = f"guiderail: {message}\n"
    sys.stderr.write(line)
    with suppress(OSError), open("/dev/tty", "w") as terminal:
        terminal.write(f"\n  {line}")
