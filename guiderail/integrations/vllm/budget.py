"""What one of vLLM's requests has left for its constraint, which starts after any reasoning."""

from __future__ import annotations

from typing import Any

from guiderail.errors import BudgetError

AMPLE = 2**30  # as a budget


class Budget:
    def __init__(self, request: Any, vllm_config: Any, needed: int) -> None:
        """Raises `BudgetError` unless `needed` tokens fit, and the stop token, which vLLM counts."""
        most = min(request.max_tokens, vllm_config.model_config.max_model_len - request.num_prompt_tokens)
        if most <= needed:
            what = "max_tokens" if most == request.max_tokens else "the room that the prompt leaves"
            message = f"{what} = {most} is too few to be sure of a whole match: {needed + 1} would do"
            raise BudgetError(message, needed=needed + 1)
        self._request, self._total, self._needed = request, most - 1, needed
        self._drafts: int = vllm_config.num_speculative_tokens
        self._waits = not vllm_config.structured_outputs_config.enable_in_reasoning
        reasoning = vllm_config.reasoning_config
        self._close: list[int] = (reasoning and reasoning.reasoning_end_token_ids) or []
        self._start, self._written = 0, -1

    @property
    def is_reasoning(self) -> bool:
        return self._waits and self._request.structured_output_request.reasoning_ended is False

    def observe(self, depth: int) -> None:
        """The first call after new output comes before any draft is taken, so `depth` dates the start."""
        written = self._request.num_output_tokens
        if self.is_reasoning:
            # If the constraint starts within this step's draft, it is after the closing, or else no later.
            self._start = written + (len(self.closing()) or self._drafts)
        elif written != self._written:
            self._start, self._written = written - depth, written

    def room(self, depth: int) -> int:
        """After so many of the constraint's tokens."""
        return max(self._total - self._start - depth, 0)

    def closing(self) -> list[int]:
        """Return the rest of the reasoning's end marker, if one more free step could leave too little.

        vLLM's own `thinking_token_budget` overshoots under speculation.
        """
        close, left = self._close, self._total - self._request.num_output_tokens
        if not (close and self.is_reasoning) or left - self._drafts - 1 - len(close) >= self._needed:
            return []
        last = self._request.output_token_ids[-len(close) :]
        return next(
            close[done:] for done in reversed(range(len(close))) if not done or last[-done:] == close[:done]
        )
