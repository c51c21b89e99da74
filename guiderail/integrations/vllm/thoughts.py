"""A thought before the answer, under one of vLLM's reasoning parsers.

vLLM masks nothing until its parser says that the thought has ended. That leaves three things to us:

- The model could stop inside the thought, and vLLM would call that reply a success.
- With `finish_in_budget`, the thought must end in time. Not every parser says what ends one, so we try some
  markers on the parser itself.
- A few parsers never say that a thought has ended before an answer, so vLLM would mask nothing at all. There
  the thought becomes a part of the constraint.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from guiderail.index.mask import MaskWords
from guiderail.integrations.budget import closing_due
from guiderail.integrations.matcher import Matcher, allow_only, bar
from guiderail.replies.thought import Frame, Thought

# These are tried after the parser's own marker. The second is Hunyuan's.
_USUAL_MARKERS = ("</think>", "\n</think>\n<answer>\n")

_GRANITE = Frame(
    Thought(
        open="Here is my thought process:",
        is_optional=True,
        close="Here is my response:",
        avoids=("Here's my response:",),
    )
)
_MUSE_HEADER, _HEADER_TOKENS = "<|start|>assistant", 16
_MUSE = Frame(
    Thought(
        open=" to=self<|message|>",
        is_optional=True,
        close="<|eom|>" + _MUSE_HEADER,
        avoids=("<|message|>",),
    ),
    openings=(" to=user<|message|>",),
)
_HUNYUAN = Frame(Thought(open="<think>\n", is_optional=True, close=_USUAL_MARKERS[1]))
# What comes before an answer, for each parser that in some release never says when a thought has ended.
_FRAMES = {
    "granite": _GRANITE,
    "hunyuan_a13b": _HUNYUAN,
    "muse": _MUSE,
    "muse_glimmer": _MUSE,
    "musespark": _MUSE,
}


class Reasoning:
    """What an engine's reasoning parser means for its requests."""

    def __init__(self, manager: Any, vllm_config: Any) -> None:
        settings = vllm_config.structured_outputs_config
        self.name: str = settings.reasoning_parser
        self._parser_class = None if settings.enable_in_reasoning else manager.reasoner_cls
        self._tokenizer, self._config = manager.tokenizer, vllm_config.reasoning_config
        self._marker_for = lru_cache(64)(self._find_marker)

    def is_thinking(self, request: Any) -> bool:
        """Return whether vLLM would wait for a thought to end before it masks this request."""
        state = request.structured_output_request
        if self._parser_class is None:
            return False
        if state.reasoning_ended is None:
            parser = self._parser(state.reasoning_parser_kwargs)
            state.reasoning_ended = bool(parser.is_reasoning_end(list(request.prompt_token_ids or ())))
        return not state.reasoning_ended

    def marker(self, request: Any) -> tuple[int, ...]:
        """Return the tokens that end this request's thought, or none if no marker is known to."""
        arguments = request.structured_output_request.reasoning_parser_kwargs
        return self._marker_for(json.dumps(arguments, sort_keys=True, default=str))

    def frame(self, request: Any) -> Frame | None:
        """Return what must go before the constraint, if the parser would never let the constraint start."""
        frame = _FRAMES.get(self.name)
        if frame is None or self.marker(request):
            return None
        prompt_end = self._tokenizer.decode(list(request.prompt_token_ids or ())[-_HEADER_TOKENS:])
        # A raw prompt, or a message that is continued, has no turn's header for Muse's format to follow.
        return Frame() if frame is _MUSE and not prompt_end.rstrip().endswith(_MUSE_HEADER) else frame

    def _parser(self, arguments: dict[str, Any] | None) -> Any:
        assert self._parser_class is not None
        return self._parser_class(tokenizer=self._tokenizer, **(arguments or {}))

    def _encode(self, text: str | None) -> list[int]:
        return list(self._tokenizer.encode(text or "", add_special_tokens=False))

    def _find_marker(self, arguments: str) -> tuple[int, ...]:
        """Write a short thought and then each candidate, until the parser says that the thought has ended."""
        parser = self._parser(json.loads(arguments))
        thought = self._encode(parser.reasoning_start_str) + self._encode("Let me see.")
        if parser.is_reasoning_end_streaming(thought, thought[-1:]):
            return ()  # It would say so after any candidate.
        configured = (self._config and self._config.reasoning_end_token_ids) or []
        for marker in [configured, *map(self._encode, (parser.reasoning_end_str, *_USUAL_MARKERS))]:
            for length in range(1, len(marker) + 1):
                if parser.is_reasoning_end_streaming(thought + marker[:length], marker[length - 1 : length]):
                    return tuple(marker[:length])
        return ()


class OpenThought:
    """One request's thought. The manager calls `observe` before each step's masks, and `edit` after them.

    Attributes:
        answer_rows: The rows of this step's bitmask that the matcher filled, as they are past the thought.
    """

    def __init__(
        self, request: Any, matcher: Matcher, *, most: int, needed: int, marker: Sequence[int], drafts: int
    ) -> None:
        """Watch a thought, and end it in time if there is a `marker`.

        Args:
            most: The most tokens that vLLM will write.
            needed: The tokens of the shortest match.
            drafts: The most tokens that vLLM speculates on.
        """
        self.answer_rows: set[int] = set()
        self._request, self._matcher = request, matcher
        self._room, self._needed = most - 1, needed  # One token is for the stop.
        self._marker, self._drafts = marker, drafts
        self._closing: Sequence[int] = ()

    def observe(self) -> bool:
        """Give the matcher what the thought leaves of the budget. Return whether the thought goes on."""
        request, written = self._request, self._request.num_output_tokens
        self.answer_rows.clear()
        if request.structured_output_request.reasoning_ended:
            self._matcher.grant(self._room - (written - len(self._matcher.taken)))
            return False
        if self._marker:
            # vLLM's own `thinking_token_budget` overshoots under speculation.
            spare = self._room - written - self._needed
            self._closing = closing_due(self._marker, request.output_token_ids, spare, self._drafts)
            # If the match starts within this step's draft, it starts no later than this.
            latest_start = written + (len(self._closing) if self._closing else self._drafts)
            self._matcher.grant(self._room - latest_start)
        return True

    def edit(self, bitmask: MaskWords, rows: range) -> None:
        """Edit the request's masks for this step: there is one row, and one more for each draft token."""
        barred = self._late_calls()
        for position, row in enumerate(rows):
            if position < len(self._closing):
                allow_only(bitmask[row], [self._closing[position]])
            elif row not in self.answer_rows:
                self._matcher.bar_stops(bitmask[row])
                bar(bitmask[row], barred)

    def fit(self, draft: list[int]) -> list[int]:
        """Cut a draft where it leaves the marker that is due."""
        pairs = enumerate(zip(draft, self._closing, strict=False))
        return draft[: next((position for position, (drafted, due) in pairs if drafted != due), None)]

    def _late_calls(self) -> list[int]:
        """Return the tokens that would end the thought by starting a tool call that no longer fits."""
        if not self._marker:
            return []
        parser = self._request.structured_output_request.reasoner
        starts = getattr(parser, "implicit_reasoning_end_token_ids", ())
        return [token for token in starts if not self._matcher.count_allowed([token])]
