"""The vocabulary as kernels read it: its trie, the masks that slices are made from, and its characters.

It is built once for a vocabulary, with numpy, and shared by all its indexes. Nothing in it depends on any
constraint. A token's *tail* is all but its first character, and a character cut short counts as one.
"""

from __future__ import annotations

import codecs
import threading
import weakref
from itertools import groupby

import numpy as np

from guiderail.automata.charset import MAX_CODE_POINT, CharSet
from guiderail.index.mask import pack, word_count
from guiderail.index.tables import ASCII, DTYPES, HEADER_SIZE, NONE, SLICE_DEPTH, SLOTS, SYMBOL
from guiderail.index.trie import Array, trie_of
from guiderail.vocabulary.vocabulary import Vocabulary

_CONTINUATIONS = range(0x80, 0xC0)
_LEADS = range(0xC2, 0xF5)
_SYMBOL_BITS = 21  # a wide symbol is a range of code points, packed as first << 21 | last


class VocabularyTables:
    """Holds the arrays, and a kernel `header` that points at them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        trie, texts = trie_of(vocabulary), [token or b"" for token in vocabulary.texts]
        owners, symbols, is_ragged = _read_characters(texts, trie.text, np.diff(trie.offsets))
        tables = {"nodes": trie.nodes, "text": trie.text, "offsets": trie.offsets, "twins": trie.twins}
        tables["eos_ids"] = np.array(vocabulary.eos_ids)
        tables |= _build_slice_tables(owners, symbols, len(texts))
        tables |= _build_spelling_tables(trie.ids, trie.text, symbols, is_ragged)

        self._arrays = {name: np.ascontiguousarray(array, DTYPES[name]) for name, array in tables.items()}
        self.header = np.zeros(HEADER_SIZE, np.int64)
        for name, array in self._arrays.items():
            self.header[SLOTS[name] : SLOTS[name] + 2] = array.ctypes.data, array.size
        self.header[SLOTS["words"]] = word_count(len(texts))
        # A token that starts inside a character has no symbols, so its bytes stand for its characters.
        inner = [len(text) for text in trie.ids if text[0] in _CONTINUATIONS]
        self.header[SLOTS["longest"]] = np.bincount(owners).max(initial=max(inner, default=0))
        # Tokens stop inside characters, and yet not every character can be finished a byte at a time.
        self.header[SLOTS["is_irregular"]] = is_ragged and not _has_all(trie.ids, _CONTINUATIONS)


_tables: weakref.WeakKeyDictionary[Vocabulary, VocabularyTables] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def tables_of(vocabulary: Vocabulary) -> VocabularyTables:
    tables = _tables.get(vocabulary)
    if tables is None:
        with _lock:
            tables = _tables[vocabulary] = _tables.get(vocabulary) or VocabularyTables(vocabulary)
    return tables


def _prefix_range(prefix: bytes) -> tuple[int, int]:
    """Return the first and last code points whose UTF-8 starts with `prefix`, which is not a whole one."""
    length = 2 if prefix[0] < 0xE0 else 3 if prefix[0] < 0xF0 else 4
    value = prefix[0] & 0x7F >> length
    for byte in prefix[1:]:
        value = value << 6 | byte & 0x3F
    shift = 6 * (length - len(prefix))
    smallest = (0x80, 0x800, 0x10000)[length - 2]
    return max(value << shift, smallest), min((value + 1 << shift) - 1, MAX_CODE_POINT)


def _read_characters(texts: list[bytes], joined: Array, lengths: Array) -> tuple[Array, Array, bool]:
    """Split the tokens that can start at a character's start into symbols.

    Return each symbol's token, the symbols in order, and whether any token is not whole UTF-8. A symbol is
    an ASCII character, or a packed range: one wide character, or all that an unfinished one can become.
    """
    owners = np.repeat(np.arange(len(texts)), lengths)
    is_wide = np.zeros(len(texts), np.bool_)
    is_wide[owners[joined >= ASCII]] = True
    wide_ids, decoded, unfinished = [], [], {}
    is_ragged = False
    for token_id in np.flatnonzero(is_wide).tolist():
        text = texts[token_id]
        try:
            characters, used = codecs.utf_8_decode(text, "strict", False)
        except UnicodeDecodeError:
            is_ragged = True
            continue
        if used < len(text):
            is_ragged = True
            first, last = _prefix_range(text[used:])
            if first > last or (first >= 0xD800 and last <= 0xDFFF):
                continue
            unfinished[token_id] = first << _SYMBOL_BITS | last
        wide_ids.append(token_id)
        decoded.append(characters)
    points = np.frombuffer("".join(decoded).encode("utf-32-le"), np.int32).astype(np.int64)
    is_plain = ~is_wide[owners]
    wide_owners = np.repeat(np.array(wide_ids, np.int64), [len(characters) for characters in decoded])
    owners = np.concatenate([owners[is_plain], wide_owners, np.array(list(unfinished), np.int64)])
    wide_symbols = np.where(points < ASCII, points, points << _SYMBOL_BITS | points)
    symbols = np.concatenate([joined[is_plain], wide_symbols, np.array(list(unfinished.values()), np.int64)])
    order = np.argsort(owners, kind="stable")
    return owners[order], symbols[order], is_ragged


def _build_slice_tables(owners: Array, symbols: Array, size: int) -> dict[str, Array]:
    is_first = np.diff(owners, prepend=-1) != 0
    narrowed = np.minimum(symbols, ASCII)  # every wide symbol is ASCII here
    starters, firsts = owners[is_first], narrowed[is_first]
    tail_lengths = np.minimum(np.bincount(owners, minlength=size)[starters] - 1, SLICE_DEPTH + 1)

    # Postings: for each ASCII character, and for any wide one, the tokens whose tails hold it; then for
    # each wide symbol, the tokens that hold it anywhere.
    is_wide = symbols >= ASCII
    wide, numbers = np.unique(symbols[is_wide], return_inverse=True)
    lists = np.concatenate([narrowed[~is_first], ASCII + 1 + numbers])
    pairs = np.sort(lists * size + np.concatenate([owners[~is_first], owners[is_wide]]))
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    starts = np.searchsorted(pairs, np.arange(ASCII + 2 + len(wide)) * size)
    postings = pairs % size
    ranges = np.zeros(len(wide), SYMBOL)
    ranges["first"], ranges["last"] = np.divmod(wide, 1 << _SYMBOL_BITS)
    return {
        "first_below": _cumulative_masks(starters, firsts + 1, ASCII + 2, size),
        "count_below": np.cumsum(np.bincount(firsts + 1, minlength=ASCII + 2)),
        "tail_within": _cumulative_masks(starters, tail_lengths, SLICE_DEPTH + 2, size),
        "tail_holds": np.stack([pack(postings[starts[n] : starts[n + 1]], size) for n in range(ASCII + 1)]),
        "ragged": pack(owners[is_wide & (symbols >> _SYMBOL_BITS != symbols % (1 << _SYMBOL_BITS))], size),
        "symbols": ranges,
        "postings": postings,
        "posting_starts": starts,
    }


def _cumulative_masks(token_ids: Array, values: Array, count: int, size: int) -> Array:
    """Return `count` masks, of which number n has the tokens whose value is at most n."""
    masks = np.zeros((count, word_count(size)), np.uint32)
    np.add.at(masks, (values, token_ids >> 5), (1 << (token_ids & 31)).astype(np.uint32))
    return np.bitwise_or.accumulate(masks).view(np.int32)


def _has_all(ids: dict[bytes, int], byte_values: range) -> bool:
    return all(bytes([byte]) in ids for byte in byte_values)


def _build_spelling_tables(
    ids: dict[bytes, int], joined: Array, symbols: Array, is_ragged: bool
) -> dict[str, Array]:
    """Say how each character is spelled: by one token, byte by byte, only within tokens, or not at all."""
    # A planned completion prefers the characters with the longest runs: `.{500}` then takes 8 tokens.
    singles = [byte for byte in range(ASCII) if bytes([byte]) in ids]
    runs = {byte: max(n for n in range(1, 129) if bytes([byte]) * n in ids) for byte in singles}
    favourites = sorted(singles, key=lambda byte: -runs[byte])
    ranks = np.full(ASCII, NONE)
    ranks[np.array(favourites, np.int64)] = range(len(favourites))

    inner = np.unique(symbols[symbols >= ASCII] >> _SYMBOL_BITS).tolist()
    whole = [point for point in inner if chr(point).encode() in ids]
    spellable = [lead for lead in _LEADS if bytes([lead]) in ids] if _has_all(ids, _CONTINUATIONS) else []
    present = np.flatnonzero(np.bincount(joined, minlength=256)).tolist()
    possible = [(byte, byte) for byte in present if byte < ASCII]
    if is_ragged:
        possible += [_prefix_range(bytes([byte])) for byte in present if byte in _LEADS]
    else:
        possible += _runs(inner)
    sets = {
        "whole": _runs(whole),
        "spellable": [_prefix_range(bytes([lead])) for lead in spellable],
        "possible": possible,
    }
    bounds = {name: np.array(CharSet(ranges).bounds) for name, ranges in sets.items()}
    return {"ranks": ranks, "favourites": np.array(favourites), **bounds}


def _runs(points: list[int]) -> list[tuple[int, int]]:
    groups = [list(group) for _, group in groupby(enumerate(points), lambda pair: pair[1] - pair[0])]
    return [(group[0][1], group[-1][1]) for group in groups]
