"""The resident memory of some processes together with all their children. Linux only.

A page counts once it is resident, whether it was allocated or is mapped from a file. So mapped weights count
as far as they have been read, as loaded ones do. A library that two processes share counts twice.
"""

import re
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_POLL_SECONDS = 0.5


class Usage(NamedTuple):
    """Sizes are in MiB. `mapped` is the part of `now` that is pages of files, which can be read again."""

    now: int
    mapped: int
    peak: int
    stage_peak: int  # since `begin_stage`
    processes: int


class Footprint:
    """A context manager. The peak is the largest sum of the own peaks of processes that were alive together.

    The system keeps each process's own peak, so a thread has to look only often enough to meet every worker.
    """

    def __init__(self, *pids):
        self._roots = [*map(psutil.Process, pids)]
        self._peak = self._stage_peak = 0
        self._lock, self._closed = threading.Lock(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()

    def read(self):
        with self._lock:
            sizes, folders = Counter(), [*self._folders()]
            for folder in folders:
                with suppress(OSError):  # the process has just ended
                    found = re.findall(r"(\w+):\s+(\d+) kB", (folder / "status").read_text())
                    sizes.update({name: int(size) for name, size in found})
            self._stage_peak = max(self._stage_peak, sizes["VmHWM"])
            self._peak = max(self._peak, self._stage_peak)
            kibibytes = sizes["VmRSS"], sizes["RssFile"], self._peak, self._stage_peak
            return Usage(*(each >> 10 for each in kibibytes), len(folders))

    def begin_stage(self):
        self.read()
        with self._lock:
            for folder in self._folders():
                with suppress(FileNotFoundError, ProcessLookupError):
                    (folder / "clear_refs").write_text("5")  # this resets the process's own peak
            self._stage_peak = 0

    def _folders(self):
        for root in self._roots:
            with suppress(psutil.NoSuchProcess):
                yield from (Path(f"/proc/{each.pid}") for each in (root, *root.children(recursive=True)))

    def _watch(self):
        while not self._closed.wait(_POLL_SECONDS):
            self.read()
