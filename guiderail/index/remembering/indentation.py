"""The filter for Lark's _INDENT and _DEDENT, which it reads as Lark's `Indenter` does.

In the automaton, each of those two and the end of the newline terminal is a marked BREAK, which no text can
pass. The memory holds the columns of the open blocks, and the column that the last line has reached. At a
line's first character, the filter takes the automaton past the BREAKs that this column calls for. For
example, with blocks at the columns 0, 4 and 8, a line at column 0 passes the newline and two dedents, and a
line at column 2 is refused. Brackets need nothing here, because the grammar's front end has made a newline
inside them plain ignored text.

So at the start of a line, a token's leading blanks decide which state reads the rest of it. The mask is put
together from the shared masks of those states, one for each run of blanks that tokens start with. Only the
few tokens that this does not cover, such as those that run from one line into the next, are read one by one.
"""

from __future__ import annotations

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from guiderail.automata.names import Layout
from guiderail.automata.opcodes import BREAK
from guiderail.index.remembering.filter import Configuration, Filter, History, Screening, Symbols
from guiderail.index.remembering.reader import Reader
from guiderail.index.remembering.states import States
from guiderail.index.remembering.tokens import NO_IDS, TRIE_ROOT, TokenIds, Tokens, as_ids
from guiderail.index.tables import NONE, Words

_NEWLINE = ord("\n")
_WIDTHS = {ord(" "): 1, ord("\t"): 8}  # as in Lark's `PythonIndenter`
_BLANKS = bytes(_WIDTHS)
# An allowance of fewer tokens than this is exact, and a larger one is rounded down.
_FINELY_COUNTED = 16
# A budget expects one token to add at most this many columns before a line's first character.
_WIDEST_BLANKS = 8


class Lines(NamedTuple):
    """The filter's memory.

    Attributes:
        blocks: The column of each open block, with the outermost first.
        column: The column reached, if the text ends with a newline and any blanks. Otherwise it is None.
    """

    blocks: tuple[int, ...] = (0,)
    column: int | None = None


class _Line(NamedTuple):
    """The start of a line, once its indents or dedents have been passed.

    Attributes:
        blocks: The columns of the blocks that are then open.
        handle: The state that reads the line's first character.
        bare: That state without the branches that first read blanks or other ignored text.
    """

    blocks: tuple[int, ...]
    handle: int
    bare: int


