"""The vocabulary as kernels read it: its trie, the masks that slices are made from, and its characters.

Nothing here depends on a constraint, so the tables are built once for a vocabulary and shared by all its
indexes. `kernels/vocabulary.py` does the work that touches every token, and describes the masks. This module
allocates them, and derives the smaller tables with numpy.
"""

from __future__ import annotations

from itertools import groupby

import numpy as np

from guiderail.automata.charset import MAX_CODE_POINT, CharSet
from guiderail.index.cells import SYMBOL
from guiderail.index.extension import vocabulary_entries
from guiderail.index.header import Header
from guiderail.index.mask import unpack, word_count
from guiderail.index.per_vocabulary import once_per_vocabulary
from guiderail.index.tables import (
    ASCII,
    NONE,
    SHORT_LIST,
    SLICE_DEPTH,
    SLOTS,
    SYMBOL_BITS,
    TOKEN_BITS,
)
from guiderail.index.trie import Array, Trie, trie_of
from guiderail.vocabulary.vocabulary import Vocabulary

_CONTINUATIONS = range(0x80, 0xC0)  # In UTF-8, the bytes that go on with a wide character.
_LEADS = range(0xC2, 0xF5)  # In UTF-8, the bytes that start a wide character.
_LONGEST_REPEAT = 128  # `_longest_repeats` ignores tokens that are longer than this.


