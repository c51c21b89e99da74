"""Resolves the whole tokens that an automaton names to the ids that one vocabulary gives them.

An automaton is compiled without a vocabulary, so it has an empty TOKEN instruction wherever it reads a whole
token, and a list that says which tokens are meant (see `automata/names.py`). Binding copies the program and
points each such instruction at a set of ids in a table. No instruction moves.

A set is stored as a flag that says whether it has any text token, and then the bounds of its half-open ranges
of ids. For example, the control tokens 5, 6 and 9 are stored as 0, 5, 7, 9, 10.
"""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guiderail.automata import opcodes as op
from guiderail.automata.automaton import HEADER, Automaton
from guiderail.automata.names import BYPASS_JUMP, BYPASS_TOKEN, BYPASS_WIDTH, Marker, Tokens
from guiderail.errors import ConstraintError, StoreError
from guiderail.index.trie import trie_of
from guiderail.vocabulary.vocabulary import Vocabulary


class Bound(NamedTuple):
    """An automaton's program with its TOKEN operands set, and the table that they point into."""

    program: bytes
    token_bounds: NDArray[np.int32]


class _Lexicon:
    """What binding looks up in a vocabulary: which ids are text or in use, and the control tokens' ids."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.is_text = np.fromiter(map(bool, vocabulary.texts), np.bool_, len(vocabulary))
        self.is_known = self.is_text.copy()
        self.is_known[[*vocabulary.controls, *vocabulary.eos_ids]] = True
        self.controls = {spelling: token_id for token_id, spelling in vocabulary.controls.items()}
        lengths = defaultdict(set)
        for spelling in self.controls:
            lengths[spelling[0]].add(len(spelling))
        self._lengths = {letter: sorted(found, reverse=True) for letter, found in lengths.items()}

    def control_at(self, text: str, start: int) -> str | None:
        """Return the longest control token's spelling at `text[start:]`, as a tokenizer would, or None."""
        spellings = (text[start : start + length] for length in self._lengths.get(text[start], ()))
        return next(filter(self.controls.__contains__, spellings), None)


_lexicon_of = lru_cache(maxsize=8)(_Lexicon)


def bind(automaton: Automaton, vocabulary: Vocabulary) -> Bound:
    """Return the automaton's program with this vocabulary's token ids filled in.

    Raises:
        ConstraintError: The automaton names a token that the vocabulary lacks.
        StoreError: The automaton's list of tokens does not match its code.
    """
    lexicon = _lexicon_of(vocabulary)
    program = np.frombuffer(automaton.program, np.int32).copy()
    code = program[HEADER.size // 4 :][: automaton.code_size].data
    table: list[int] = []
    sets: dict[Tokens | int, tuple[int, int]] = {}

    def fill(position: int, name: Tokens | int) -> None:
        """Point the TOKEN instruction at a position to a set of tokens, or to a single id."""
        if name not in sets:
            entry = _entry(name, vocabulary, lexicon) if isinstance(name, Tokens) else [0, name, name + 1]
            sets[name] = len(table) + 1, len(table) + len(entry)
            table.extend(entry)
        if code[position] != op.TOKEN:
            raise IndexError
        code[position + 1], code[position + 2] = sets[name]

    try:
        for position, name in automaton.names:
            if isinstance(name, Marker):
                # A marker is literal text whose parts may also be written as control tokens. Where a control
                # token's spelling starts, the bypass reads that token and jumps past the spelling.
                bypasses = name.bypasses()
                starts = list(accumulate([1 + BYPASS_WIDTH * each for each in bypasses], initial=position))
                for at, has_bypass in enumerate(bypasses):
                    if has_bypass and (spelling := lexicon.control_at(name.text, at)):
                        fill(starts[at] + BYPASS_TOKEN, lexicon.controls[spelling])
                        code[starts[at] + BYPASS_JUMP + 1] = starts[at + len(spelling)]
            elif isinstance(name, Tokens):
                fill(position, name)
    except (IndexError, OverflowError):
        raise StoreError("the automaton's list of tokens does not fit its code") from None
    return Bound(program.tobytes(), np.array(table, np.int32))


def _entry(name: Tokens, vocabulary: Vocabulary, lexicon: _Lexicon) -> list[int]:
    """Return a set's entry in the table: whether it has any text token, and then the bounds of its ranges."""

    def refusal(problem: str) -> ConstraintError:
        return ConstraintError(f"the token at {name.pointer or 'the root'} {problem}", pointer=name.pointer)

    members = np.zeros(len(vocabulary), np.bool_)
    for first, last in name.ids:
        if not 0 <= first <= last < len(vocabulary):
            raise refusal(f"has the id {last}, and this vocabulary's go up to {len(vocabulary) - 1}")
        if not name.negated and not lexicon.is_known[first : last + 1].any():
            raise refusal(f"has the id {first}, which this vocabulary does not use")
        members[first : last + 1] = True
    for text in name.texts:
        if text in lexicon.controls:
            members[lexicon.controls[text]] = True
        elif name.pointer is not None:
            token_id = trie_of(vocabulary).ids.get(text.encode(errors="replace"))
            if token_id is None:
                raise refusal(f"is {text[:60]!r}, which is not one token of this vocabulary")
            members[token_id] = True
    if name.negated:
        members[list(vocabulary.eos_ids)] = True
        members = ~members
    members &= lexicon.is_known
    bounds: list[int] = np.flatnonzero(np.diff(members, prepend=False, append=False)).tolist()
    return [int((members & lexicon.is_text).any()), *bounds]
