import os
import shutil
import subprocess
import sys

import numba.core.caching
import pytest

from guiderail.index.index import ready_kernels
from guiderail.index.kernels import cache, jit

# After the first compile, nothing may be compiled and no process may have been started.
PROGRAM = """
import sys
def refuse(event, arguments):
    assert event not in ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.exec", "os.system"), arguments
sys.addaudithook(refuse)
import guiderail
vocabulary = guiderail.Vocabulary.from_tokens([b"a", b"ab", b"{", b"}", None], [4])
guiderail.compile(guiderail.Regex("a"), vocabulary)
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    index = guiderail.compile(guiderail.Regex("(ab){2,30}"), vocabulary)
    cursor = index.cursor(max_tokens=2)
    cursor.advance(cursor.forced_tokens()[0])
    index.successors_for(cursor.state_key)
    print(cursor.allowed_ids(), len(recorder.buffer), "torch" in sys.modules)
"""


def run_with_cache(root):
    environment = os.environ | {cache.VARIABLE: str(root)}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert done.stdout == "[1] 0 False\n", done.stderr
    return done.stderr


@pytest.fixture
def folder(tmp_path):
    """A copy of the real kernels' cache."""
    ready_kernels()
    source = cache.find_folder()
    return shutil.copytree(source, tmp_path / source.name)


def damage(folder):
    code = next(folder.glob("*.nbc"))
    code.write_bytes(code.read_bytes()[:-100])


def test_a_finished_cache_is_only_read(folder):
    def listing():
        return {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]}

    before = listing()
    assert run_with_cache(folder.parent) == ""
    assert listing() == before


@pytest.mark.slow
def test_all_the_kernels_are_rebuilt_into_a_damaged_cache(folder):
    damage(folder)
    assert "compiling its kernels" in run_with_cache(folder.parent)
    assert run_with_cache(folder.parent) == ""


def double(value: int) -> int:
    return 2 * value


@pytest.fixture
def start(monkeypatch, tmp_path, capsys):
    """A function that starts as a new process would, with one small kernel, and returns what it said."""
    ready_kernels()
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def start():
        capsys.readouterr()
        for name, value in {"_inner": [], "_entries": [], "_is_ready": False}.items():
            monkeypatch.setattr(jit, name, value)
        compiled = jit.entry(releases_gil=False)(double)
        jit.make_ready()
        jit.make_ready()
        assert compiled.signatures and compiled(21) == 42
        return capsys.readouterr().err

    return start


def test_a_damaged_cache_is_rebuilt(start):
    assert "compiling its kernels" in start()
    assert start() == ""
    damage(cache.find_folder())
    assert "compiling its kernels" in start()
    assert start() == ""


@pytest.mark.parametrize("is_cached", [False, True])
def test_kernels_are_compiled_with_no_cache_if_numba_has_changed_its_own(start, monkeypatch, is_cached):
    if is_cached:
        start()
    monkeypatch.delattr(numba.core.caching, "_CacheLocator")
    said = start()
    assert said.count("does not work with numba") == said.count("compiling its kernels") == 1


def test_kernels_are_compiled_with_no_cache_if_no_folder_can_be_made(start, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    for variable in (cache.VARIABLE, "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "file"))
    assert start().count("no cache folder is writable") == 1