class Indentation(Filter[Lines]):
    """Refuses a line whose indentation fits no block, and passes the indents and dedents of the others."""

    start = Lines()
    refusal = "the line's indentation would then fit no block"

    def __init__(self, states: States, slot: int) -> None:
        super().__init__(states, slot)
        self._marks = {position: name for position, name in states.names.items() if isinstance(name, Layout)}
        newlines = [name for name in self._marks.values() if name.kind == "newline"]
        newline = newlines[0] if newlines else Layout("newline")
        self._line_break, self._step = newline.line_break.encode(), newline.step.encode()
        self._takes_blank_lines = all(name.takes_blank_lines for name in newlines)
        tokens = states.tokens
        # The longest run of blanks such that it and each shorter run is one token.
        self._longest_run = next(
            count for count in range(1, 999) if self._step[:1] * (count + 1) not in tokens.trie.ids
        )
        # These tokens go past a newline and into the next line, so no one state's shared mask decides them.
        self._into_a_line = tokens.matching(
            b"\n", rb"\n[ \t]*[^ \t\r\n]" if self._takes_blank_lines else rb"\n."
        )
        self._indenting = tokens.matching(b"\n", rb"\n[ \t]*\Z")
        # The fewest tokens that a line can take. It is one only if some token holds both text and a newline.
        self._tokens_in_a_line = 1 if len(tokens.matching(b"\n", rb"\S.*\n")) else 2
        has_json = len(self._marks) < len(states.names)
        # These tokens may pass another filter's mark, so at the start of a line they are read one by one.
        self._json = np.concatenate(
            [NO_IDS, *[tokens.matching(bytes((sign,))) for sign in b'"[{:' * has_json]]
        )

    def read(self, memory: Lines | None, handle: int, byte: int, history: History) -> tuple[Lines, int]:
        blocks, column = memory = memory or Lines()
        # A byte that the newline terminal cannot read is the line's first character.
        if self._is_at_line_start(handle, memory) and (
            byte == NONE or self.states.step(handle, byte) == NONE
        ):
            line = None if byte in _WIDTHS else self._line(handle, blocks, column or 0)
            if line is None:
                return memory, NONE
            blocks, handle = line.blocks, line.handle
        if byte == _NEWLINE:
            return Lines(blocks, 0), handle
        return Lines(
            blocks, column + _WIDTHS[byte] if column is not None and byte in _WIDTHS else None
        ), handle

    def skip(self, memory: Lines, after: int, text: bytes) -> Lines | None:
        return memory if memory.column is None else None

    def at_end(self, handle: int, memory: Lines) -> int:
        """Return the state after the end of the text has closed every open block, or NONE."""
        blocks = memory.blocks
        if self._is_at_line_start(handle, memory):
            blocks, handle = self._indented(handle, blocks, memory.column or 0)
        for _ in blocks[1:]:
            handle = self._past(handle, "dedent")
        return handle

    def mask_parts(self, handle: int, memory: Lines) -> list[tuple[int, Words]]:
        """At the start of a line, return the state that each run of blanks leads to, with its tokens."""
        parts = []
        if self._to_line_start(handle, memory) is not None:
            for blanks in _by_blanks(self.states.tokens):
                after, column = self.states.follow(handle, blanks), _width(blanks)
                line = (
                    None if after == NONE else self._line(after, memory.blocks, (memory.column or 0) + column)
                )
                if line is not None:
                    parts.append(
                        (
                            line.handle,
                            _starting_a_line(self.states.tokens, blanks, self._newline_bytes(after)),
                        )
                    )
        return parts

    def screen(self, reader: Reader, config: Configuration, screening: Screening) -> None:
        lines, ends = config.memories[self.slot], as_ids(self.states.engine.eos_ids)
        judged, indenting = [self._into_a_line], [self._indenting]
        if self._to_line_start(config.handle, lines) is not None:
            blank = _blank_tokens(self.states.tokens)
            judged += [
                screening.among(self._json),
                NO_IDS if self._takes_blank_lines else screening.among(blank),
            ]
            indenting.append(blank)
        reader.judge(config, np.concatenate(judged), screening)
        # After blanks that fit no block, the only way on is to start a new line, which is a detour.
        screening.add_unproved(
            np.concatenate(indenting),
            1 + self._tokens_to(lines.blocks[-1] + 2 * len(self._step)),
            singly=True,
        )
        # The shared mask cannot know that the end of the text closes the open blocks, so EOS is decided here.
        if reader.is_complete(config):
            screening.allow(ends)
        elif not any(self.states.is_named(config.handle, each) for each in ends.tolist()):
            screening.refuse(ends)

    def plan(self, reader: Reader, config: Configuration, memory: Lines) -> Symbols | None:
        states, handle = self.states, config.handle
        if self._to_line_start(handle, memory) is not None:
            return self._cheapest_line(handle, memory)
        if states.plan(handle) != BREAK or not self._kinds(handle):
            return ()
        # The automaton's plan would pass a marked BREAK without writing the optional newline, which no real
        # text can do.
        if states.follow(handle, self._line_break) != NONE:
            return self._line_break
        return None if (bare := self._keeping(handle, "")) == NONE else (states.plan(bare),)

    def detour(self, reader: Reader, config: Configuration, memory: Lines) -> int | None:
        """Return 0, or None at a dead end. `allowance` is what accounts for the length of indentation."""
        if self._to_line_start(config.handle, memory) is None or reader.is_complete(config):
            return 0
        return None if self._cheapest_line(config.handle, memory) is None else 0

    def allowance(self, memory: Lines, tokens: int) -> int:
        """Return how many tokens the automaton's plan may take, leaving room for the indentation it omits.

        This assumes the worst: the plan's lines are as short as can be, and each but the last needs
        indentation and opens a block.
        """
        column = max(memory.blocks[-1], 0 if memory.column is None else memory.column + _WIDEST_BLANKS)

        def real(planned: int) -> int:
            lines = -(-(planned - 1) // self._tokens_in_a_line)
            return planned + lines * (1 + self._tokens_to(column + lines * len(self._step)))

        fitting = bisect_left(range(1, tokens + 1), True, key=lambda planned: real(planned) > tokens)
        # Each allowance needs masks of its own, so a large one is rounded down to a power of two.
        return min(tokens, fitting) if fitting < _FINELY_COUNTED else 1 << fitting.bit_length() - 1

    def _tokens_to(self, column: int) -> int:
        """Return the most tokens that it takes to start a new line at a column, besides the line feed's."""
        return len(self._line_break) - 1 - (-column // self._longest_run)

    def _cheapest_line(self, handle: int, memory: Lines) -> Symbols | None:
        """Return the blanks and the first symbol of the line after which it is cheapest to finish.

        Each open block is tried, and one new block. A column that more blanks cannot reach is tried on a new
        line. Return None if no line fits.
        """
        states, blocks, options, width = self.states, memory.blocks, [], _width(self._step)
        rest_of_step = self._to_line_start(handle, memory) or b""
        column = (memory.column or 0) + _width(rest_of_step)
        for target in (*blocks, max(column, blocks[-1] + width)):
            if target >= column and (target - column) % width == 0:
                blanks = rest_of_step + self._step * ((target - column) // width)
            else:
                blanks = rest_of_step + self._line_break + self._step * (target // width)
            if (after := states.follow(handle, blanks)) == NONE:
                continue
            ended = self.at_end(after, Lines(blocks, target))
            if blanks and ended != NONE and states.engine.accepts(ended):
                options.append((0, len(blanks), tuple(blanks)))
            elif (line := self._line(after, blocks, target)) is not None:
                first = states.plan(line.bare)
                if first != NONE and first not in self._newline_bytes(after):
                    options.append((states.cost(line.bare), len(blanks), (*blanks, first)))
        return min(options)[2] if options else None

    def _to_line_start(self, handle: int, memory: Lines) -> bytes | None:
        """Return the blanks that finish the current step of indentation, or None outside indentation.

        The result is empty if the newline terminal can end right here.
        """
        for count in range(len(self._step) if memory.column is not None else 0):
            after = self.states.follow(handle, self._step[:count]) if count else handle
            if after != NONE and "newline" in self._kinds(after):
                return self._step[:count]
        return None

    def _is_at_line_start(self, handle: int, memory: Lines) -> bool:
        """Return whether the newline terminal can end here, so that a line's first character may be next."""
        return memory.column is not None and "newline" in self._kinds(handle)

    def _indented(self, handle: int, blocks: tuple[int, ...], column: int) -> tuple[tuple[int, ...], int]:
        """Return the blocks and the state after a newline that ends at a column. The state may be NONE."""
        handle = self._past(handle, "newline")
        if column > blocks[-1]:
            return (*blocks, column), self._past(handle, "indent")
        while column < blocks[-1]:
            blocks, handle = blocks[:-1], self._past(handle, "dedent")
        return blocks, handle if column == blocks[-1] else NONE

    def _line(self, handle: int, blocks: tuple[int, ...], column: int) -> _Line | None:
        """Return the line that starts at a column, or None if the grammar has none there."""
        blocks, handle = self._indented(handle, blocks, column)
        if handle == NONE or (bare := self._keeping(handle, "")) == NONE:
            return None
        return _Line(blocks, self.states.step(self._keeping(handle, "text"), BREAK), bare)

    def _newline_bytes(self, handle: int) -> frozenset[int]:
        """Return the bytes that can continue the newline terminal, such as the first byte of a comment."""
        moves = self.states.byte_moves
        return self.states.recall(
            ("newline bytes", handle), lambda: frozenset(np.flatnonzero(moves(handle)[0] != NONE).tolist())
        )

    def _kinds(self, handle: int) -> frozenset[str]:
        """Return the kinds of the marked BREAKs at which a state waits."""

        def find() -> frozenset[str]:
            names = (self._marks.get(position) for _, position, _, _ in self.states.items(handle))
            return frozenset(name.kind for name in names if name)

        return self.states.recall(("kinds", handle), find)

    def _keeping(self, handle: int, kind: str) -> int:
        """Return the state without its marked BREAKs, except those of `kind`. An empty `kind` keeps none."""

        def find() -> int:
            items = self.states.items(handle)
            return self.states.state_of([item for item in items if self._kind_at(item[1]) in (kind, None)])

        return self.states.recall(("keeping", handle, kind), find)

    def _past(self, handle: int, kind: str) -> int:
        """Return the state after a marked BREAK of one kind, or NONE."""

        def find() -> int:
            waiting = self.states.state_of(
                [item for item in self.states.items(handle) if self._kind_at(item[1]) == kind]
            )
            return NONE if waiting == NONE else self.states.step(waiting, BREAK)

        return NONE if handle == NONE else self.states.recall(("past", handle, kind), find)

    def _kind_at(self, position: int) -> str | None:
        return self._marks[position].kind if position in self._marks else None


def _width(blanks: bytes) -> int:
    return sum(_WIDTHS[byte] for byte in blanks)


@lru_cache(maxsize=8)
def _by_blanks(tokens: Tokens) -> list[bytes]:
    """Return the empty run, and each run of blanks that a token starts with and follows with other text."""
    runs, found = [(b"", TRIE_ROOT)], []
    for blanks, node in runs:
        children = tokens.children(node)
        runs += [(blanks + bytes((byte,)), children[byte]) for byte in _BLANKS if byte in children]
        found += [blanks] * (not blanks or not children.keys() <= {*_BLANKS, *b"\r\n"})
    return found


@lru_cache(maxsize=8)
def _blank_tokens(tokens: Tokens) -> TokenIds:
    """Return the tokens that are blanks alone, or blanks and then the start of a newline."""
    pattern = rb"\A[ \t]+(\Z|[\r\n])"
    return np.union1d(tokens.matching(b" ", pattern), tokens.matching(b"\t", pattern))


@lru_cache(maxsize=256)
def _starting_a_line(tokens: Tokens, blanks: bytes, taken: frozenset[int]) -> Words:
    """Return a mask of the tokens that start with these blanks and then a line's first character.

    `taken` holds the bytes that would continue the newline terminal instead. With no blanks, control tokens
    start a line too.
    """
    children = tokens.children(tokens.node_of(blanks))
    found = [
        tokens.below(child) for byte, child in children.items() if byte not in taken and byte not in _BLANKS
    ]
    controls = as_ids(() if blanks else tokens.vocabulary.controls)
    return tokens.mask_of(controls, *found)
