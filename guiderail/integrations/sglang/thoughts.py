"""What guiderail adds to SGLang's wrapper for reasoning, which holds a constraint back until a thought ends.

By itself, the wrapper lets a reply stop in mid-thought, as a success with no match. It also lets a thought
use up the tokens that the match needs. A speculative step walks its drafts through `accept_token` and
`rollback`, so the count of tokens here is exact at every mask.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject

from guiderail.index.mask import MaskWords
from guiderail.integrations.budget import closing_due
from guiderail.integrations.matcher import allow_only, bar


def watch_thoughts(wrapper: Any) -> None:
    """Add `_Thoughts` to a wrapper in place, because SGLang picks its class and tests for that class."""
    wrapper.__class__ = _with_thoughts(wrapper.__class__)


@cache
def _with_thoughts(kind: type) -> type:
    return type(kind.__name__, (_Thoughts, kind), {})


class _Thoughts(ReasonerGrammarObject):  # type: ignore[misc]
    """It keeps no state of its own. `self.grammar` is our `Grammar`, which has the matcher and the output."""

    def accept_token(self, token: int) -> None:
        grammar = self.grammar
        if token in grammar.stop_ids and self._holds_back() and not grammar.matcher.count_allowed([token]):
            raise ValueError(f"token {token} would end the reply before its thought has ended")
        self._share_budget()
        super().accept_token(token)
        grammar.output.append(token)

    def rollback(self, k: int) -> None:
        super().rollback(k)
        del self.grammar.output[len(self.grammar.output) - k :]

    def fill_vocab_mask(self, vocab_mask: Any, idx: int) -> None:
        grammar, marker = self.grammar, self.think_end_ids
        self._share_budget()
        spare = None if grammar.most is None else grammar.most - len(grammar.output) - grammar.needed
        if not self._holds_back():
            if spare is not None and spare <= len(marker):
                grammar.fill_vocab_mask(vocab_mask, idx)  # It is too late to open a thought.
            else:
                super().fill_vocab_mask(vocab_mask, idx)
            return
        row = vocab_mask.numpy()[idx]
        if spare is not None and (closing := closing_due(marker, grammar.output, spare, drafts=0)):
            allow_only(row, closing[:1])
            return
        super().fill_vocab_mask(vocab_mask, idx)
        if spare is not None and self.tool_start_ids:
            self._bar_late_call(row)
        grammar.matcher.bar_stops(row)
        if not row.any():  # SGLang cannot sample from an empty mask. `accept_token` refuses these.
            allow_only(row, grammar.stop_ids)

    def _holds_back(self) -> bool:
        """Return whether this is a thought, and one that the constraint does not describe."""
        return bool(self._is_thinking() and not self._grammar_active())

    def _share_budget(self, returned: int = 0) -> None:
        """Give the match what the thought has left, as if its last `returned` tokens were the match's."""
        grammar = self.grammar
        if grammar.most is not None:
            thought = len(grammar.output) - len(grammar.matcher.taken) - returned
            grammar.matcher.grant(grammar.most - 1 - thought)

    def _bar_late_call(self, row: MaskWords) -> None:
        """A tool call's marker also ends a thought, so bar its last token if the call could not finish."""
        *begun, last = self.tool_start_ids
        output = self.grammar.output
        if output[len(output) - len(begun) :] == begun:
            self._share_budget(len(begun))
            if self.grammar.matcher.count_allowed(self.tool_start_ids) <= len(begun):
                bar(row, [last])
