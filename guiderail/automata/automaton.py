"""A compiled constraint, as it is stored and sent. It depends on no vocabulary.

The bytes are little-endian 32-bit words: the format version, the number of code words and the number of
classes; the code (see `opcodes`); for each class, the end of its bounds; and all the classes' bounds.
Version 2, for an automaton that has marks or deals in whole tokens, goes on with its `names` and their size.
Versions 3 and 4 are 1 and 2 with terminal ends in the code.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable
from functools import cached_property

from guiderail.automata import opcodes as op
from guiderail.automata.names import Mark, Names, Quoted, Tokens, read_names
from guiderail.errors import StoreError

LATEST_VERSION = 4
HEADER = struct.Struct("<3i")


def version_of(*, has_names: bool, has_terminal_ends: bool) -> int:
    return 1 + has_names + 2 * has_terminal_ends


class Automaton:
    """Immutable. Its code is validated when an `Index` links it to a vocabulary.

    Attributes:
        has_names: Whether it has the format with `names`, as it does if it deals in whole tokens at all.
        program: The bytes that kernels read: all but the names.
    """

    def __init__(self, data: bytes) -> None:
        self._data = self.program = data
        self.code_size: int
        self.class_count: int
        version, self.code_size, self.class_count = HEADER.unpack_from(data)
        self.has_names: bool = version in (2, 4)
        self.has_terminal_ends: bool = version in (3, 4)
        if self.has_names:
            self.program = data[: -4 * (1 + int.from_bytes(data[-4:], "little"))]

    @classmethod
    def from_bytes(cls, data: bytes) -> Automaton:
        if len(data) < HEADER.size or len(data) % 4:
            raise StoreError(f"an automaton cannot be {len(data)} bytes long")
        version, code_size, class_count = HEADER.unpack_from(data)
        if not 1 <= version <= LATEST_VERSION:
            raise StoreError(
                f"the automaton has format {version}; this guiderail reads up to {LATEST_VERSION}"
            )
        automaton = cls(bytes(data))
        if (
            code_size < 2
            or class_count < 0
            or HEADER.size + 4 * (code_size + class_count) > len(automaton.program)
        ):
            raise StoreError("the automaton's header does not fit its length")
        return automaton

    def to_bytes(self) -> bytes:
        return self._data

    @cached_property
    def names(self) -> Names:
        return read_names(self._data[len(self.program) : -4]) if self.has_names else []

    @cached_property
    def marks(self) -> dict[int, Mark]:
        """The marks, by their positions."""
        return {position: name for position, name in self.names if isinstance(name, Mark)}

    @property
    def has_quotes(self) -> bool:
        return any(isinstance(name, Quoted) for name in self.marks.values())

    @property
    def has_tokens(self) -> bool:
        """Whether it names whole tokens, which a vocabulary must give ids to."""
        return len(self.names) > len(self.marks)

    def without(self, positions: Iterable[int]) -> Automaton:
        """Return a copy in which the characters at these positions match nothing."""
        data = bytearray(self._data)
        for position in positions:
            struct.pack_into("<i", data, HEADER.size + 4 * position, op.FAIL)
        return Automaton(bytes(data))

    @property
    def needs_tokenizer(self) -> bool:
        """Whether the texts that match depend on the vocabulary. A marker can always be spelled out."""
        code, position = memoryview(self.program)[HEADER.size :].cast("i"), 0
        while position < self.code_size and code[position] != op.SPEND:
            position += op.WIDTHS[max(-code[position], 0)]
        return position < self.code_size or any(isinstance(name, Tokens) for _, name in self.names)

    @cached_property
    def id(self) -> str:
        """The SHA-256 of the bytes, in hexadecimal."""
        return hashlib.sha256(self._data).hexdigest()
