"""What the clients return, and how it is read from the service's messages."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import groupby
from typing import Any

import jiter

from guiderail.constraints import Constraint, JsonSchema, ShapedReply
from guiderail.constraints.quote import Placements, Quote
from guiderail.errors import AnswerError, GuiderailError
from guiderail.replies.reader import Call, decoded_arguments, read_whole
from guiderail.replies.shape import Shape
from guiderail.v1 import sampler_pb2


class FinishReason(StrEnum):
    STOP = "stop"  # guided text is a complete match
    LENGTH = "length"  # cut off by the limit that `cut_by` names
    STOP_STRING = "stop_string"
    TOOL_CALLS = "tool_calls"


@dataclass(frozen=True)
class Alternative:
    token_id: int
    token: bytes
    logprob: float


@dataclass(frozen=True)
class TokenScore:
    """What the model thought of a token, before the constraint and the sampling settings.

    Attributes:
        masked_mass: Probability of all the tokens that were not allowed at this step.
        alternatives: The `top_logprobs` likeliest tokens, allowed or not.
    """

    token_id: int
    token: bytes
    logprob: float
    masked_mass: float
    alternatives: list[Alternative]


@dataclass(frozen=True)
class Overruled:
    """A value in which the mask overruled the model.

    Attributes:
        path: Such as "items.0.price", or for a call "calls.0.city". It is empty for the whole answer.
        text: What the reply has there. It is empty if the value was left out.
        wanted: The value as the model would have gone on with it, up to the token that was masked.
        probability: What the mask took away at that token.
    """

    path: str
    text: str
    wanted: str
    probability: float


@dataclass(frozen=True)
class ToolCall:
    """The sample's call number `index`, or a piece of it; the first piece has the id and the name.

    Attributes:
        arguments: JSON text, or a custom tool's input.
    """

    index: int
    id: str
    name: str
    arguments: str
    is_custom: bool


@dataclass(frozen=True, kw_only=True)
class _Passage:
    text: str
    token_ids: list[int]
    scores: list[TokenScore]
    reasoning: str
    reasoning_token_ids: list[int]
    reasoning_scores: list[TokenScore]
    tool_calls: list[ToolCall] = field(default_factory=list)
    _constraint: Constraint | None = field(default=None, repr=False, compare=False)

    def _schema(self) -> object:
        if not isinstance(self._constraint, JsonSchema):
            raise GuiderailError("only output that a JsonSchema guided can be parsed")
        return self._constraint.schema


@dataclass(frozen=True, kw_only=True)
class Result(_Passage):
    """One whole sample; sampler.proto describes each field."""

    finish_reason: FinishReason
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    forced_tokens: int
    budget_narrowed: bool
    choice_probabilities: dict[str, float]
    quotes: list[Quote] = field(default_factory=list)
    cut_by: str = ""
    reasoning_cut: bool = False
    overruled: list[Overruled] = field(default_factory=list)

    def require_finished(self) -> None:
        """Raise `AnswerError`, which has the text and names the limit, if the reply was cut off."""
        if self.finish_reason != FinishReason.LENGTH:
            return
        cause = f"at the limit {self.cut_by}" if self.cut_by else "at a limit"
        if self.cut_by == "stop_loops":
            cause = "by stop_loops, as it only repeated itself"
        text = self.text + "".join(call.arguments for call in self.tool_calls) or self.reasoning
        raise AnswerError(f"the reply was cut off after {self.completion_tokens} tokens, {cause}", text=text)

    @cached_property
    def parsed(self) -> Any:
        """An instance of the constraint's Pydantic class, the JSON's value, or the reply under `ToolCalls`.

        It is made on first use, so a class's own validator that fails does not lose the text.
        """
        self.require_finished()
        if isinstance(self._constraint, ShapedReply):
            return read_whole(Shape.from_json(self._constraint.text), self.text)
        schema = self._schema()
        if self.tool_calls:
            raise GuiderailError("the reply has calls in place of JSON")
        validate = getattr(schema, "model_validate_json", json.loads)
        if self.quotes and validate is not json.loads:
            with Placements(self.quotes) as context:
                return validate(self.text, context=context)
        return validate(self.text)

    @cached_property
    def calls(self) -> list[Call]:
        """The calls, with their arguments as dicts. It raises if the reply was cut off."""
        self.require_finished()
        if isinstance(self._constraint, ShapedReply):
            return list(self.parsed.calls)
        return [
            Call(each.name, decoded_arguments(each.name, each.arguments, each.is_custom), each.id)
            for each in self.tool_calls
        ]

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the assistant's turn, to add to the chat."""
        calls = [
            {"id": each.id, "type": "custom", "custom": {"name": each.name, "input": each.arguments}}
            if each.is_custom
            else {
                "id": each.id,
                "type": "function",
                "function": {"name": each.name, "arguments": each.arguments},
            }
            for each in self.tool_calls
        ]
        extras = {"reasoning": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", "content": self.text} | {
            key: value for key, value in extras.items() if value
        }


