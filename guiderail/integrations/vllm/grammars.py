"""Makes the grammar of each of vLLM's requests, with the whole request in view."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from guiderail.constraints import Constraint
from guiderail.errors import ConstraintError
from guiderail.index.index import Index
from guiderail.integrations.budget import start_cursor
from guiderail.integrations.vllm.grammar import VllmGrammar
from guiderail.integrations.vllm.requests import read_request
from guiderail.integrations.vllm.thoughts import OpenThought, Reasoning
from guiderail.replies.thought import Frame


class Indexes(Protocol):
    """Where compiled constraints come from. These calls may block."""

    def open(self, constraint: Constraint) -> Index: ...
    def framed(self, answer: Index, frame: Frame) -> Index: ...


class Grammars:
    def __init__(
        self,
        manager: Any,
        vllm_config: Any,
        indexes: Indexes,
        encode: Callable[[bytes], Sequence[int]] | None = None,
    ) -> None:
        """If `encode` is given, forced text is jumped over, in the tokens that it returns."""
        self._config, self._indexes, self._encode = vllm_config, indexes, encode
        self._reasoning = Reasoning(manager, vllm_config)

    def make(self, request: Any) -> VllmGrammar:
        """This runs on a thread of its own. vLLM reports what it raises to the request's caller."""
        if request.resumable:  # vLLM would keep one turn's grammar for the next.
            raise ConstraintError("a constraint cannot go with streaming input")
        sampling, reasoning = request.sampling_params, self._reasoning
        # The front end has read this too, unless it is one that does not load plugins.
        constraint, options = read_request(sampling)
        index, is_thinking = self._indexes.open(constraint), reasoning.is_thinking(request)
        if is_thinking and (frame := reasoning.frame(request)):
            index, is_thinking = self._indexes.framed(index, frame), False
            request.structured_output_request.reasoning_ended = True
        if options.quote_from is not None:
            index = index.quoting(options.quote_from)

        most = min(request.max_tokens, self._config.model_config.max_model_len - request.num_prompt_tokens)
        limit_name = "max_tokens" if most == request.max_tokens else "the room that the prompt leaves"
        marker: Sequence[int] = ()
        if (request.kv_transfer_params or {}).get("do_remote_decode"):  # A prefill has `max_tokens` 1.
            cursor = index.cursor()
        else:
            if is_thinking and options.finish_in_budget:
                marker = self._require_marker(request)
            cursor = start_cursor(index, options, most, limit_name, reserved=len(marker))

        stop_ids = {sampling.eos_token_id, *(sampling.stop_token_ids or ())} - {None}
        if is_thinking and not stop_ids.isdisjoint(reasoning.marker(request)):
            raise ConstraintError("the end of the thought is a stop token, so the match could never start")
        grammar = VllmGrammar(cursor, index.vocabulary, stop_ids, encode=self._encode)
        if is_thinking:
            needed, drafts = index.min_tokens if marker else 0, self._config.num_speculative_tokens
            grammar.thought = OpenThought(
                request, grammar, most=most, needed=needed, marker=marker, drafts=drafts
            )
        return grammar

    def _require_marker(self, request: Any) -> Sequence[int]:
        if marker := self._reasoning.marker(request):
            return marker
        raise ConstraintError(
            f"finish_in_budget must end a thought in time, but the reasoning parser {self._reasoning.name} "
            "does not say what ends one: give reasoning_start_str and reasoning_end_str in --reasoning-config"
        )
