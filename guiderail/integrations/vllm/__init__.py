"""guiderail as vLLM's structured-output back end. No module imports vLLM until it is called."""

from __future__ import annotations

from typing import Any

__all__ = ["Jumps"]


class Jumps:
    """Name this as vLLM's `custom_class` proposer, and forced text becomes each guided request's draft.

    A proposer runs in a worker, which has no cursors. So it proposes nothing, and the scheduler fills that
    in.
    """

    def __init__(self, vllm_config: object) -> None:
        pass

    def load_model(self, target: object) -> None:
        pass

    def propose(self, sampled_token_ids: list[list[int]], *_: Any, **__: Any) -> list[list[int]]:
        return [[] for _ in sampled_token_ids]