@dataclass(frozen=True, kw_only=True)
class Chunk(_Passage):
    """The next piece of sample number `index`. Its last chunk has the whole `result`."""

    index: int
    result: Result | None
    _text_so_far: str = field(default="", repr=False, compare=False)

    @property
    def finish_reason(self) -> FinishReason | None:
        return None if self.result is None else self.result.finish_reason

    @cached_property
    def partial(self) -> Any:
        """The JSON so far as plain dicts and lists, or None before it has a value.

        Its last string or number may be unfinished, and properties may be missing.
        """
        self._schema()
        if self.finish_reason == FinishReason.STOP:
            return json.loads(self._text_so_far)
        try:
            return jiter.from_json(self._text_so_far.encode(), partial_mode="trailing-strings")
        except ValueError:
            return None


@dataclass(frozen=True, kw_only=True)
class Model:
    """The model that a sampler serves; sampler.proto describes each field."""

    name: str
    has_chat_template: bool
    context_length: int
    vocabulary_size: int
    vocabulary_fingerprint: str
    device: str
    dtype: str


def read_model(message: sampler_pb2.GetModelResponse) -> Model:
    return Model(**{name: getattr(message, name) for name in Model.__dataclass_fields__})


def _read_scores(scores: Iterable[sampler_pb2.TokenScore]) -> list[TokenScore]:
    return [
        TokenScore(
            score.token_id,
            score.token,
            score.logprob,
            score.masked_mass,
            [Alternative(other.token_id, other.token, other.logprob) for other in score.alternatives],
        )
        for score in scores
    ]


def _read_calls(pieces: Iterable[sampler_pb2.ToolCall]) -> list[ToolCall]:
    """Return the calls, with the pieces of each joined."""
    groups = [list(group) for _, group in groupby(pieces, lambda piece: piece.index)]
    return [
        ToolCall(
            own[0].index, own[0].id, own[0].name, "".join(each.arguments for each in own), own[0].is_custom
        )
        for own in groups
    ]


def _read_passage(sample: sampler_pb2.Sample, constraint: Constraint | None) -> dict[str, Any]:
    return {
        "text": sample.text,
        "token_ids": list(sample.token_ids),
        "scores": _read_scores(sample.scores),
        "reasoning": sample.reasoning,
        "reasoning_token_ids": list(sample.reasoning_token_ids),
        "reasoning_scores": _read_scores(sample.reasoning_scores),
        "tool_calls": _read_calls(sample.tool_calls),
        "_constraint": constraint,
    }


def read_result(sample: sampler_pb2.Sample, constraint: Constraint | None) -> Result:
    finish = sample.finish
    reasons = {
        sampler_pb2.FINISH_REASON_STOP: FinishReason.STOP,
        sampler_pb2.FINISH_REASON_STOP_STRING: FinishReason.STOP_STRING,
        sampler_pb2.FINISH_REASON_TOOL_CALLS: FinishReason.TOOL_CALLS,
    }
    return Result(
        **_read_passage(sample, constraint),
        # A newer server's reason must not pass for a complete match.
        finish_reason=reasons.get(finish.reason, FinishReason.LENGTH),
        prompt_tokens=finish.prompt_tokens,
        cached_tokens=finish.cached_tokens,
        completion_tokens=finish.completion_tokens,
        reasoning_tokens=finish.reasoning_tokens,
        forced_tokens=finish.forced_tokens,
        cut_by=finish.cut_by,
        reasoning_cut=finish.reasoning_cut,
        budget_narrowed=finish.budget_narrowed,
        choice_probabilities={score.option: score.probability for score in finish.options},
        quotes=[Quote.at(each.text, each.start) for each in finish.quotes],
        overruled=[
            Overruled(each.path, each.text, each.wanted, each.probability) for each in finish.overruled
        ],
    )


class ChunkReader:
    """Turns a stream's messages into chunks, and keeps each sample so far."""

    def __init__(self, constraint: Constraint | None) -> None:
        self._constraint = constraint
        self._wholes: dict[int, sampler_pb2.Sample] = defaultdict(sampler_pb2.Sample)
        self._texts: dict[int, tuple[str, str]] = {}

    @property
    def has_begun(self) -> bool:
        return bool(self._wholes)

    def read(self, piece: sampler_pb2.Sample) -> Chunk:
        text, reasoning = self._texts.get(piece.index, ("", ""))
        text, reasoning = self._texts[piece.index] = text + piece.text, reasoning + piece.reasoning
        whole, result = self._wholes[piece.index], None
        whole.MergeFrom(piece)  # appends the lists, but replaces the texts
        if piece.HasField("finish"):
            whole.text, whole.reasoning = text, reasoning
            result = read_result(whole, self._constraint)
        passage = _read_passage(piece, self._constraint)
        return Chunk(**passage, index=piece.index, result=result, _text_so_far=text)
