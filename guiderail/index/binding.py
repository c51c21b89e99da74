"""Gives ids to the tokens that an automaton names, as it is linked to a vocabulary."""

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
        """Return the longest control token's spelling that starts here, as a tokenizer would take it."""
        spellings = (text[start : start + length] for length in self._lengths.get(text[start], ()))
        return next(filter(self.controls.__contains__, spellings), None)


_lexicon_of = lru_cache(maxsize=8)(_Lexicon)


def bind(automaton: Automaton, vocabulary: Vocabulary) -> Bound:
    """Raises `ConstraintError` for a token that the vocabulary lacks."""
    lexicon = _lexicon_of(vocabulary)
    program = np.frombuffer(automaton.program, np.int32).copy()
    code = program[HEADER.size // 4 :][: automaton.code_size].data
    table: list[int] = []
    sets: dict[Tokens | int, tuple[int, int]] = {}

    def fill(position: int, name: Tokens | int) -> None:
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
    """Return whether the set has any text token, and then its bounds."""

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
