"""Makes environments in which real vLLM runs on an x86 CPU, with no GPU and no oneDNN.

    python -m harness.vllm_environment packages FOLDER VERSION [PIP ARGUMENTS FOR TORCH ...]
    python -m harness.vllm_environment kernels FOLDER VERSION
    python -m harness.vllm_environment release FOLDER VERSION

`packages` installs vLLM and guiderail in a new environment. That is enough for `harness.vllm_scripted`.

`kernels` lets that environment run a model. vLLM's wheel on PyPI has its CPU platform but not its CPU
kernels, and their stock build fetches sources from GitHub. So the few that a Llama needs are compiled here
from the sdist, for AVX2 and heads of size 64, with g++ 12 or later. Linear layers fall back to torch's. This
tests behaviour: it is slower than vLLM's own CPU build.

`release` unpacks only the Python files of another release. Put FOLDER on PYTHONPATH, and that release runs on
the first one's dependencies.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
import venv
import zipfile
from pathlib import Path
from urllib.parse import urljoin

VARIABLES = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # the model runs in the engine core, as it does on one GPU
}
ENGINE_OPTIONS = {"enforce_eager": True, "max_model_len": 2048, "kv_cache_memory_bytes": 2**30}

_ROOT = Path(__file__).parents[1]
_SOURCES = "cpu_attn cpu_isa utils spec_decode_utils sampling_kernels activation layernorm pos_encoding"
_LATER_SOURCES = "block_table input_batch topk_topp_exact topk_topp_sampler"  # not in every version
_WANTING_CUDA = ("xgrammar", "compressed-tensors")  # their requirements would bring triton, or another torch
_REGISTRATION = re.compile(r'\bops\.(?:def|impl)\((?:[^;"]|"(?:[^"\\]|\\.)*")*\);')


def pip_of(python):
    return lambda *arguments: subprocess.run([python, "-m", "pip", *map(str, arguments)], check=True)


def fetch_wheel(python, version, scratch):
    pip_of(python)("download", "--no-deps", "--dest", scratch, f"vllm=={version}")
    [wheel] = scratch.glob("vllm-*.whl")
    return wheel


def install(python, version, torch, scratch):
    pip = pip_of(python)
    pip("install", *torch)
    wheel = fetch_wheel(python, version, scratch)
    with zipfile.ZipFile(wheel) as files:
        metadata = files.read(f"vllm-{version}.dist-info/METADATA").decode()
    required = re.findall(r"^Requires-Dist: (.*)", metadata, re.MULTILINE)
    # Those from torch on are for CUDA.
    common = required[: next(at for at, each in enumerate(required) if each.startswith("torch=="))]
    bare = [each for each in common if each.startswith(_WANTING_CUDA)]
    others = [each for each in common if each not in bare]
    others += [each for each in required if each.startswith("apache-tvm-ffi")]
    pip("install", *others, "loguru", "pytest", "pytest-timeout", "--editable", f"{_ROOT}[sampler]")
    pip("install", "--no-deps", "--no-compile", wheel, *bare)


def fetch_sources(version, scratch):
    """pip would try to build the sdist, even to download it."""
    page = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/vllm/"
    with urllib.request.urlopen(page) as listing:
        found = re.search(rf'href="([^"]*vllm-{version}\.tar\.gz)#sha256=(\w+)"', listing.read().decode())
    archive, _ = urllib.request.urlretrieve(urljoin(page, found[1]), scratch / "sdist.tar.gz")
    if hashlib.sha256(Path(archive).read_bytes()).hexdigest() != found[2]:
        sys.exit("vLLM's sdist does not match its hash")
    with tarfile.open(archive) as files:
        files.extractall(scratch, [each for each in files if "/csrc/" in each.name], filter="data")
    return scratch / f"vllm-{version}" / "csrc"


def compile_kernels(python, csrc):
    cpu = csrc / "cpu"
    generator = cpu / "generate_cpu_attn_dispatch.py"
    text = re.sub(r"(?m)^HEAD_DIMS_32 = .*", "HEAD_DIMS_32 = [64]", generator.read_text())
    generator.write_text(re.sub(r"(?m)^HEAD_DIMS_16 = .*", "HEAD_DIMS_16 = []", text))
    subprocess.run([python, generator], check=True, cwd=cpu)

    sources = [cpu / f"{name}.cpp" for name in _SOURCES.split()]
    sources += filter(Path.exists, (cpu / f"{name}.cpp" for name in _LATER_SOURCES.split()))
    defined = "".join(source.read_text() for source in sources)

    def if_defined(registration):
        function = re.search(r"&(?:\w+::)?(\w+)\s*\);", registration[0])
        return registration[0] if not function or re.search(rf"\b{function[1]}\(", defined) else ""

    bindings = _REGISTRATION.sub(if_defined, (cpu / "torch_bindings.cpp").read_text())
    (cpu / "all.cpp").write_text("".join(f'#include "{source.name}"\n' for source in sources) + bindings)

    script = "import json, sysconfig; print(json.dumps(sysconfig.get_paths()))"
    paths = json.loads(subprocess.check_output([python, "-c", script]))
    torch, package = Path(paths["platlib"], "torch"), Path(paths["platlib"], "vllm")
    includes = [cpu, csrc, torch / "include", torch / "include/torch/csrc/api/include", paths["include"]]
    command = ["g++", "-std=gnu++20", "-O2", "-shared", "-fPIC", "-fopenmp", "-mavx2", "-mf16c", "-w"]
    command += ["-DVLLM_CPU_EXTENSION", "-DVLLM_NUMA_DISABLED", "-DVLLM_STANDALONE_CPU_MRV2"]
    command += [f"-I{each}" for each in includes]
    command += [
        cpu / "all.cpp",
        f"-L{torch / 'lib'}",
        "-ltorch",
        "-ltorch_cpu",
        "-lc10",
        "-o",
        cpu / "all.so",
    ]
    subprocess.run(command, check=True)
    # From 0.36, x86 wants triton-cpu, which is not on PyPI. Other CPUs have a runner that needs none.
    platform = package / "platforms/cpu.py"
    text = platform.read_text().replace("CpuArchEnum.X86 and not HAS_TRITON:", "CpuArchEnum.X86 and False:")
    platform.write_text(
        text.replace("not HAS_TRITON and cls.get_cpu_architecture() != CpuArchEnum.X86", "True")
    )
    for name in ("_C", "_C_AVX2", "_C_AVX512"):  # vLLM picks one by the CPU
        shutil.copy(cpu / "all.so", package / f"{name}.abi3.so")


def unpack_release(folder, version, scratch):
    with zipfile.ZipFile(fetch_wheel(sys.executable, version, scratch)) as files:
        files.extractall(
            folder, [name for name in files.namelist() if re.search(r"\.py$|\.dist-info/", name)]
        )


def main(step, folder, version, *torch):
    python = str(Path(folder, "bin", "python").absolute())
    with tempfile.TemporaryDirectory() as scratch:
        if step == "packages":
            venv.create(folder, with_pip=True)
            install(python, version, torch or ["torch==2.13.0"], Path(scratch))
        elif step == "kernels":
            compile_kernels(python, fetch_sources(version, Path(scratch)))
        elif step == "release":
            unpack_release(folder, version, Path(scratch))
        else:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
