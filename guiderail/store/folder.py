"""A store's folder: its format marker, its locks, and what is done about a damaged file.

LMDB trusts its file, so a damaged tree can crash the process that opens it. The pure-Python verifier
cannot crash, but it is slow. So it reads every small file, and a large one only after some process died
with the store open, which shows as an `open.*` file that nobody has locked. Writers hold the gate, which
keeps the file still for the verifier and for whoever replaces it.
"""

from __future__ import annotations

import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from guiderail.errors import StoreError
from guiderail.store.location import refuse_remote
from guiderail.store.pages import page_problems
from guiderail.store.records import FORMAT_VERSION

try:
    import fcntl
except ModuleNotFoundError:
    raise ImportError("guiderail's store needs Linux or macOS. On Windows, use WSL 2.") from None

log = logging.getLogger(__name__)

_ALWAYS_VERIFY_BYTES = 16 * 2**20


def refuse_newer(what: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{what} has format version {version}, and this guiderail reads up to version {FORMAT_VERSION}; "
            "upgrade guiderail, or use another path. It was left untouched"
        )


class Folder:
    """One process's hold on a store's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data_file = path / "store.mdb"
        self._marker = path / "store.format"
        self._pid = os.getpid()
        self._check_marker()
        refuse_remote(path)
        path.mkdir(parents=True, exist_ok=True)
        self._gate = (path / "store.gate").open("ab")
        self._presence = path / f"open.{secrets.token_hex(6)}"
        with self.gate():
            self._presence_lock = self._presence.open("wb")
            fcntl.flock(self._presence_lock, fcntl.LOCK_EX)

    @contextmanager
    def gate(self) -> Iterator[None]:
        """Keep other processes from writing to, verifying or replacing the data file."""
        fcntl.flock(self._gate, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._gate, fcntl.LOCK_UN)

    def problems(self) -> list[str]:
        """What is wrong with the data file, short of its records' contents. Hold the gate."""
        if not self._check_marker():
            return ["its format marker is missing or damaged"]
        return page_problems(self.data_file)

    def prepare(self) -> None:
        """Leave a data file that is safe to open, or none. Hold the gate."""
        marked = self._check_marker()
        dead = [path for path in self.path.glob("open.*") if _is_abandoned(path)]
        size = self.data_file.stat().st_size if self.data_file.exists() else 0
        suspect = dead or not marked or size <= _ALWAYS_VERIFY_BYTES
        if size and suspect and (problems := self.problems()):
            self.set_aside(problems[0])
        for path in dead:
            path.unlink(missing_ok=True)
        if not marked:
            self._marker.write_text(f"guiderail store {FORMAT_VERSION}\n")

    def set_aside(self, reason: str) -> None:
        """Rename the data file, over the last one set aside, so that damage cannot fill the disk."""
        kept = self.path / "store.mdb.damaged"
        log.warning(
            "the store was damaged, and is set aside to be rebuilt",
            extra={"kept": str(kept), "reason": reason},
        )
        self.replace_file(self.data_file, kept)

    def replace_file(self, source: Path, target: Path) -> None:
        """Processes that have the old data file open keep its lock table, so the next needs a new one."""
        (self.path / "store.mdb-lock").unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            source.replace(target)

    def close(self) -> None:
        if os.getpid() == self._pid:  # after a fork, the file still stands for the parent
            self._presence.unlink(missing_ok=True)
        self._presence_lock.close()
        self._gate.close()

    def _check_marker(self) -> bool:
        try:
            found = re.fullmatch(rb"guiderail store ([0-9]{1,9})\s*", self._marker.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return False
        if found:
            refuse_newer(f"the store {self.path}", int(found[1]))
        return found is not None


def _is_abandoned(presence: Path) -> bool:
    if not re.fullmatch(r"open\.[0-9a-f]{12}", presence.name):
        return False
    try:
        with presence.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