class VocabularyTables:
    """One vocabulary's tables. `header` holds them, and every engine's header starts as a copy of it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        trie, words = trie_of(vocabulary), word_count(len(vocabulary))
        self.header = header = Header()
        header.numbers[SLOTS["words"]] = words
        header.attach(**trie.tables, eos_ids=vocabulary.eos_ids)
        header.allocate(
            first_below=(ASCII + 2) * words,
            first_counts=ASCII + 2,
            tail_within=(SLICE_DEPTH + 2) * words,
            tail_holds=(ASCII + 1) * words,
            holder_counts=ASCII + 1,
            partial_tokens=words,
            reached=len(trie.text),
        )
        pair_count, broken_count = vocabulary_entries.describe_tokens(header.address)
        # `reached` was only scratch for the pairs of a symbol and a token that holds it. It is taken out of
        # the header, because each engine has a `reached` of its own.
        pairs = _distinct(np.sort(header.tables.pop("reached")[:pair_count]))
        header.numbers[SLOTS["reached"] : SLOTS["reached"] + 2] = 0
        symbols, holders = np.divmod(pairs, 1 << TOKEN_BITS)
        header.attach(**_postings(header, symbols, holders))

        repeats = _longest_repeats(vocabulary)
        can_continue = all(byte in repeats for byte in _CONTINUATIONS)
        header.attach(**_spelling_tables(trie, repeats, symbols, holders, broken_count > 0))
        # Bytes are stranded if tokens stop inside characters, and yet some continuation byte is not a token,
        # so that not every character can be finished one byte at a time.
        header.numbers[SLOTS["has_stranded_bytes"]] = broken_count > 0 and not can_continue


tables_of = once_per_vocabulary(VocabularyTables)


def _distinct(ascending: Array) -> Array:
    """Return a sorted array of non-negative numbers without its duplicates."""
    return np.extract(np.diff(ascending, prepend=-1) != 0, ascending)


def _postings(header: Header, symbols: Array, holders: Array) -> dict[str, Array]:
    """Return the tables that list tokens by a character that they hold: an inverted index.

    List `n` is `postings[posting_starts[n] : posting_starts[n + 1]]`. The first ASCII + 1 lists match the
    masks of `tail_holds`, and are filled only for rare characters, where a list is quicker than a mask. Then
    comes a list for each wide symbol in the table `symbols`, of the tokens that hold it anywhere.

    The arguments `symbols` and `holders` are the two halves of the sorted pairs from `describe_tokens`.
    """
    masks = header.tables["tail_holds"].reshape(ASCII + 1, -1)
    counts = header.tables["holder_counts"].tolist()
    lists = [
        unpack(mask) if count < SHORT_LIST else holders[:0] for mask, count in zip(masks, counts, strict=True)
    ]
    starts, distinct = np.cumsum([0, *map(len, lists)]), _distinct(symbols)
    ranges = np.zeros(len(distinct), SYMBOL)
    ranges["first"], more = np.divmod(distinct, 1 << SYMBOL_BITS)
    ranges["last"] = ranges["first"] + more
    return {
        "symbols": ranges,
        "postings": np.concatenate([*lists, holders]),
        "posting_starts": np.append(starts, starts[-1] + symbols.searchsorted(distinct, "right")),
    }


def _longest_repeats(vocabulary: Vocabulary) -> dict[int, int]:
    """For each byte that is a token alone, return the length of the longest token that only repeats it."""
    repeats = sorted(text for text in vocabulary.texts if text and text.count(text[0]) == len(text))
    singles = {text[0] for text in repeats if len(text) == 1}
    return {text[0]: len(text) for text in repeats if text[0] in singles and len(text) <= _LONGEST_REPEAT}


def _lead_range(lead: int) -> tuple[int, int]:
    """Return the first and last code points whose UTF-8 starts with this byte."""
    following = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
    value, shift = lead & 0x3F >> following, 6 * following
    smallest = (0x80, 0x800, 0x10000)[following - 1]
    return max(value << shift, smallest), min((value + 1 << shift) - 1, MAX_CODE_POINT)


def _spelling_tables(
    trie: Trie, repeats: dict[int, int], symbols: Array, holders: Array, has_broken: bool
) -> dict[str, Array]:
    """Return the tables that say how each character can be spelled, from which its cost follows.

    - `preferred_characters` lists the ASCII characters that are tokens, in the order that plans prefer them.
      `ranks` has each one's index in that list, and NONE for the other ASCII characters.
    - `whole` is the wide characters that are one token.
    - `spellable` is the wide characters that can be spelled with one token for each byte.
    - `possible` is the characters that may occur at all, if only within longer tokens.

    The last three are the bounds of a `CharSet`. `has_broken` says that some token is not whole UTF-8.
    """
    # A plan prefers the characters that one token repeats most often, so that `.{500}` takes only 8 tokens.
    preferred_characters = sorted((byte for byte in repeats if byte < ASCII), key=lambda byte: -repeats[byte])
    ranks = np.full(ASCII, NONE)
    ranks[np.array(preferred_characters, np.int64)] = range(len(preferred_characters))

    points, more = np.divmod(symbols, 1 << SYMBOL_BITS)
    sizes = 2 + (points >= 0x800) + (points >= 0x10000)
    is_whole_token = (more == 0) & (trie.offsets[holders + 1] - trie.offsets[holders] == sizes)
    can_continue = all(byte in repeats for byte in _CONTINUATIONS)
    present = set(trie.text.data)
    possible = [(byte, byte) for byte in present if byte < ASCII]
    if has_broken:
        # Several tokens may combine into a character that none holds whole, so go by the first bytes.
        possible += [_lead_range(byte) for byte in present if byte in _LEADS]
    else:
        possible += _ranges(_distinct(points).tolist())
    sets = {
        "whole": _ranges(_distinct(points[is_whole_token]).tolist()),
        "spellable": [_lead_range(lead) for lead in _LEADS if lead in repeats and can_continue],
        "possible": possible,
    }
    bounds = {name: np.array(CharSet(ranges).bounds) for name, ranges in sets.items()}
    return {"ranks": ranks, "preferred_characters": np.array(preferred_characters), **bounds}


def _ranges(points: list[int]) -> list[tuple[int, int]]:
    """Return the first and the last number of each range of consecutive numbers in a sorted list."""
    groups = [list(group) for _, group in groupby(enumerate(points), lambda pair: pair[1] - pair[0])]
    return [(group[0][1], group[-1][1]) for group in groups]
