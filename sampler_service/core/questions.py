"""A question whose answer is one of a list: how it is put to the model, and what the model's scores mean.

A small model favours some labels whatever the input, and some places in a list. Two published corrections
take that out. The options are listed in several rotations, and the scores averaged (Zheng et al., arXiv
2309.03882). And each reply's score for an empty input, its *prior*, is subtracted (Zhao et al., arXiv
2102.09690). The constants were chosen on other rows than those of docs/performance.md.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from guiderail.constraints.labels import Option
from sampler_service.core.errors import RequestError

MAX_OPTIONS = 255
_MOST_LISTED = 24  # a longer list of bare labels misleads a small model more than it helps
_ROTATIONS = 3
_PRIOR_WEIGHT = 0.75  # all of the prior would also take out what makes some labels truly commoner
_UNLISTED_TEMPERATURE = 2.0  # a model that is shown no options is surer than it is right

Scores: TypeAlias = Sequence[Sequence[float]]  # for each wording, each reply's log-probability


class Wording(NamedTuple):
    """One way to put a question after the input. It has a reply for each option, in the question's order."""

    text: str
    replies: tuple[str, ...]


@dataclass(frozen=True)
class Question:
    """If it `is_scale`, its options are levels, from the lowest."""

    instructions: str
    options: tuple[Option, ...]
    is_scale: bool = False

    def check(self) -> None:
        count = len(self.options)
        if not self.instructions.strip():
            raise RequestError("the question is empty", field="questions")
        if not 2 <= count <= MAX_OPTIONS:
            # A port may stop reading options once there are too many, so their number is not known here.
            message = (
                f"the question must have 2 to {MAX_OPTIONS} options, not {'more' if count > 1 else count}"
            )
            raise RequestError(message, field="questions")
        for value, _ in self.options:
            if isinstance(value, dict | list) or (isinstance(value, float) and not math.isfinite(value)):
                message = "the question's options must be strings, numbers, true, false or null"
                raise RequestError(message, field="questions")
        [(value, times)] = Counter(option.json for option in self.options).most_common(1)
        if times > 1:
            raise RequestError(f"the question has the option {value[:64]} twice", field="questions")

    def wordings(self) -> list[Wording]:
        options = self.options
        if {option.json for option in options} == {"true", "false"}:
            options = tuple(Option("yes" if value else "no", description) for value, description in options)
            text = f"Is this true of the text above? {self.instructions}\nAnswer Yes or No."
            unlisted = Wording(text, tuple(str(option.value).title() for option in options))
        else:
            text = f'{self.instructions}\nReply in JSON, with a short label under the key "answer".'
            unlisted = Wording(text, _replies(options))
        if not self._is_listed:
            return [unlisted]
        starts = sorted({turn * len(options) // _ROTATIONS for turn in range(_ROTATIONS)})
        orders = [options, options[::-1]] if self.is_scale else [options[at:] + options[:at] for at in starts]
        return [unlisted, *(Wording(self._listing(order), _replies(options)) for order in orders)]

    def probabilities(self, scores: Scores, priors: Scores) -> list[float]:
        """Return each option's, given its scores after the input and after none."""
        mean = np.mean(scores, axis=0) - _PRIOR_WEIGHT * np.mean(priors, axis=0)
        weights = np.exp((mean - mean.max()) / (1 if self._is_listed else _UNLISTED_TEMPERATURE))
        return [*map(float, weights / weights.sum())]

    @property
    def _is_described(self) -> bool:
        return any(option.description for option in self.options)

    @property
    def _is_listed(self) -> bool:
        """Whether the model is shown the options."""
        return len(self.options) <= _MOST_LISTED or self._is_described

    def _listing(self, options: Sequence[Option]) -> str:
        if self._is_described:
            lines = (": ".join(filter(None, [option.json, option.description])) for option in options)
            listed = "".join(f"\n- {line}" for line in lines)
        else:
            listed = f" [{', '.join(option.json for option in options)}]"
        reply = 'Reply in JSON, with the best option under the key "answer".'
        return f"{self.instructions}\nOptions:{listed}\n{reply}"


def _replies(options: Sequence[Option]) -> tuple[str, ...]:
    return tuple(f'{{"answer": {option.json}}}' for option in options)
