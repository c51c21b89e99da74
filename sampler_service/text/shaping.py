"""Puts a request's thought, tools and constraint together as one reply.

Tools and the constraint are one source for the indexer. The thought depends on how the prompt ends, and is a
frame around the automaton that comes back. An answer's own constraint must never be mistaken for the start of
a thought or a call, so that is looked into here.
"""

from __future__ import annotations

import json
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from guiderail.constraints import Constraint, JsonSchema, ShapedReply, StructuralTag
from guiderail.constraints.serialization import source_of
from guiderail.index.index import Index
from guiderail.index.mask import MaskWords, word_count
from guiderail.replies.format import ReplyFormat
from guiderail.replies.offered import calls_or_answer, may_start_with
from guiderail.replies.shape import Shape
from guiderail.replies.thought import Frame, Thought, thought_after
from guiderail.replies.tools import Offer, Tool
from sampler_service.core.request import Reasoning, Request
from sampler_service.text.chat import ChatFormat
from sampler_service.text.tokenizer import Tokenizer


class Shaped(NamedTuple):
    """`shape` is for the reader. `frame` is None if the constraint, or free text, needs none."""

    prompt: str
    shape: Shape
    frame: Frame | None


class Shaper:
    """One request's. Its methods may block, so call them off the event loop."""

    def __init__(
        self, chat: ChatFormat, tokenizer: Tokenizer, request: Request, answer: Index | None
    ) -> None:
        """`answer` is the index of the request's own constraint."""
        self._chat, self._tokenizer, self._request, self._answer = chat, tokenizer, request, answer
        # A tag, or `ToolCalls`, says itself what a call looks like. The tools are then only shown.
        self._offer = (
            Offer() if isinstance(request.constraint, StructuralTag | ShapedReply) else request.offer
        )
        self.has_calls = bool(self._offer.names)

    @property
    def shown_tools(self) -> tuple[Tool, ...]:
        constraint = self._request.constraint
        tools = self._request.offer.tools
        return tools or (
            Shape.from_json(constraint.text).offer.tools if isinstance(constraint, ShapedReply) else ()
        )

    def calls(self) -> Constraint:
        """Return the constraint for the tools, and for any answer that may take their place."""
        self._chat.derived.require_calls("the sampler's --tool-format")
        constraint = self._request.constraint
        answer = None if constraint is None or self._answer is None else (constraint, self._answer)
        return calls_or_answer(self._format, self._offer, answer)

    def answer_starts(self) -> MaskWords | None:
        """Return the answer's first tokens, if the model has a tool's result and may answer or call again.

        A model that has what it needs often wants to answer in prose. The mask would remove that, and leave a
        repeated call likelier than the answer, though the model wanted neither. So `Guide` takes prose as a
        choice of the answer. Before any result it does not, as prose may then announce a call.
        """
        messages, has_choice = self._request.messages, self.has_calls and not self._offer.is_required
        if self._answer is None or not has_choice or messages[-1].role != "tool" or self._format.text_opens:
            return None
        mask = np.empty(word_count(len(self._tokenizer.vocabulary)), np.int32)
        self._answer.start().fill_mask(mask)
        return mask

    def around(self, prompt: str) -> Shaped:
        request, format = self._request, self._format
        has_answer = request.constraint is not None and not self._offer.is_required
        has_answer |= bool(request.scored_replies)
        thought = self._thought(prompt, has_answer)
        openings = () if self._offer.names else format.text_opens[: 1 if has_answer else None]
        if request.scored_options:  # they are scored right after the prompt
            closing = thought.close + thought.gap if thought and not thought.open else ""
            return Shaped(prompt + closing + "".join(openings), Shape(answer=""), None)
        if not self._offer.names and (has_answer or not format.text_opens):
            format = replace(format, ends=())
        shape = Shape(format=format, thought=thought, offer=self._offer, answer="" if has_answer else None)
        is_guided = (
            has_answer
            or self._offer.names
            or (thought and (thought.is_apart or thought.most_tokens is not None))
        )
        return Shaped(
            prompt, shape, Frame(thought, openings) if is_guided and (thought or openings) else None
        )

    @cached_property
    def _format(self) -> ReplyFormat:
        """As much of the model's format as this reply is to follow."""
        request, format = self._request, self._chat.derived.format
        if (
            not request.messages
            or isinstance(request.constraint, ShapedReply)
            or self._has_own_thought(format)
        ):
            return ReplyFormat()
        marker = request.reasoning.marker if request.reasoning else None
        if (
            request.continue_final_message
            or not request.add_generation_prompt
            or (marker and marker.strip() != format.thought_close)
        ):
            return ReplyFormat(calls=format.calls, leads=format.leads, ends=format.ends)
        return format

    def _has_own_thought(self, format: ReplyFormat) -> bool:
        """Whether the constraint speaks of the thought's end, and so describes the whole reply."""
        constraint, close = self._request.constraint, format.thought_close
        if constraint is None or isinstance(constraint, JsonSchema) or not close or self._offer.names:
            return False
        first, *_ = self._tokenizer.encode_prompt(close, add_special_tokens=False)
        spelling = self._tokenizer.vocabulary.controls.get(first, close)
        assert self._answer is not None
        ids = [span for _, name in self._answer.automaton.names for span in getattr(name, "ids", ())]
        source = json.dumps(source_of(constraint), ensure_ascii=False).replace("\\", "")
        return (first, first) in ids or spelling in source

    def _thought(self, prompt: str, has_answer: bool) -> Thought | None:
        request, format = self._request, self._format
        thought = thought_after(prompt, format)
        if thought is not None and has_answer:
            thought = replace(thought, gap=format.thought_gap)
        if request.reasoning is not None:
            asked = replace(thought, is_optional=False) if thought else self._plain_thought(request.reasoning)
            return replace(asked, most_tokens=request.reasoning.max_tokens, is_apart=True)
        if thought is None:
            return None
        thought = replace(thought, most_tokens=request.thinking_token_budget)
        if not thought.is_optional or format.text_opens or request.scored_replies:
            return thought
        # Text that spells the opening must not be an answer to the automaton and a thought to the reader.
        if has_answer:
            assert self._answer is not None
            is_ambiguous = any(may_start_with(self._answer, opening) for opening in thought.openings)
        else:
            is_ambiguous = not self._offer.names and thought.most_tokens is not None
        if not is_ambiguous:
            return thought
        if thought.open.lstrip() in self._tokenizer.vocabulary.controls.values():
            return replace(thought, opens_by_token=True)
        return None if has_answer else replace(thought, is_optional=False)

    def _plain_thought(self, reasoning: Reasoning) -> Thought:
        """Free text up to the caller's marker. Whitespace at the marker's end is written for the model."""
        marker, vocabulary = reasoning.marker or "", self._tokenizer.vocabulary
        close = marker.rstrip() or marker
        controls = [text for token, text in vocabulary.controls.items() if token not in vocabulary.eos_ids]
        return Thought(close=close, gap=marker[len(close) :], mentions=tuple(controls), is_verbatim=True)
