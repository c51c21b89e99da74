"""The mask for a cursor's next step, budget included, without ever blocking the step loop.

Far from the budget's end that is the state's ordinary mask, from the mask source. Near it, the mask also
depends on the tokens that remain, so it is computed here, in a worker thread, and cached beside the other.
"""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.index.cursor import Cursor
from guiderail.index.mask import Mask
from sampler_service.masks import OpenIndex, SharedMask

_THREADS = 2  # so that one slow constraint does not delay all others


class StepMask(NamedTuple):
    words: NDArray[np.int32]
    is_narrowed: bool  # by the budget


class StepMasks:
    """Thread-safe."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "budget-masks")

    def request(self, opened: OpenIndex, cursor: Cursor, key: bytes) -> Future[StepMask]:
        """`key` is the cursor's `mask_key`. The future is done at once if the mask is at hand."""
        future: Future[StepMask] = Future()
        cursor, remaining = cursor.copy(), cursor.remaining

        def settle(mask: SharedMask, ordinary: SharedMask) -> None:
            future.set_result(StepMask(mask.words, mask.digest != ordinary.digest))

        def narrow(ordinary: SharedMask) -> None:
            try:
                words = np.empty_like(ordinary.words)
                cursor.fill_mask(words)
                if cursor.remembers:
                    is_near_end = remaining is not None and remaining <= ordinary.horizon
                    future.set_result(StepMask(words, is_near_end and cursor.budget_narrows))
                else:
                    settle(opened.keep(key, Mask(words, ordinary.horizon), remaining), ordinary)
            except Exception as error:
                future.set_exception(error)

        def choose(fetched: Future[SharedMask]) -> None:
            try:
                ordinary = fetched.result()
                if cursor.remembers:
                    self._threads.submit(narrow, ordinary)
                elif remaining is None or remaining > ordinary.horizon:
                    settle(ordinary, ordinary)
                elif (known := opened.within_budget(key, remaining)) is not None:
                    settle(known, ordinary)
                else:
                    self._threads.submit(narrow, ordinary)
            except Exception as error:
                future.set_exception(error)

        opened.mask(key).add_done_callback(choose)
        return future

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
