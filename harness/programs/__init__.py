"""Real grammars of programming languages, each with a program written for it.

The grammars are SynCode's and Lark's. They are fetched with their packages, into build/grammars.
"""

import re
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
FOLDER = HERE.parents[1] / "build" / "grammars"
LANGUAGES = ["sql", "java", "go", "python", "verilog"]

# llguidance reads a lazy repeat as a greedy one, and has no lookarounds, priorities or declared terminals.
_PORTABLE = {
    '/".*?"/': r'/"[^"\n]*"/',
    r"[\s\S]*?\*\/": r"([^*]|\*+[^*\/])*\*+\/",
    r"(\*(?!\/)|[^*])*\*\/": r"([^*]|\*+[^*\/])*\*+\/",
    """"(?!"").*?"|'(?!'').*?\'""": """"[^"]*"|'[^']*\'""",
    r'"""(?<!\\).*?"""': '"""("?"?[^"])*"""',
    r"'''(?<!\\).*?'''": "'''('?'?[^'])*'''",
    "/ | LONG_STRING": "/",  # as a part of a line's end, it takes the f of `for` for a string's prefix
    "%declare _INDENT _DEDENT": '_INDENT: "\\x01"\n_DEDENT: "\\x02"',
}


def _read(package, version, path):
    archive = FOLDER / f"{package}-{version}.tar.gz"
    if not archive.exists():
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--no-binary={package}"]
        subprocess.run([*command, "--dest", FOLDER, f"{package}=={version}"], check=True)
    with tarfile.open(archive) as files:
        return files.extractfile(f"{package}-{version}/{path}").read().decode()


@cache
def grammar(language):
    """Return a grammar as it is published."""
    if language == "verilog":
        return _read("lark", "1.3.1", "examples/grammars/verilog.lark")
    return _read("syncode", "0.4.16", f"syncode/parsers/grammars/{language}.lark")


def portable_grammar(language):
    """Return a grammar with the few changes that make llguidance read it as guiderail does."""
    text = re.sub(r"(?m)^([?!]?\w+)\.-?\d+\s*:", r"\1:", grammar(language))
    for published, portable in _PORTABLE.items():
        text = text.replace(published, portable)
    return text


def program(language):
    return (HERE / f"{language}.txt").read_text("utf-8")
