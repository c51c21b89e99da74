"""Makes the extension for one architecture and system, from the kernels' LLVM module and their wrappers."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from guiderail.index.kernels.building.lowering import lower_kernels
from guiderail.index.kernels.building.targets import Target
from guiderail.index.kernels.building.wrappers import extension_source
from guiderail.index.stamp import source_stamp


def build_extension(path: Path, target: Target, report: Callable[[int, int], None]) -> None:
    """Write the extension to `path`. A process that has the old one loaded keeps it."""
    stamp = source_stamp()
    module, raises = lower_kernels(report)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".building-") as name:
        folder = Path(name)
        (folder / "kernels.o").write_bytes(_object_code(module, target))
        (folder / "wrappers.c").write_text(extension_source(raises, stamp, target.triple))
        # It links to no library: Python's functions and memset come from the process that loads it.
        flags = [*target.zig_flags.split(), "-O2", "-s", "-shared", "-fPIC", "-nostdlib", "-ffreestanding"]
        flags.append("-fno-stack-protector")
        command = [sys.executable, "-m", "ziglang", "cc", *flags, "wrappers.c", "kernels.o", "-o", path.name]
        caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], name)
        subprocess.run(command, cwd=folder, env=os.environ | caches, check=True)
        (folder / path.name).replace(path)


def _object_code(module: Any, target: Target) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, opt=3, reloc="pic", codemodel="small"
    )
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = True
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    code: bytes = machine.emit_object(module)
    return code
