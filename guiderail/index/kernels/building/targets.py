"""The systems that the extension can be built for."""

from __future__ import annotations

import platform
import sys
import sysconfig
from typing import NamedTuple


class Target(NamedTuple):
    """An architecture and a system.

    Attributes:
        triple: Its name in LLVM.
        cpu: The architecture's baseline in LLVM, so that the code runs on every processor of its kind.
        zig_flags: What zig needs in order to link an extension for it.
        wheel_tag: Its name in a wheel's file name.
    """

    triple: str
    cpu: str
    zig_flags: str
    wheel_tag: str


TARGETS = {
    ("linux", "x86_64"): Target(
        "x86_64-unknown-linux-gnu", "x86-64", "-target x86_64-linux-gnu", "linux_x86_64"
    ),
    ("linux", "aarch64"): Target(
        "aarch64-unknown-linux-gnu", "generic", "-target aarch64-linux-gnu", "linux_aarch64"
    ),
    ("darwin", "arm64"): Target(
        "arm64-apple-macosx11.0.0",
        "apple-m1",
        "-target aarch64-macos.11.0 -undefined dynamic_lookup",
        "macosx_11_0_arm64",
    ),
}


def this_target() -> Target:
    """Return the target for this machine, or exit with a message if guiderail does not support it."""
    system, machine = sys.platform, platform.machine()
    if (system, machine) not in TARGETS:
        sys.exit(
            f"guiderail does not support {system} on {machine}. It runs on Linux, on x86-64 or 64-bit Arm, "
            "and on macOS with Apple silicon and an arm64 Python. On Windows, use WSL 2."
        )
    if "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or ""):
        sys.exit(
            "guiderail does not support a Linux with musl, such as Alpine, as llvmlite has no wheel for it. "
            "Use one with glibc, such as Debian."
        )
    if (
        sys.maxsize < 2**32
        or sys.implementation.name != "cpython"
        or sysconfig.get_config_var("Py_GIL_DISABLED")
    ):
        sys.exit(
            "guiderail does not support this Python. It needs a 64-bit CPython that is not free-threaded."
        )
    return TARGETS[system, machine]
