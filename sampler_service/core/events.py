"""What a back end sends back: chunks as they are made, and the results that they join to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum


class FinishReason(Enum):
    STOP = "stop"  # the model or the constraint ended the text; guided text is a complete match
    STOP_STRING = "stop_string"  # free text reached one of the request's stop strings
    LENGTH = "length"  # cut off by a limit, which `Finish.cut_by` names; the reply is unfinished
    TOOL_CALLS = "tool_calls"  # the reply has calls, each whole and valid


@dataclass(frozen=True)
class Alternative:
    token_id: int
    token: bytes
    logprob: float


@dataclass(frozen=True)
class TokenScore:
    """What the model itself, before the mask and the sampling settings, thought of one token."""

    token_id: int
    token: bytes
    logprob: float
    masked_mass: float  # probability of all that could not be chosen at this step
    alternatives: tuple[Alternative, ...] = ()  # the likeliest tokens, allowed or not
    is_forced: bool = False  # the constraint allowed only this text, so the token was not sampled


@dataclass(frozen=True)
class OptionScore:
    option: str
    probability: float  # these sum to 1 over the choice
    logprob: float  # of the option's whole token sequence


@dataclass(frozen=True)
class QuoteSpan:
    """A quote in the output, and where the source has it, in characters."""

    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Overruled:
    """A value in which the mask overruled the model."""

    path: str  # such as "items.0.price", or "calls.0.city"; empty for the whole answer
    text: str  # what the reply has there; empty if the value was left out
    wanted: str  # the value as the model would have gone on with it, up to the token that was masked
    probability: float  # what the mask took away at that token
    tokens: range = range(0)  # the places of the answer's tokens that hold `text`


@dataclass(frozen=True, kw_only=True)
class Finish:
    """How a sample ended. An EOS is counted, and is in a chunk, only if the constraint names it."""

    reason: FinishReason
    prompt_tokens: int
    reused_tokens: int = 0  # of the prompt's, those that another sample had fed already
    completion_tokens: int = 0  # in all of the sample's chunks
    reasoning_tokens: int = 0  # of those, the ones in the thought
    forced_tokens: int = 0  # of those, the ones jumped over
    cut_by: str = ""  # with LENGTH: max_tokens, max_context, max_output_tokens or stop_loops
    reasoning_cut: bool = False  # the thought was closed at the count that the request gave it
    budget_narrowed: bool = False  # under `finish_in_budget`, the budget refused a token that the model chose
    options: tuple[OptionScore, ...] = ()
    quotes: tuple[QuoteSpan, ...] = ()
    overruled: tuple[Overruled, ...] = ()

    @property
    def cached_tokens(self) -> int:
        """What a caller is told of `reused_tokens`. An exact count would give away another's prompt.

        It is rounded down as at OpenAI: to nothing below 1,024, and then to a multiple of 128.
        """
        return 0 if self.reused_tokens < 1024 else self.reused_tokens // 128 * 128


@dataclass(frozen=True)
class CallPiece:
    """A piece of the sample's call number `index`, or all of it. The first piece has the id and the name."""

    index: int
    is_custom: bool
    id: str = ""
    name: str = ""
    arguments: str = ""  # JSON, or a custom tool's input


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """The next piece of one sample. Its last chunk has `finish`.

    Text waits for the rest of a character, and while it may be the start of a marker or a stop string,
    neither of which is ever sent. So `text` may lag `token_ids`, and may be empty.
    """

    sample: int = 0
    text: str = ""
    token_ids: tuple[int, ...] = ()
    scores: tuple[TokenScore, ...] = ()  # on request, one for each token id
    is_reasoning: bool = False
    call: CallPiece | None = None  # in place of text
    finish: Finish | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """One whole sample."""

    text: str
    token_ids: tuple[int, ...]
    scores: tuple[TokenScore, ...]
    reasoning: str
    reasoning_token_ids: tuple[int, ...]
    reasoning_scores: tuple[TokenScore, ...]
    calls: tuple[CallPiece, ...]
    finish: Finish

    @classmethod
    def join(cls, chunks: Sequence[Chunk]) -> Result:
        """Join all the chunks of one sample."""
        last = chunks[-1]
        assert last.finish is not None
        answer = [chunk for chunk in chunks if not chunk.is_reasoning]
        thought = [chunk for chunk in chunks if chunk.is_reasoning]
        pieces = [chunk.call for chunk in chunks if chunk.call]
        return cls(
            text="".join(chunk.text for chunk in answer),
            token_ids=tuple(token for chunk in answer for token in chunk.token_ids),
            scores=tuple(score for chunk in answer for score in chunk.scores),
            reasoning="".join(chunk.text for chunk in thought),
            reasoning_token_ids=tuple(token for chunk in thought for token in chunk.token_ids),
            reasoning_scores=tuple(score for chunk in thought for score in chunk.scores),
            calls=tuple(
                replace(
                    first, arguments="".join(each.arguments for each in pieces if each.index == first.index)
                )
                for first in pieces
                if first.name
            ),
            finish=last.finish,
        )
