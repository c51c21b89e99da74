"""Compiles the kernels once per machine, and loads them from disk after that.

numba's own cache will not do: it misses edits to a kernel's callees in other files, and it ignores a
folder that it cannot write, even one that holds the compiled code. So the cache's folder here is named by a
hash of all the kernels' sources and of the target, and a finished folder is used wherever it lies.
"""

from __future__ import annotations

import contextlib
import copy
import hashlib
import os
import sys
import tempfile
import threading
import time
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
from filelock import FileLock
from numba.core import caching, codegen, compiler_lock, types

from guiderail.automata import opcodes

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_VARIABLE = "GUIDERAIL_KERNEL_CACHE"
_FINISHED = "finished"

NUMBA_TYPES: dict[object, Any] = {int: types.int64, bool: types.boolean, type(None): types.void}
_inner: list[Any] = []  # callees before callers, as the modules define them
_entries: list[Any] = []
_lock = threading.Lock()
_is_ready = False


def kernel(function: Function) -> Function:
    """Mark a function that only kernels call. Its annotations are its one signature."""
    _inner.append(numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function))
    return cast(Function, _inner[-1])


def inlined(function: Function) -> Function:
    """As `kernel`, for a small function in a hot loop."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    _inner.append(numba.njit(_nrt=False, **options)(function))
    return cast(Function, _inner[-1])


def view(function: Function) -> Function:
    """Mark a function that returns part of a table. With no reference counts, it must be pasted in."""
    return cast(Function, numba.njit(_nrt=False, inline="always")(function))


def entry(*, releases_gil: bool) -> Callable[[Function], Function]:
    """Mark a kernel that Python calls. The briefest keep the GIL: getting it back can take milliseconds."""

    def decorate(function: Function) -> Function:
        _entries.append(numba.njit(_nrt=False, no_cfunc_wrapper=True, nogil=releases_gil)(function))
        return cast(Function, _entries[-1])

    return decorate


def make_ready() -> None:
    """Load or compile every kernel defined so far."""
    global _is_ready
    if _is_ready:
        return
    with _lock:
        if _is_ready:
            return
        folder = _find_folder()
        if folder is None:
            _compile_all(None)
        elif not _load_all(folder):
            _build(folder)
        _is_ready = True


def _build(folder: Path) -> None:
    if not _is_writable(folder):
        _compile_all(None)
        return
    with FileLock(folder / "lock"):  # processes that start together wait for one of them
        if _load_all(folder):
            return
        for stale in [folder / _FINISHED, *folder.glob("*.nb?")]:
            stale.unlink(missing_ok=True)
        _compile_all(folder)
        with contextlib.suppress(OSError):  # a full disk costs the next process time, and no more
            for dispatcher in _entries:
                for signature, compiled in dispatcher.overloads.items():
                    _cache(dispatcher, folder).save_overload(signature, compiled)
            (folder / _FINISHED).write_text(_digest(folder))


def _load_all(folder: Path) -> bool:
    try:
        if (folder / _FINISHED).read_text() != _digest(folder):
            return False
    except (OSError, ValueError):
        return False
    context = _entries[0].targetctx
    loaded = [_cache(each, folder).load_overload(_signature(each).args, context) for each in _entries]
    if any(compiled is None for compiled in loaded):
        return False
    for dispatcher, compiled in zip(_entries, loaded, strict=True):
        dispatcher.add_overload(compiled)
        dispatcher.disable_compile()
    return True


def _compile_all(folder: Path | None) -> None:
    if folder is None:
        fate = f"no cache folder is writable, so every process will (set {CACHE_VARIABLE} to one)"
    else:
        fate = f"once, into {folder}"
    print(
        f"guiderail: compiling its kernels, which takes about a minute: {fate}", file=sys.stderr, flush=True
    )
    started = time.monotonic()
    with _inner_kernels_left_as_ir():
        for dispatcher in _inner + _entries:
            if not dispatcher.overloads:  # an interrupted attempt may have got this far
                dispatcher.compile(_signature(dispatcher))
            dispatcher.disable_compile()
    print(f"guiderail: kernels ready after {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _inner_kernels_left_as_ir() -> Iterator[None]:
    """numba optimizes each function with all its callees and makes machine code, which only entries need."""
    library: Any = codegen.CPUCodeLibrary
    add, names = library.__init__, {dispatcher.py_func.__qualname__ for dispatcher in _inner}

    def add_unfinished(self: Any, generator: Any, name: str) -> None:
        add(self, generator, name)
        if name in names:
            self._optimize_final_module = lambda: None
            self._finalize_final_module = lambda: setattr(self, "_finalized", True)
            self._codegen = copy.copy(generator)
            self._codegen.set_env = lambda *_: None  # it would write into the machine code

    with compiler_lock.global_compiler_lock:
        library.__init__ = add_unfinished
        try:
            yield
        finally:
            library.__init__ = add


def _signature(dispatcher: Any) -> Any:
    *arguments, result = map(_numba_type, typing.get_type_hints(dispatcher.py_func).values())
    return result(*arguments)


def _numba_type(annotation: object) -> Any:
    if typing.get_origin(annotation) is tuple:
        return numba.types.Tuple([_numba_type(part) for part in typing.get_args(annotation)])
    return NUMBA_TYPES[annotation]


def _digest(folder: Path) -> str:
    """Hash the compiled code, so that a damaged file is rebuilt and never run."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.nb?")))).hexdigest()


def _find_folder() -> Path | None:
    """Return the first finished folder, or else the first writable one."""
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(opcodes.__file__)]
    target = (
        sys.implementation.cache_tag,
        numba.__version__,
        numba.config.BOUNDSCHECK,
        llvmlite.binding.get_process_triple(),
        _entries[0].targetctx.codegen().magic_tuple(),
    )
    name = hashlib.sha256(b"".join([repr(target).encode(), *map(Path.read_bytes, sources)])).hexdigest()[:16]
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    roots = [os.environ.get(CACHE_VARIABLE), os.path.join(user_cache, "guiderail", "kernels")]
    folders = [Path(root, name) for root in roots if root and not root.startswith("~")]
    for folder in folders:
        if os.path.exists(folder / _FINISHED) or _is_writable(folder):
            return folder
    return None


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _cache(dispatcher: Any, folder: Path) -> Any:
    """Return numba's cache of one function, moved to `folder`."""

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
