"""A matcher as SGLang's grammar object, and the masks that such an object allocates and applies."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject

from guiderail.index.cursor import Cursor
from guiderail.index.index import Index
from guiderail.index.mask import word_count
from guiderail.integrations.matcher import Matcher
from guiderail.integrations.sglang.requests import Asked


class Bitmasks:
    """SGLang asks for these of a grammar and, for a request with no constraint, of the back end."""

    @staticmethod
    def allocate_vocab_mask(vocab_size: int, batch_size: int, device: object) -> torch.Tensor:
        """Return rows that allow every token. They are filled on the CPU, whatever `device` is."""
        shape = batch_size, word_count(vocab_size)
        return torch.full(shape, -1, dtype=torch.int32, device="cpu", pin_memory=torch.cuda.is_available())

    @staticmethod
    def reset_vocab_mask(vocab_mask: torch.Tensor) -> None:
        vocab_mask.fill_(-1)

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        if logits.is_cuda and (kernel := _cuda_kernel()) is not None:
            kernel(logits, vocab_mask)
            return
        shifts = torch.arange(32, dtype=torch.int32, device=logits.device)
        is_barred = (vocab_mask.unsqueeze(-1) >> shifts & 1).flatten(-2) == 0
        width = min(logits.shape[-1], is_barred.shape[-1])
        logits[..., :width].masked_fill_(is_barred[..., :width], -torch.inf)
        logits[..., width:] = -torch.inf


@cache
def _cuda_kernel() -> Callable[[torch.Tensor, torch.Tensor], None] | None:
    """Return SGLang's kernel for NVIDIA's GPUs. Without it, torch's own operators do the same work."""
    try:
        kernel = import_module("sglang.kernels.ops.grammar.bitmask_ops").apply_token_bitmask_inplace_triton
    except (ImportError, AttributeError):
        return None
    return kernel if torch.version.hip is None else None


class Grammar(Bitmasks, BaseGrammarObject):  # type: ignore[misc]
    """One request's constraint. SGLang makes it without the request, and `begin` then makes it usable.

    Attributes:
        most: The most tokens that the request may write, if it asks to finish within them.
        needed: In that case, the tokens of the shortest match, and one for the stop token.
        output: If the request has a reasoning parser, all its tokens so far, the thought's too.
    """

    def __init__(self, asked: Asked) -> None:
        super().__init__()
        self.asked = asked

    def begin(self, index: Index, cursor: Cursor, stop_ids: Collection[int], most: int | None) -> None:
        """`cursor` is at the start of `index`. It has a budget if the request asks to finish within one."""
        self._start = index, cursor, stop_ids, most
        self.matcher, self.stop_ids = Matcher(cursor.copy(), index.vocabulary, stop_ids), stop_ids
        self.most = most
        self.needed = 0 if most is None else index.min_tokens + 1
        self.output: list[int] = []

    def copy(self) -> Grammar:
        """Return a grammar at the start of the same constraint, as SGLang's own back ends do."""
        twin = Grammar(self.asked)
        twin.begin(*self._start)
        return twin

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        self.matcher.fill(vocab_mask.numpy()[idx])

    def accept_token(self, token: int) -> None:
        """SGLang catches only `ValueError`, and then ends this one request with an error."""
        if not self.matcher.is_ended:
            if not self.matcher.take(token):
                raise ValueError(f"the constraint cannot go on with token {token}; the server's log says why")
            self.current_token = token

    def try_accept_tokens(self, tokens: Sequence[int]) -> bool:
        is_taken = self.matcher.take_all(tokens)
        if is_taken and tokens:
            self.current_token = tokens[-1]
        return is_taken

    def rollback(self, k: int) -> None:
        self.matcher.rollback(k)

    def is_terminated(self) -> bool:
        return self.matcher.is_ended
