"""Keeps the resident memory small while a model loads, and puts the weights in huge pages afterwards.

All of it is advice to Linux, and none changes a value. Elsewhere, or if it is refused, nothing happens.
"""

from __future__ import annotations

import ctypes
import gc
import mmap
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

_MADV_COLLAPSE = 25  # since Linux 6.1
_HUGE_PAGE = 2 << 20
_MAPPING = re.compile(r"^(\w+)-(\w+) rw-p \w+ \S+ (\d+) .*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL)


class _Mapping(NamedTuple):
    addresses: range
    has_file: bool
    is_written: bool


class FilePages:
    """The mapped files that some weights are views of. Reading a weight makes its pages count as ours."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        files = [each.addresses for each in _mappings() if each.has_file and not each.is_written]
        # Holding one weight of each file keeps it mapped, so that its addresses never come to mean another.
        self._files = {
            file: weight.detach() for weight in weights for file in files if weight.data_ptr() in file
        }

    def let_go(self, *_: object) -> None:
        """Leave the pages to the file cache, until they are read again. No weight may have been written."""
        for addresses in self._files:
            _advise(addresses.start, len(addresses), mmap.MADV_DONTNEED)


def give_back_memory() -> None:
    """Packing leaves freed copies of the weights between the packed ones, where glibc would keep them."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def use_huge_pages() -> None:
    """Join the pages of each part of the heap that is all in use, so that this takes no more memory.

    A pass reads every weight once, so with small pages it misses the TLB every 4 kB. The libraries allocate
    the packed weights themselves and do not say where, so this goes over the whole heap.
    """
    for addresses, has_file, _ in _mappings():
        start = addresses.start + -addresses.start % _HUGE_PAGE
        count = (addresses.stop - start) // _HUGE_PAGE
        if has_file or count <= 0:
            continue
        resident = np.zeros((count, _HUGE_PAGE // mmap.PAGESIZE), np.uint8)
        size, flags = ctypes.c_size_t(count * _HUGE_PAGE), ctypes.c_void_p(resident.ctypes.data)
        ctypes.CDLL(None).mincore(ctypes.c_void_p(start), size, flags)
        for number in np.flatnonzero((resident & 1).mean(axis=1) > 0.95).tolist():
            _advise(start + number * _HUGE_PAGE, _HUGE_PAGE, _MADV_COLLAPSE)


def _mappings() -> list[_Mapping]:
    """Return this process's private, writable mappings."""
    path = Path("/proc/self/smaps")
    text = path.read_text(errors="replace") if sys.platform == "linux" and path.exists() else ""
    return [
        _Mapping(range(int(start, 16), int(stop, 16)), inode != "0", written != "0")
        for start, stop, inode, written in _MAPPING.findall(text)
    ]


def _advise(start: int, size: int, advice: int) -> None:
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), advice)
