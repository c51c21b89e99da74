"""Logit biases and penalties, for all rows in the same few tensor operations.

Each sample keeps a table with a line for each token that it treats specially. A step adds only its new
tokens to that, and joins the tables as bytes.
"""

from __future__ import annotations

from array import array
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from sampler_service.backends.builtin.sequence import Sequence
from sampler_service.core.request import Sampling

_BIAS, _FACTOR, _COST = range(3)  # a line's terms, in the order in which they apply
_NEUTRAL = 0.0, 1.0, 0.0


class Penalties:
    def __init__(self, settings: Sampling, sequence: Sequence, prompt_length: int) -> None:
        self.ids, self.terms = array("q"), array("f")
        self._settings, self._sequence, self._prompt_length = settings, sequence, prompt_length
        self._lines: dict[int, int] = {}  # by token, where its terms begin
        self._counts = Counter[int]()  # in the output
        for token, bias in settings.logit_bias:
            self._set(token, _BIAS, bias)
        prompt = sequence.settled[:prompt_length]
        self._read = len(prompt)
        for token in set(prompt) if settings.repetition_penalty != 1 else ():
            self._set(token, _FACTOR, settings.repetition_penalty)

    def catch_up(self) -> None:
        """Count the tokens that have settled since the last call."""
        settings, tokens = self._settings, self._sequence.tokens
        if settings.repetition_penalty == 1 and not (settings.frequency_penalty or settings.presence_penalty):
            return
        while self._read < len(tokens) - self._sequence.tentative:
            token = tokens[self._read]
            self._set(token, _FACTOR, settings.repetition_penalty)
            if self._read >= self._prompt_length:
                self._counts[token] += 1
                cost = self._counts[token] * settings.frequency_penalty + settings.presence_penalty
                self._set(token, _COST, cost)
            self._read += 1

    def _set(self, token: int, term: int, value: float) -> None:
        if token not in self._lines:
            self._lines[token] = len(self.terms)
            self.ids.append(token)
            self.terms.extend(_NEUTRAL)
        self.terms[self._lines[token] + term] = value


def penalize(logits: Tensor, rows: list[Penalties]) -> None:
    for row in rows:
        row.catch_up()
    if not any(row.ids for row in rows):
        return
    ids = np.frombuffer(b"".join(row.ids for row in rows), np.int64)
    places = np.stack([np.arange(len(rows)).repeat([len(row.ids) for row in rows]), ids])
    terms = np.frombuffer(bytearray().join(row.terms for row in rows), np.float32).reshape(len(ids), -1)
    if not (known := ids < logits.shape[1]).all():  # a prompt may have tokens that the head lacks
        places, terms = places[:, known], terms[known]
    lines, tokens = torch.from_numpy(places).to(logits.device)
    biases, factors, costs = torch.from_numpy(terms).to(logits.device).T
    values = logits[lines, tokens] + biases
    logits[lines, tokens] = torch.where(values < 0, values * factors, values / factors) - costs
