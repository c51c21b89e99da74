"""Shows how far a batch is: as a bar on a terminal, and as a line now and then in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from guiderail.cli.terminal import note

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(done: int, total: int) -> Iterator[Callable[[], object]]:
    """Yield the function to call after each further row."""
    if sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(total=total, initial=done, unit="row", mininterval=0.2) as bar:
            yield bar.update
        return
    last_line = time.monotonic()

    def advance() -> None:
        nonlocal done, last_line
        done += 1
        if done < total and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            note(f"{done:,} of the {total:,} rows are done.")
            last_line = time.monotonic()

    yield advance
