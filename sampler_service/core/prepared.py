"""A request as a back end gets it: checked, tokenized, and with its index open."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass

from guiderail.index.index import Index
from guiderail.index.mask import MaskWords
from guiderail.replies.shape import Shape
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.core.request import Request


@dataclass(frozen=True)
class Healing:
    """The prompt's last token is taken back, and sampled again together with what follows it."""

    candidates: MaskWords  # the tokens that start with its bytes
    allowed: MaskWords  # those of them whose rest may start the output
    fitting: MaskWords | None  # those of them that `finish_in_budget` leaves, if it removes any
    rest_of: Callable[[int], list[int]]  # what a candidate adds to the output, in tokens of its own


@dataclass(frozen=True)
class Budget:
    """The most tokens in a reply. `answer` and `whole` differ only if reasoning comes before the answer."""

    answer: int
    whole: int
    context: int  # what the prompt leaves of the context
    is_given: bool  # whether the caller chose `answer`


@dataclass(frozen=True)
class Rendered:
    """A request's prompt as the model would read it, with its control tokens spelt out."""

    text: str
    token_ids: tuple[int, ...]

    @property
    def token_count(self) -> int:
        return len(self.token_ids)


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """What all of a request's samples share."""

    request: Request
    prompt: list[int]  # whole, before healing
    healing: Healing | None
    budget: Budget
    index: Index | None  # None for free text
    free_mask: MaskWords  # for free text, every id that the tokenizer has: not the logits' padding
    endless_mask: MaskWords  # the same, less those that would end the text
    word_breaks: MaskWords  # the tokens that end any word before them
    shape: Shape
    answer_starts: (
        MaskWords | None
    )  # the answer's first tokens, if a wish for prose is to choose it over a call
    shown_ids: Container[int]  # the special tokens that are part of the text
    is_label: bool  # the whole answer is one of a list
    options: dict[str, tuple[int, ...]]  # for a choice's probabilities: each option's tokens
    option_start: int  # how many of the prompt's tokens come before those
    vocabulary: Vocabulary
    encode: Callable[[bytes], list[int]]  # as the tokenizer would in mid-text
