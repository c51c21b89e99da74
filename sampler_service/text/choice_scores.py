"""Answers that are one of a list, and each option's probability, from the whole of its token sequence."""

from __future__ import annotations

import math
from collections.abc import Mapping

from guiderail.constraints import Choice, Constraint, JsonSchema, subschemas
from guiderail.constraints.labels import listed_labels
from guiderail.constraints.schema_text import parse_json
from sampler_service.core.events import OptionScore


def is_label(constraint: Constraint | None) -> bool:
    """Whether the answer is one of a list: a choice, an enum, or a record whose one field is an enum."""
    if not isinstance(constraint, JsonSchema):
        return isinstance(constraint, Choice)
    if '"enum"' not in constraint.text and '"const"' not in constraint.text:
        return False
    schema = parse_json(constraint.text)
    _, member = subschemas.sole_member(schema)
    return bool(listed_labels(member or schema, schema))


def score_options(
    options: Mapping[str, tuple[int, ...]], logprobs: Mapping[str, float]
) -> tuple[OptionScore, ...]:
    """Share the probability out, given each option's tokens and log-probability.

    An option whose tokens begin another's keeps only what that leaves.
    """
    best = max(logprobs.values())
    weights = {tokens: math.exp(logprobs[text] - best) for text, tokens in options.items()}
    own = dict(weights)
    for tokens, weight in weights.items():
        stems = (tokens[:end] for end in reversed(range(len(tokens))))
        if (stem := next((stem for stem in stems if stem in weights), None)) is not None:
            own[stem] = max(own[stem] - weight, 0.0)
    total = sum(own.values())
    return tuple(OptionScore(text, own[tokens] / total, logprobs[text]) for text, tokens in options.items())
