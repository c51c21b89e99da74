"""The filter for strings that must be quotes, which are substrings of a request's source text.

Compiling the source into the automaton would make its states and masks useless to other requests. So the
automaton allows any string, and this filter's memory is the `Piece` that has been written so far. Where a
piece leaves the source, the automaton loses the branches that are quotes, so in a union the string may go on
as another branch.

Inside a quote, one kernel walks the vocabulary's trie and the source together. Outside, only a token that
opens a quote and goes on in it can be wrong, such as `:"Th`. The same walk decides those, starting from the
trie node of their lead, which here is `:"`.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import numpy as np

from guiderail.automata.names import Quoted
from guiderail.index.remembering.filter import Configuration, Filter, History, Screening, Symbols
from guiderail.index.remembering.json_text import QUOTE
from guiderail.index.remembering.pieces import ANY_END, NEAR_END, Piece, Pieces
from guiderail.index.remembering.reader import Reader
from guiderail.index.remembering.source import Source
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import TokenIds, among
from guiderail.index.tables import LAST_BIT, LONGEST_CHARACTER, NONE, Words

# Under the default `max_nesting`, the rules within one string nest no deeper than this.
_CALLS_WITHIN = 110


class Quotes(Filter[Piece]):
    """Refuses a marked string that is not a piece of the source."""

    signs = b'"'
    refusal = "a quote would then be no fitting piece of its source"

    def __init__(self, states: States, slot: int, source: Source) -> None:
        super().__init__(states, slot)
        self.source, self.pieces = source, Pieces(states, source)
        self._marks = {position for position, name in states.names.items() if isinstance(name, Quoted)}
        self._rules = frozenset(map(states.rule_of, self._marks))
        # These tokens may open a quote and go on in it. Openers do so from outside a quote, and reopeners
        # first close the one that they start in.
        self._openers = states.tokens.matching(b'"', rb'".')
        self._reopeners = states.tokens.matching(b'"', rb'".*".')
        self._rooms: dict[int, tuple[int, int]] = {}

    def read(
        self, memory: Piece | None, handle: int, byte: int, history: History
    ) -> tuple[Piece | None, int]:
        # After free text, the mark that closes one quote may also be the one that opens another.
        if memory is None or (byte == QUOTE and not memory.escape):
            return self._opened(handle), handle
        if byte != NONE and (piece := self.pieces.extended(memory, handle, byte)) is not None:
            return piece, handle
        return None, self._other_branch(memory, handle)

    def skip(self, memory: Piece, after: int, text: bytes) -> Piece | None:
        return None if memory.escape else self.pieces.with_text(memory, text, after)

    def plan(self, reader: Reader, config: Configuration, memory: Piece) -> Symbols | None:
        """Finish the quote from the source, unless a branch that is not a quote is at least as cheap."""
        states, rest = self.states, self.pieces.rest(memory, config.handle, NEAR_END)
        other = self._other_branch(memory, config.handle)
        if other != NONE and (rest is None or states.cost(other) <= states.cost(config.handle) + len(rest)):
            return (states.plan(other),)
        return None if rest is None else rest + b'"'

    def detour(self, reader: Reader, config: Configuration, memory: Piece) -> int | None:
        if (rest := self.pieces.rest(memory, config.handle, ANY_END)) is not None:
            return len(rest)
        other = self._other_branch(memory, config.handle)
        return None if other == NONE else self.states.cost(other)

    def choices(self, memory: Piece) -> Collection[int] | None:
        if memory.has_other_branch or memory.escape:
            return None
        return {QUOTE, *self.source.next_bytes(memory.low, memory.high, memory.depth)}

    def screen(self, reader: Reader, config: Configuration, screening: Screening) -> None:
        tokens, piece = self.states.tokens, config.memories[self.slot]
        if piece is not None:
            screening.words &= self._allowed(config, b"", screening)
        openers = screening.among(self._openers if piece is None else self._reopeners)
        key, find = ("leads", config.handle, openers.tobytes()), partial(self._leads, config.handle, openers)
        for lead in self.states.recall(key, find) if len(openers) else ():
            node, inside = tokens.node_of(lead), reader.follow(config, lead)
            if inside is None:
                screening.refuse(tokens.below(node))
            elif (opened := inside.memories[self.slot]) is not None and opened.has_other_branch:
                reader.judge(config, screening.among(tokens.below(node)), screening)
            elif opened is not None:
                screening.refuse(among(~self._allowed(inside, lead, screening), tokens.below(node)))

    def room(self, mark: int) -> tuple[int, int]:
        """Return how many values a quote is sure to have, and the most bytes that one of those takes.

        Allowed first tokens of the same length start different values. So the count is that of the first
        tokens of the most common length.
        """
        if mark not in self._rooms:
            tokens, handle = self.states.tokens, self.states.alone(mark)
            piece = Piece((mark,), False, 0, len(self.source.order))
            first = self.pieces.followers(piece, self.states.step(handle, QUOTE), b"", ANY_END)
            plain = among(first.words & tokens.staying(b""), first.token_ids)
            counts = np.bincount(tokens.trie.offsets[plain + 1] - tokens.trie.offsets[plain], minlength=1)
            self._rooms[mark] = int(counts.max()), int(counts.argmax()) + first.longest
        return self._rooms[mark]

    def _opened(self, handle: int) -> Piece | None:
        """Return the empty piece if the state reads a quotation mark as a quote's start, or else None."""
        if not (marks := tuple([mark for mark in self.states.marks(handle, QUOTE) if mark in self._marks])):
            return None
        has_other_branch = self.states.without(self.states.step(handle, QUOTE), self._rules, 0) != NONE
        return Piece(marks, has_other_branch, 0, len(self.source.order))

    def _leads(self, handle: int, token_ids: TokenIds) -> list[bytes]:
        """Return each prefix of these tokens that ends by opening a quote, and has more text after it."""
        leads = set()
        marks = self.states.moves(handle, token_ids).marks.tolist()
        for token_id, offsets in zip(token_ids.tolist(), marks, strict=True):
            text, at = self.states.tokens.text_of(token_id), -1
            while offsets and (at := text.find(QUOTE, at + 1, -1)) != -1:
                if offsets >> min(at, LAST_BIT) & 1:
                    leads.add(text[: at + 1])
        return sorted(leads)

    def _allowed(self, config: Configuration, lead: bytes, screening: Screening) -> Words:
        """Return a mask that says which of the tokens that start with `lead` are allowed.

        `config` is the configuration after `lead`, inside a quote. The bits of other tokens mean nothing.
        This also records in `screening` what a budget must know about the tokens.
        """
        piece, handle = config.memories[self.slot], config.handle
        screening.quotes.append((lead, config))
        words, token_ids, _, longest = self.pieces.followers(piece, handle, lead, ANY_END)
        # If every token leaves at most about a character of the quote to write, a budget can judge together
        # the tokens that lead to one state.
        is_alike = longest < LONGEST_CHARACTER and not (piece.has_other_branch or piece.escape)
        screening.add_unproved(token_ids, longest, singly=not is_alike)
        if (other := self._other_branch(piece, handle)) == NONE:
            return words
        screening.detour = max(screening.detour, self.states.engine.horizon(other))
        return words | self.states.mask(other)

    def _other_branch(self, piece: Piece, handle: int) -> int:
        """Return the state without its branches that are quotes, or NONE if it has no others."""
        return self.states.without(handle, self._rules, _CALLS_WITHIN) if piece.has_other_branch else NONE
