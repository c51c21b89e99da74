"""The environment that holds the peers, apart from the project's own.

It sees the project's packages too, so torch is not installed twice. Peers come without their dependencies,
as xgrammar's would replace a CPU torch with a CUDA one.
"""

import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

FOLDER = (Path(__file__).parent.parent / "build" / "peers").resolve()
PEERS = [
    "llguidance==1.9.1",
    "xgrammar==0.2.9",
    "apache-tvm-ffi==0.1.16",
    "glrmask==0.5.0",
    "outlines-core==0.2.14",
]
TOOLS = ["matplotlib", "regex"]


def make_environment(folder, packages, bare=(), unwanted=()):
    """Return the Python of an environment that has `packages`, and `bare` without their dependencies.

    `unwanted` are dependencies to take out again.
    """
    python, done, recipe = folder / "bin" / "python", folder / "installed", " ".join([*bare, *packages])
    if not done.exists() or done.read_text() != recipe:
        print(f"installing {recipe} into {folder}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        own = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        lines = [f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages()]
        (own / "project.pth").write_text("".join(lines))
        for verb, names in ("install", packages), ("install --no-deps", bare), ("uninstall --yes", unwanted):
            if names:
                subprocess.run([python, "-m", "pip", "--quiet", *verb.split(), *names], check=True)
        done.write_text(recipe)
    return python


def enter_environment():
    """Run this same command again in the peers' environment, making it first if need be."""
    if Path(sys.prefix).resolve() != FOLDER:
        python = make_environment(FOLDER, TOOLS, bare=PEERS)
        os.execv(python, [python, *sys.orig_argv[1:]])
