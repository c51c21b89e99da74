"""The expression tree that every front end produces. It describes a set of texts, by characters.

A plain `str` is literal text and a `CharSet` is one character. Control tokens spell neither: only `Tokens`
and a `Marker` allow them. Any part may match nothing (`NOTHING`, an empty `CharSet`, a rule that never
ends): the engine prunes what cannot be finished, so front ends need not.

A node that appears twice is assembled twice. Put what is large and shared in a `Rule`, which is assembled
once. Nodes are never changed after they are built (`Rule.body` aside), so constants may be reused freely.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

from guiderail.automata.automaton import Automaton
from guiderail.automata.charset import CharSet
from guiderail.automata.names import Mark, Marker, Tokens


@dataclass(slots=True, eq=False)
class Concat:
    """Each part in turn."""

    parts: Sequence[Expression]


@dataclass(slots=True, eq=False)
class Either:
    """Any one of the options. Literal options are merged into a trie, so thousands are cheap."""

    options: Sequence[Expression]


@dataclass(slots=True, eq=False)
class Repeat:
    """`body`, from `least` to `most` times (None: without end). It is counted, so any bound is cheap."""

    body: Expression
    least: int = 0
    most: int | None = None


@dataclass(slots=True, eq=False, repr=False)
class Rule:
    """A call of `body`, which may be set later and may lead back here: any recursion is allowed."""

    body: Expression = ""
    name: str = ""
    assembled: object = None  # the assembler's memo: a rule that outlives one constraint is assembled once

    def __repr__(self) -> str:
        return f"Rule({self.name!r})"


@dataclass(slots=True, eq=False)
class Graph:
    """A nondeterministic automaton whose edges are expressions. It starts in state 0.

    Attributes:
        edges: For each state, its (label, target) pairs. The label "" is a free move.
        accepting: The states in which it may end.
        most: If set, a path may take at most this many edges whose label is not "". No other label may
            then match the empty text. It is counted, so any bound is cheap.
    """

    edges: Sequence[Sequence[tuple[Expression, int]]]
    accepting: Collection[int]
    most: int | None = None


@dataclass(slots=True, eq=False)
class Span:
    """A graph within which at most `tokens` tokens may read anything; at least 1.

    Its labels are characters and `Tokens`. If the tokens run out where no way is left, it ends there,
    whether or not its state accepts. If it `is_cut` it does so whatever other ways are left, and may also
    end where each character that could come next has more bytes than it has tokens.
    """

    graph: Graph
    tokens: int
    is_cut: bool = False


class Break:
    """No text, and a token must end here."""


@dataclass(slots=True, frozen=True)
class TerminalEnd:
    """No text: a grammar's terminal ends here. `opcodes` has the kinds.

    A grammar with these finishes with an EXITING one, and has none in an `Unordered` or a counted `Graph`.

    Attributes:
        charge: Characters that may be needed to part this terminal from the next. 0 if it can be empty.
    """

    kind: int
    charge: int = 0


class Presence(IntEnum):
    """How often a member of `Unordered` occurs."""

    OPTIONAL = 0  # at most once
    REQUIRED = 1  # exactly once
    REPEATABLE = 2  # any number of times
    LEADING = 3  # exactly once, and before every member that is listed after it


@dataclass(slots=True, eq=False)
class Unordered:
    """Members in any order that their `Presence` allows, with `separator` between them. None may be empty.

    The members seen so far are part of the run-time state, so no subset is built up front.

    Attributes:
        least: How many *distinct* members must occur: a repeatable one counts once.
        most: How many occurrences there may be in all: a repeatable one counts each time.
    """

    members: Sequence[tuple[Expression, Presence]]
    separator: Expression
    least: int = 0
    most: int | None = None


@dataclass(slots=True, eq=False)
class Besides:
    """Any text over `alphabet`, the empty one too, that is not one of `words`.

    An open object's other keys need this, and the engine knows that all of `alphabet` stays allowed
    inside it, which makes its masks far cheaper than those of the same language as a `Graph`.

    Attributes:
        words: The texts left out. Those with a character outside `alphabet` change nothing.
        rest: If set, what follows the first character that parts from every word, in place of any text
            over `alphabet`. It must match at least all such texts, and may add to them (escapes, say).
        escape: If set, one more way to part from the words at any point, which `rest` then follows.
    """

    words: Collection[str]
    alphabet: CharSet
    rest: Expression | None = None
    escape: Expression | None = None


# An `Automaton` stands for its own constraint, which is pasted in and not compiled again.
Expression: TypeAlias = (
    str | CharSet | Concat | Either | Repeat | Rule | Graph | Unordered | Besides
    | Tokens | Marker | Mark | Span | Break | TerminalEnd | Automaton
)  # fmt: skip

NOTHING = Either(())
