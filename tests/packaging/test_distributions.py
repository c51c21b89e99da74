"""The sdist, the wheel, and what a base install can do."""

import ast
import shutil
import subprocess
import sys
import tarfile
import tomllib
import venv
import zipfile
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.services import clean_environment

ROOT = Path(__file__).parents[2]
PACKAGES = ("guiderail", "indexer_service", "sampler_service")
ADAPTERS = ("transformers.py",)  # loaded only by users of transformers
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = SETTINGS["project"]
BASE, EXTRA, BUILD = (
    {canonicalize_name(Requirement(line).name) for line in lines}
    for lines in (
        PROJECT["dependencies"],
        PROJECT["optional-dependencies"]["sampler"],
        SETTINGS["build-system"]["requires"],
    )
)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # The wheel takes the checkout's extension, so this needs none of the tools that compile it.
    options = ["--sdist", "--wheel", "--no-isolation", "--skip-dependency-check", "--outdir", folder]
    subprocess.run([sys.executable, "-m", "build", *options, ROOT], check=True)
    return folder


@pytest.fixture(scope="module")
def unpacked(dist):
    (wheel,) = dist.glob("*-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(dist / "site")
    return dist / "site"


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def files_under(folder, pattern):
    paths = (path for package in PACKAGES for path in (folder / package).rglob(pattern))
    return {path.relative_to(folder) for path in paths if path.is_file() and "__pycache__" not in path.parts}


def without_the_extra(unpacked, code):
    """Run code from the wheel's files, outside the checkout, with no extra and none of the build's tools."""
    hidden = sorted(name.replace("-", "_") for name in EXTRA | BUILD)
    prelude = f"import sys; sys.path[0] = {str(unpacked)!r}; sys.modules.update(dict.fromkeys({hidden}))\n"
    command = [sys.executable, "-c", prelude + code]
    return subprocess.run(
        command, cwd=unpacked.parent, env=clean_environment(), capture_output=True, text=True
    )


def test_the_wheel_has_the_packages_the_protos_and_the_licence_and_no_more(unpacked):
    (metadata,) = unpacked.glob("*.dist-info")
    assert {path.name for path in unpacked.iterdir()} == {*PACKAGES, metadata.name}
    protos = files_under(ROOT / "protos", "*.proto")
    assert protos and files_under(unpacked, "*") == files_under(ROOT, "*") | protos
    assert files_under(unpacked, "py.typed") == {Path(package, "py.typed") for package in PACKAGES}
    assert "Apache License" in (metadata / "licenses" / "LICENSE").read_text()


def test_the_sdist_can_run_the_tests_and_has_nothing_built(dist):
    (sdist,) = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        paths = [Path(name) for name in archive.getnames()]
    assert {"LICENSE", "Makefile", "deploy", "protos", "tests"} <= {path.parts[1] for path in paths}
    assert not {".venv", "build", "node_modules", "__pycache__"} & {
        part for path in paths for part in path.parts
    }
    assert ".so" not in {path.suffix for path in paths}


def test_every_import_is_a_declared_dependency():
    providers, undeclared = packages_distributions(), set()
    for path in files_under(ROOT, "*.py"):
        declared = BASE | EXTRA if path.parts[0] == "sampler_service" or path.name in ADAPTERS else BASE
        provided = BUILD if "building" in path.parts else set()
        if "sglang" in path.with_suffix("").parts:  # Only SGLang loads these, and it brings torch.
            provided = {"sglang", "torch"}
        for top in set(imported_packages(ROOT / path)) - provided:
            is_foreign = top not in PACKAGES and top not in sys.stdlib_module_names
            if is_foreign and not declared & set(map(canonicalize_name, providers.get(top, []))):
                undeclared.add((str(path), top))
    assert not undeclared
    assert not BASE & {"torch", "transformers", "accelerate"} and not BUILD & (BASE | EXTRA)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("tests", {"benchmarks"}), ("benchmarks", {"tests"}), ("harness", {"tests", "benchmarks"})],
)
def test_tests_and_benchmarks_share_only_the_harness(folder, forbidden):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths and [path for path in paths if forbidden & set(imported_packages(path))] == []


def test_a_base_install_compiles_and_loads_the_indexer(unpacked):
    code = """
import guiderail, indexer_service.servicer
vocabulary = guiderail.Vocabulary.from_tokens([b"A", b"42", None], eos_ids=[2])
print(guiderail.compile(guiderail.Regex("[0-9]+"), vocabulary).cursor().allowed_ids(), guiderail.__file__)
"""
    done = without_the_extra(unpacked, code)
    assert done.stdout == f"[1] {unpacked / 'guiderail' / '__init__.py'}\n", done.stderr


@pytest.mark.parametrize(
    "code",
    [
        "from guiderail.cli import main; sys.exit(main(['generate', '--regex', 'a', 'prompt']))",
        "from guiderail.cli import main; sys.exit(main(['serve']))",
        "from sampler_service.main import main; sys.exit(main(['--indexer=127.0.0.1:1', '--port=0']))",
        "import guiderail.logits_processor",
    ],
)
def test_a_missing_extra_is_named(unpacked, code):
    done = without_the_extra(unpacked, code)
    assert done.returncode != 0 and "`sampler` extra" in done.stderr, done.stderr


COMPILE = "import guiderail.index.index; print('loaded')"


@pytest.mark.parametrize(
    "source",
    ["index/kernels/walk.py", "index/kernels/building/wrappers.h", "index/tables.py", "automata/opcodes.py"],
)
def test_an_extension_that_is_older_than_its_sources_is_refused(unpacked, tmp_path, source):
    copy = shutil.copytree(unpacked, tmp_path / "site")
    with open(copy / "guiderail" / source, "a") as file:
        file.write("\n")
    done = without_the_extra(copy, COMPILE)
    assert "kernels have changed" in done.stderr and "make kernels" in done.stderr and not done.stdout


def test_a_missing_extension_is_named(unpacked, tmp_path):
    copy = shutil.copytree(unpacked, tmp_path / "site", ignore=shutil.ignore_patterns("*.so"))
    done = without_the_extra(copy, COMPILE)
    assert "have not been built" in done.stderr and "make kernels" in done.stderr and not done.stdout


@pytest.mark.slow
def test_an_install_from_a_git_url_needs_no_compiler(tmp_path):
    """It installs the last commit, and not the working tree."""
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"
    (programs / "git").symlink_to(shutil.which("git"))
    run = partial(subprocess.run, cwd=tmp_path, text=True, check=True, stdout=subprocess.PIPE)
    environment = clean_environment(PATH=str(programs), PYTHONPATH="")
    run(["pip", "install", f"git+{ROOT.as_uri()}"], env=environment)
    code = """
import guiderail, importlib.util
vocabulary = guiderail.Vocabulary.from_tokens([b"A", b"42", None], eos_ids=[2])
print(guiderail.compile(guiderail.JsonSchema({"type": "integer"}), vocabulary).cursor().allowed_ids())
print(importlib.util.find_spec("numba"))
"""
    assert run(["python", "-c", code], env=environment).stdout == "[1]\nNone\n"
