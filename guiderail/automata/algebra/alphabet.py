"""Unicode, cut into the classes of characters that some labels cannot tell apart.

A label is then an integer with one bit a class, so `\\w` costs what `a` does.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import lru_cache

from guiderail.automata.algebra.work import Work
from guiderail.automata.charset import ANY_CHARACTER, CharSet


def bits_of(number: int) -> Iterator[int]:
    """Yield the places of the set bits, from the lowest."""
    while number:
        lowest = number & -number
        yield lowest.bit_length() - 1
        number ^= lowest


class Alphabet:
    """The classes of `labels`, numbered by their first characters.

    Attributes:
        classes: Each class's inclusive ranges.
        bits: Each label's classes.
        everything: All classes.
    """

    def __init__(self, labels: Collection[CharSet], work: Work) -> None:
        ordered = list({*labels, ANY_CHARACTER})
        work.spend(len(ordered) ** 2 // 200)  # sets of labels and of classes are integers this wide
        toggles: dict[int, int] = {}
        for number, label in enumerate(ordered):
            work.spend(len(label.bounds))
            bit = 1 << number
            for bound in label.bounds:
                toggles[bound] = toggles.get(bound, 0) ^ bit
        ranges_by_labels: dict[int, list[tuple[int, int]]] = {}
        inside = start = 0
        for bound in sorted(toggles):
            if inside:
                ranges_by_labels.setdefault(inside, []).append((start, bound - 1))
            inside ^= toggles[bound]
            start = bound
        bits = [0] * len(ordered)
        for number, holders in enumerate(ranges_by_labels):
            work.spend(holders.bit_count() * (1 + len(ordered) // 1000))
            for holder in bits_of(holders):
                bits[holder] |= 1 << number
        self.classes = list(ranges_by_labels.values())
        self.bits = dict(zip(ordered, bits, strict=True))
        self.everything = self.bits[ANY_CHARACTER]
        self._labels = dict(zip(bits, ordered, strict=True))

    def label(self, bits: int, work: Work) -> CharSet:
        """Return the characters of some classes."""
        label = self._labels.get(bits)
        if label is None:
            ranges = [span for number in bits_of(bits) for span in self.classes[number]]
            work.spend(2 * len(ranges))
            label = self._labels[bits] = CharSet(ranges)
        return label


@lru_cache(maxsize=1024)
def single(character: str) -> CharSet:
    return CharSet.of(character)


def refine(labels: Collection[int], work: Work) -> list[tuple[int, list[int]]]:
    """Cut overlapping labels into disjoint pieces. Return each piece with the labels that hold it."""
    pieces: list[tuple[int, list[int]]] = []
    covered = 0
    for label in labels:
        if label & covered:
            work.spend(len(pieces) * (1 + covered.bit_length() // 2000))
            for number in range(len(pieces)):
                piece, holders = pieces[number]
                if shared := piece & label:
                    if shared == piece:
                        holders.append(label)
                    else:
                        pieces[number] = (piece ^ shared, holders)
                        pieces.append((shared, [*holders, label]))
        if fresh := label & ~covered:
            pieces.append((fresh, [label]))
            covered |= label
    return pieces
