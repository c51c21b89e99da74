"""Makes an environment in which real SGLang runs on a CPU, with no GPU and nothing compiled.

    python -m harness.sglang_environment FOLDER VERSION [PIP ARGUMENTS FOR TORCH ...]

SGLang's wheel on PyPI requires CUDA's packages, so it is installed without its requirements, and then gets
those that a text model needs. Its kernel package is replaced by one whose functions raise, and SGLang
falls back to torch's own operators. This tests behaviour: it is slower than SGLang's own CPU build.
"""

import re
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

VARIABLES = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
}
ENGINE_OPTIONS = {
    "device": "cpu",
    "attention_backend": "torch_native",
    "dtype": "float32",
    "context_length": 2048,
    "max_total_tokens": 8192,
    "sleep_on_idle": True,
}

_ROOT = Path(__file__).parents[1]
# These are for GPUs, for sound and video, or for other grammar back ends.
_UNWANTED = re.compile(
    r"cuda|nvidia|nvshmem|flashinfer|humming|quack|sgl-|sglang-kernel|tilelang|tml-|torch|timm|kernels"
    r"|outlines|datasets|modelscope|py-spy|av==|decord"
)
_WANTING_CUDA = ("xgrammar", "compressed-tensors")  # Their requirements would bring another torch.
_ONLY_IMPORTED = ("triton", "torchvision==0.28.0")

_NO_KERNELS = '''"""Stands in for SGLang's compiled kernels. A CPU only imports them, but for one."""

import numpy as np
import torch


@torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", mutates_args=())
def noise(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Seeded sampling needs only random words that depend on the seed and the position."""
    rows = [np.random.default_rng(key) for key in zip(seeds.tolist(), positions.tolist())]
    words = [row.integers(2**32, size=len(columns), dtype=np.uint32) for row in rows]
    return torch.from_numpy(np.stack(words))


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*_, **__):
        raise NotImplementedError(f"this environment has no sgl_kernel.{name}")

    return missing
'''


def install(python, version, torch, scratch):
    def pip(*arguments):
        subprocess.run([python, "-m", "pip", *map(str, arguments)], check=True)

    pip("install", *torch)
    pip("download", "--no-deps", "--dest", scratch, f"sglang=={version}")
    [wheel] = scratch.glob("sglang-*.whl")
    with zipfile.ZipFile(wheel) as files:
        metadata = files.read(f"sglang-{version}.dist-info/METADATA").decode()
    required = re.findall(r"^Requires-Dist: (.*)", metadata, re.MULTILINE)
    wanted = [each for each in required if "extra ==" not in each and not _UNWANTED.match(each)]
    bare = [each for each in wanted if each.startswith(_WANTING_CUDA)]
    others = [each for each in wanted if each not in bare]
    others += ["dill", "loguru", "pytest", "pytest-timeout"]
    pip("install", *others, "--editable", f"{_ROOT}[sampler]")
    pip("install", "--no-deps", wheel, *bare, *_ONLY_IMPORTED)


def do_without_kernels(python):
    script = "import sysconfig; print(sysconfig.get_path('platlib'))"
    packages = Path(subprocess.check_output([python, "-c", script], text=True).strip())
    (packages / "sgl_kernel").mkdir(exist_ok=True)
    (packages / "sgl_kernel/__init__.py").write_text(_NO_KERNELS)
    # PyPI's torchvision is built for CUDA. Beside a CPU's torch, it fails here for want of its operators.
    (packages / "torchvision/_meta_registrations.py").write_text("")


def main(folder, version, *torch):
    venv.create(folder, with_pip=True)
    python = str(Path(folder, "bin", "python").absolute())
    with tempfile.TemporaryDirectory() as scratch:
        install(python, version, torch or ["torch==2.13.0"], Path(scratch))
    do_without_kernels(python)


if __name__ == "__main__":
    main(*sys.argv[1:])
