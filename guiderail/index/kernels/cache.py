"""Keeps the compiled kernels on disk.

numba's own cache will not do: it misses edits to a kernel's callees in other files, and it ignores a
folder that it cannot write, even one that holds the compiled code. So the cache's folder here is named by a
hash of all the kernels' sources and of the target, and a finished folder is used wherever it lies. That takes
parts of numba that are not public. Where they fail, this raises `Unusable`.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba

from guiderail.automata import opcodes
from guiderail.folders import cache_folder
from guiderail.vocabulary import trie

VARIABLE = "GUIDERAIL_KERNEL_CACHE"
_FINISHED = "finished"


class Unusable(Exception):
    """There can be no cache, for the reason given."""


def find_folder() -> Path:
    """Return the first finished folder, or else the first writable one."""
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(opcodes.__file__), Path(trie.__file__)]
    with _numba_internals():
        from numba.core.registry import cpu_target

        target = (
            sys.implementation.cache_tag,
            numba.__version__,
            numba.config.BOUNDSCHECK,
            llvmlite.binding.get_process_triple(),
            cpu_target.target_context.codegen().magic_tuple(),
        )
    name = hashlib.sha256(b"".join([repr(target).encode(), *map(Path.read_bytes, sources)])).hexdigest()[:16]
    roots = [os.environ.get(VARIABLE)]
    with contextlib.suppress(RuntimeError):  # the user has no home
        roots.append(str(cache_folder() / "kernels"))
    for folder in [Path(root, name) for root in roots if root and not root.startswith("~")]:
        if os.path.exists(folder / _FINISHED) or _is_writable(folder):
            return folder
    raise Unusable(f"no cache folder is writable (set {VARIABLE} to one)")


def load(folder: Path, entries: Mapping[Any, Any]) -> bool:
    """Give each dispatcher the code for its signature, and say whether the folder had it all."""
    try:
        if (folder / _FINISHED).read_text() != _digest(folder):
            return False
    except (OSError, ValueError):
        return False
    with _numba_internals():
        loaded = {
            dispatcher: _cache(dispatcher, folder).load_overload(signature.args, dispatcher.targetctx)
            for dispatcher, signature in entries.items()
        }
        if None in loaded.values():
            return False
        for dispatcher, compiled in loaded.items():
            dispatcher.add_overload(compiled)
            dispatcher.disable_compile()
    return True


def clear(folder: Path) -> None:
    for stale in [folder / _FINISHED, *folder.glob("*.nb?")]:
        stale.unlink(missing_ok=True)


def require_writable(folder: Path) -> None:
    if not _is_writable(folder):
        raise Unusable(f"{folder} is damaged and cannot be written (set {VARIABLE} to another folder)")


def save(folder: Path, entries: Mapping[Any, Any]) -> None:
    # A full disk costs the next process time, and no more.
    with _numba_internals(), contextlib.suppress(OSError):
        for dispatcher in entries:
            for signature, compiled in dispatcher.overloads.items():
                _cache(dispatcher, folder).save_overload(signature, compiled)
        (folder / _FINISHED).write_text(_digest(folder))


@contextlib.contextmanager
def _numba_internals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Unusable(f"the cache does not work with numba {numba.__version__} ({error!r})") from error


def _digest(folder: Path) -> str:
    """Hash the compiled code, so that a damaged file is rebuilt and never run."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.nb?")))).hexdigest()


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _cache(dispatcher: Any, folder: Path) -> Any:
    """Return numba's cache of one function, moved to `folder`."""
    from numba.core import caching

    class Locator(caching._CacheLocator):  # type: ignore[misc]
        def get_cache_path(self) -> str:
            return str(folder)

        def get_source_stamp(self) -> str:
            return folder.name

        def get_disambiguator(self) -> str:
            return "0"

        @classmethod
        def from_function(cls, py_func: object, py_file: str) -> Locator:
            return cls()

    class Implementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = (Locator,)

    class Cache(caching.FunctionCache):  # type: ignore[misc]
        _impl_class = Implementation

    return Cache(dispatcher.py_func)
