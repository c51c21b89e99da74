"""The examples in the README and in docs/ run, page by page, against a sampler.

A `python` block runs in its page's namespace. In a `console` block, each `$ command` runs in bash and must
exit with 0, or with N if it ends in `# exit N`; the other lines show output. Other blocks do not run. On the
line before a block, `<!-- not run: reason -->` skips it, and `<!-- file: NAME -->` saves it as a file.

The slow tests run every page on a real model. The default ones use the tiny model, and so leave out the
pages in `REAL_MODEL_PAGES`, whose examples judge a model's answers or load real weights themselves.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import types
from pathlib import Path

import pytest

from harness.services import clean_environment
from tests.programs import lacking

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(?:<!-- (?P<note>[^\n]*?) -->\n+)?```(?P<kind>\w*)\n(?P<code>.*?)^```$", re.M | re.S)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.M)
OPTIONAL_PROGRAMS = ("curl", "grpcurl", "node")
REAL_MODEL_PAGES = {"README.md", "generation.md", "python.md"}


def blocks(page):
    text = page.read_text()
    for found in BLOCK.finditer(text):
        note = found["note"] or ""
        if note.startswith("file: ") or (
            found["kind"] in ("python", "console") and not note.startswith("not run")
        ):
            yield text.count("\n", 0, found.start("code")), found["kind"], note, found["code"]


PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if any(blocks(page))]
RUNS = [
    *(pytest.param(page, "tiny_sampler") for page in PAGES if page.name not in REAL_MODEL_PAGES),
    *(pytest.param(page, "chat_sampler", marks=pytest.mark.slow) for page in PAGES),
]


def run_command(command, address):
    environment = clean_environment(PATH=sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"])
    environment["GUIDERAIL_DATA_DIR"] = os.path.abspath("data")
    if "--model" not in command:
        environment["GUIDERAIL_ADDRESS"] = address
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], env=environment, capture_output=True, text=True
    )
    expected = re.search(r"# exit (\d+)$", command)
    assert done.returncode == int(expected[1] if expected else 0), f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.mark.parametrize(("page", "fixture"), RUNS, ids=lambda value: getattr(value, "name", value))
def test_the_examples_run(page, fixture, request, tmp_path, monkeypatch):
    sampler, missing = request.getfixturevalue(fixture), set()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")  # Pydantic looks up a class's module
    monkeypatch.setitem(sys.modules, module.__name__, module)
    ports = {"50051": sampler.ports["port"], "8000": sampler.ports["http_port"]}
    for line, kind, note, code in blocks(page):
        code = re.sub(r"(?:127\.0\.0\.1|localhost):(50051|8000)", lambda m: f"127.0.0.1:{ports[m[1]]}", code)
        code = re.sub(r"\b((?:Async)?Client)\(\)", rf"\1({sampler.address!r})", code)
        if note.startswith("file: "):
            Path(note.removeprefix("file: ")).write_text(code)
        elif kind == "python":
            exec(compile("\n" * line + code, page, "exec"), vars(module))
        else:
            commands = COMMAND.findall(code)
            assert commands, f"the console block at line {line} has no `$ command`"
            for command in commands:
                program = shlex.split(command)[0]
                if program in OPTIONAL_PROGRAMS and not shutil.which(program):
                    missing.add(program)
                else:
                    run_command(command, sampler.address)
    if missing:
        lacking(f"{' and '.join(sorted(missing))}; the page's other examples passed")


@pytest.mark.slow
def test_the_readmes_commands_print_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [code] = [code for _, kind, _, code in blocks(ROOT / "README.md") if kind == "console"]
    [command] = COMMAND.findall(code)
    assert f"$ {command}\n{run_command(command, address='')}" == code
