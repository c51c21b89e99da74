"""Reads the examples on a page of the manual, runs them, and compares what they print with the page.

| On the page | Meaning |
|---|---|
| A `python` block | It runs in its page's namespace. |
| An `output` block | It is what the `python` block before it prints. |
| A `console` block | Each `$ command` runs in bash, and the lines after it are what it prints. |
| `# exit N` at a command's end | The command exits with N, and not with 0. |
| `...` in what is printed | It stands for any text. |
| `<!-- not run: reason -->` before a block | The block is skipped. |
| `<!-- file: NAME -->` before a block | The block is saved as that file. |

Other blocks do not run. Where a page shows no output, an example may print anything.
"""

import doctest
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import types
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from harness.services import clean_environment
from tests.programs import lacking

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The pages that a newcomer reads first. They are smoke tests, so CI checks their answers. One recipe takes
# too long for that, and is left to the slow tests.
FIRST_PAGES = [page for page in PAGES if page.stem in ("README", "tutorial") or page.parent.name == "recipes"]
FIRST_PAGES.remove(ROOT / "docs" / "recipes" / "long-document.md")

BLOCK = re.compile(r"^(?:<!-- (?P<note>[^\n]*?) -->\n+)?```(?P<kind>\w*)\n(?P<code>.*?)^```$", re.M | re.S)
COMMAND = re.compile(r"^\$ (?P<command>(?:.*\\\n)*.*)\n(?P<shown>(?:(?!\$ ).*\n)*)", re.M)
OPTIONAL_PROGRAMS = ("curl", "grpcurl", "node")
MODEL_FREE_COMMAND = re.compile(r"guiderail (check|explain|snapshot|store)\b")
REACHES_A_MODEL = re.compile(r"(Client|OpenAI|Anthropic|local)\(|transformers|127\.0\.0\.1|localhost")


@dataclass
class Example:
    """A file to save, a Python block or one command."""

    line: int
    kind: str  # "file", "python" or "command"
    code: str
    uses_model: bool = False
    shown: str = ""
    file_name: str = ""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples_in(text):
    """Once a Python block has reached a model, the later ones count as using it, as they see its names."""
    examples, has_model, previous = [], False, None
    for block in BLOCK.finditer(text):
        kind, code, note = block["kind"], block["code"], block["note"] or ""
        line = text.count("\n", 0, block.start("code")) + 1
        if note.startswith("not run"):
            kind = "skipped"
        elif note.startswith("file: "):
            kind = "file"
            examples.append(Example(line, kind, code, file_name=note.removeprefix("file: ")))
        elif kind == "python":
            has_model = has_model or bool(REACHES_A_MODEL.search(code))
            examples.append(Example(line, kind, code, has_model))
        elif kind == "output" and previous != "skipped":
            assert previous == "python", f"the output block at line {line} follows no python block"
            examples[-1].shown = code
        elif kind == "console":
            assert code.startswith("$ "), f"the console block at line {line} must start with a `$ command`"
            for found in COMMAND.finditer(code):
                command, place = found["command"], line + code.count("\n", 0, found.start())
                uses_model = not MODEL_FREE_COMMAND.match(command)
                examples.append(Example(place, "command", command, uses_model, found["shown"]))
        previous = kind
    return examples


def is_shown(shown, printed):
    """Blanks at the ends of lines do not count, nor does the byte-order mark of a CSV file."""
    shown, printed = (
        re.sub(r"[ \t\r]+$", "", text, flags=re.M).strip("\ufeff\n") for text in (shown, printed)
    )
    flags = doctest.ELLIPSIS | doctest.DONT_ACCEPT_TRUE_FOR_1
    return doctest.OutputChecker().check_output(shown, printed, flags)


class Reader:
    """Tries a page's examples in an empty folder, with `sampler` in place of the one at the usual ports.

    With `starts_services`, `guiderail.local()` and the commands start their own services, as for a user.
    Otherwise they use `sampler` too, which saves loading the model again.
    """

    def __init__(self, sampler, folder, monkeypatch, *, starts_services=False):
        self._sampler, self._starts_services = sampler, starts_services
        self._module = types.ModuleType("example")
        monkeypatch.setitem(sys.modules, "example", self._module)  # Pydantic looks up a class's module
        (folder / "examples").symlink_to(ROOT / "examples")
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("GUIDERAIL_DATA_DIR", str(folder / "data"))

    def check(self, page, examples=None):
        """Run the page's examples, or the given ones, and fail with every output that differs."""
        differences, missing = [], set()
        for example in examples_in(page.read_text()) if examples is None else examples:
            program = example.code.split()[0] if example.kind == "command" else None
            if program in OPTIONAL_PROGRAMS and not shutil.which(program):
                missing.add(program)
                continue
            outputs = self._run(page, example)
            if example.shown.strip() and not any(is_shown(example.shown, output) for output in outputs):
                place = f"{page.name}:{example.line}"
                differences.append(f"{place} shows:\n{example.shown}but it prints:\n{outputs[-1]}")
        assert not differences, "\n".join(differences)
        if missing:
            lacking(f"{' and '.join(sorted(missing))}; the page's other examples passed")

    def _run(self, page, example):
        """Return the texts that a page may show as the example's output."""
        code = self._addressed(example.code)
        if example.kind == "file":
            Path(example.file_name).parent.mkdir(parents=True, exist_ok=True)
            Path(example.file_name).write_text(code)
            return []
        if example.kind == "command":
            return self._run_command(code)
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile("\n" * (example.line - 1) + code, page, "exec"), vars(self._module))
        return [printed.getvalue()]

    def _addressed(self, code):
        ports = {"50051": self._sampler.ports["port"], "8000": self._sampler.ports["http_port"]}
        code = re.sub(r"(?:127\.0\.0\.1|localhost):(50051|8000)", lambda m: f"127.0.0.1:{ports[m[1]]}", code)
        if not self._starts_services:
            code = re.sub(r"(?<!async with )guiderail\.local\(\)", "guiderail.Client()", code)
        return re.sub(r"\b((?:Async)?Client)\(\)", rf"\1({self._sampler.address!r})", code)

    def _run_command(self, command):
        """A page may leave out what goes to stderr, or show it before or after the rest."""
        environment = clean_environment(
            PATH=sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            GUIDERAIL_DATA_DIR=os.environ["GUIDERAIL_DATA_DIR"],
        )
        if "--model" not in command and not self._starts_services:
            environment["GUIDERAIL_ADDRESS"] = self._sampler.address
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command], env=environment, capture_output=True, text=True
        )
        status = re.search(r"# exit (\d+)$", command)
        assert done.returncode == int(status[1] if status else 0), f"{command}\n{done.stdout}{done.stderr}"
        return [done.stdout, done.stderr + done.stdout, done.stdout + done.stderr]
