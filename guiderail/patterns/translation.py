"""Turns the tree that Python's own parser makes of a pattern into an expression.

Only known opcodes are translated, so a construct that a later Python adds is refused, never misread.
Assertions become `Look`s, which the caller resolves.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from guiderail.automata.algebra import LAST_LINE_END, TEXT_END, TEXT_START, Look, Work, word_boundary
from guiderail.automata.charset import ANY_CHARACTER, FIRST_SURROGATE, LAST_SURROGATE, CharSet
from guiderail.automata.expression import NOTHING, Concat, Either, Expression, Repeat
from guiderail.errors import ConstraintError
from guiderail.limits import Limits
from guiderail.patterns.backreferences import Group, Reference, UnenforceableError, expand_references
from guiderail.patterns.characters import (
    ASCII,
    IGNORECASE,
    Member,
    class_characters,
    folded_literal,
    shorthand,
)
from guiderail.patterns.places import constructs, position_of
from guiderail.patterns.properties import with_other_cases
from guiderail.patterns.stand_ins import StandIns
from guiderail.patterns.stdlib import opcodes, parser

_DOTALL, _MULTILINE, _VERBOSE, _UNICODE = map(int, (re.DOTALL, re.MULTILINE, re.VERBOSE, re.UNICODE))
_KNOWN_FLAGS = ASCII | IGNORECASE | _DOTALL | _MULTILINE | _VERBOSE | _UNICODE
_LITERAL, _IN, _AT, _MAXREPEAT = opcodes.LITERAL, opcodes.IN, opcodes.AT, opcodes.MAXREPEAT
_STARTS = (opcodes.AT_BEGINNING, opcodes.AT_BEGINNING_STRING)
_ENDS = (opcodes.AT_END, opcodes.AT_END_STRING)
_NOT_NEWLINE = ~CharSet.of("\n")
_LINE_START = Look(_NOT_NEWLINE, behind=True, negated=True)
_LINE_END = Look(_NOT_NEWLINE, negated=True)
_MAY_REFER = re.compile(r"\\[1-9]|\(\?P=")
_LARGEST_MERGED_COUNT = 1 << 30
_PROPERTY_COST = 20_000
_FOLDING_COST = 2000  # in the words of `max_automaton_size` that take as long to make

_REFUSED = {
    opcodes.GROUPREF_EXISTS: ("conditional", "a conditional group", "write each case as an alternative"),
    opcodes.ATOMIC_GROUP: ("atomic", "an atomic group", "write (?:...)"),
}


class LazyRepeat(Repeat):
    """A repeat that prefers to stop. Only a grammar's terminals tell it from a greedy one."""

    __slots__ = ()


def repeat(body: Expression, least: int, most: int | None) -> Expression:
    """Return a `Repeat`, as one count where it is a repeat of a repeat that leaves no gap."""
    if least == most == 1:
        return body
    if most == 0:
        return ""
    if type(body) is Repeat:
        reach = 0 if not least else None if body.most is None else least * body.most
        if least == most or reach is None or (least + 1) * body.least <= reach + 1:
            fewest, total = (
                least * body.least,
                None if most is None or body.most is None else most * body.most,
            )
            if max(fewest, total or 0) <= _LARGEST_MERGED_COUNT:
                return Repeat(body.body, fewest, total)
    return Repeat(body, least, most)


@cache
def _boundary(is_ascii: bool, negated: bool) -> Expression:
    boundary = word_boundary(shorthand(r"\w", is_ascii), negated)
    if negated and not re.fullmatch(r"\B", ""):  # so it is before Python 3.14
        return Concat((boundary, Either((Look(ANY_CHARACTER, behind=True), Look(ANY_CHARACTER)))))
    return boundary


class Translator:
    """Translates the patterns of one constraint, which share its limits.

    Attributes:
        has_assertions: Whether any result so far holds a `Look`.
        has_lazy_repeats: Whether any holds a `LazyRepeat`, which takes `keeps_laziness`.
    """

    def __init__(self, limits: Limits, *, keeps_laziness: bool = False) -> None:
        self.has_assertions = self.has_lazy_repeats = False
        self._limits = limits
        self._keeps_laziness = keeps_laziness
        self._classes: dict[tuple[Any, tuple[Member, ...], int], CharSet] = {}
        self._class_words = 0
        self._pattern = ""
        self._is_verbose = False
        self._lookbehinds = self._possessives = 0
        self._properties = StandIns("", False)
        self._references: list[int] = []  # their positions, last first
        self._has_references = False
        self._work = Work(limits)

    def translate(self, pattern: str, flags: int = 0, *, is_whole_text: bool = False) -> Expression:
        """Translate `pattern`. If it is the whole text, anchors at its very ends say nothing."""
        self._pattern, self._is_verbose = pattern, bool(flags & _VERBOSE)
        self._lookbehinds = self._possessives = 0
        try:
            tree = self._parse(flags)
            items = tree.data
            if is_whole_text and items and items[0][0] is _AT and items[0][1] in _STARTS:
                items = items[1:]
            if is_whole_text and items and items[-1][0] is _AT and items[-1][1] in _ENDS:
                items = items[:-1]
            expression = self._sequence(items, tree.state.flags)
            return expand_references(expression, self._work) if self._has_references else expression
        except UnenforceableError as error:
            raise self._error("a backreference", error.position, f" cannot be enforced: {error}") from None
        except RecursionError:
            raise self._limits.exceeded("max_nesting", "the depth of the regex's groups") from None

    def caseless(self, text: str) -> Expression:
        """Return what `(?i:text)` would translate to, if `text` were escaped."""
        if len(text) > 1 and text.isascii() and text.isalpha():  # so no two parts are plain text to join
            return Concat([folded_literal(letter, IGNORECASE) for letter in text.encode()])
        return self._sequence([(_LITERAL, ord(character)) for character in text], IGNORECASE)

    def _parse(self, flags: int) -> Any:
        pattern, limits = self._pattern, self._limits
        if len(pattern) > limits.max_constraint_size:
            raise limits.exceeded("max_constraint_size", "the regex's length")
        if len(pattern) > limits.max_regex_size:
            raise limits.exceeded("max_regex_size", "the regex's length")
        if pattern.count("(") > limits.max_nesting:
            for _, match, depth in constructs(pattern, self._is_verbose):
                if depth > limits.max_nesting:
                    error = limits.exceeded("max_nesting", f"the depth of groups at position {match.start()}")
                    error.position = match.start()
                    raise error
        self._properties = StandIns(pattern, self._is_verbose)
        self._spend_on_classes(_PROPERTY_COST * len(self._properties))
        places = constructs(pattern, self._is_verbose) if _MAY_REFER.search(pattern) else ()
        self._references = [match.start() for kind, match, _ in places if kind == "backreference"][::-1]
        self._has_references = bool(self._references)
        try:
            tree = parser.parse(self._properties.pattern, flags)
        except re.error as error:
            raise self._error(error.msg[:200], error.pos or 0) from None
        except (OverflowError, ValueError, Warning) as error:  # a warning, where warnings are errors
            raise self._unplaced_error(error) from None
        if tree.state.flags & ~_KNOWN_FLAGS:
            raise self._error("only the flags a, i, m, s, u and x are supported", 0)
        return tree

    def _error(self, fault: str, position: int, advice: str = "") -> ConstraintError:
        return ConstraintError(f"{fault} at position {position}{advice}", position=position)

    def _unplaced_error(self, error: Exception) -> ConstraintError:
        for kind, match, _ in constructs(self._pattern, self._is_verbose):
            counts = re.findall(r"\d+", match[0]) if kind in ("count", "possessive") else []
            if any(len(count) > 20 or int(count) >= _MAXREPEAT for count in counts):
                return self._error("the repetition number is too large", match.start())
        return ConstraintError(str(error)[:200], position=0)

    def _refusal(self, kind: str, number: int, fault: str, advice: str) -> ConstraintError:
        return self._error(fault, position_of(kind, number, self._pattern, self._is_verbose), advice)

    def _sequence(self, items: Sequence[tuple[Any, Any]], flags: int) -> Expression:
        parts: list[Expression] = []
        literal: list[str] = []
        for opcode, value in items:
            if opcode is not _LITERAL:
                part = self._item(opcode, value, flags)
            elif FIRST_SURROGATE <= value <= LAST_SURROGATE:
                part = self._class(_IN, ((opcode, value),), flags)
            else:
                part = self._folded(value, flags) if flags & IGNORECASE else chr(value)
            if type(part) is str:
                literal.append(part)
                continue
            if literal:
                parts.append("".join(literal))
                literal.clear()
            parts.append(part)
        if literal or not parts:
            parts.append("".join(literal))
        return parts[0] if len(parts) == 1 else Concat(parts)

    def _folded(self, code_point: int, flags: int) -> Expression:
        return folded_literal(code_point, flags & (ASCII | IGNORECASE))

    def _repeated(self, flags: int, text: str | None) -> Expression:
        """Return what a backreference matches. With case ignored, `re` compares in lower case."""
        if text is None or not flags & IGNORECASE:
            return NOTHING if text is None else text
        again = re.compile(r"(.)\1", flags & (ASCII | IGNORECASE) | _DOTALL)
        parts = []
        for one in text:
            spans = with_other_cases(CharSet.of(one)).ranges
            cases = [chr(case) for first, last in spans for case in range(first, last + 1)]
            parts.append(CharSet.of(case for case in cases if again.match(one + case)))
        return Concat(parts)

    def _item(self, opcode: Any, value: Any, flags: int) -> Expression:
        if opcode is _IN:
            return self._class(opcode, tuple(value), flags)
        if opcode is opcodes.MAX_REPEAT or opcode is opcodes.MIN_REPEAT:
            least, most = value[0], None if value[1] == _MAXREPEAT else value[1]
            body = self._sequence(value[2].data, flags)
            if self._keeps_laziness and opcode is opcodes.MIN_REPEAT:
                self.has_lazy_repeats = True
                return LazyRepeat(body, least, most)
            return repeat(body, least, most)
        if opcode is opcodes.SUBPATTERN:
            number, added, removed, tree = value
            if added & (ASCII | _UNICODE):
                flags &= ~(ASCII | _UNICODE)
            body = self._sequence(tree.data, (flags | added) & ~removed)
            return Group(body, number) if number and self._has_references else body
        if opcode is opcodes.GROUPREF:
            return Reference(value, self._references.pop(), partial(self._repeated, flags))
        if opcode is opcodes.BRANCH:
            return Either([self._sequence(tree.data, flags) for tree in value[1]])
        if opcode is opcodes.ANY:
            return ANY_CHARACTER if flags & _DOTALL else _NOT_NEWLINE
        if opcode is opcodes.NOT_LITERAL:
            return self._class(opcode, ((opcodes.NEGATE, None), (_LITERAL, value)), flags)
        if opcode is opcodes.FAILURE:
            return NOTHING
        if opcode in _REFUSED:
            kind, name, advice = _REFUSED[opcode]
            raise self._refusal(kind, 0, name, f" cannot be enforced: {advice}")
        self.has_assertions = True
        if opcode is _AT:
            return self._anchor(value, flags)
        if opcode is opcodes.ASSERT or opcode is opcodes.ASSERT_NOT:
            return self._lookaround(
                value[1], flags, behind=value[0] < 0, negated=opcode is opcodes.ASSERT_NOT
            )
        if opcode is opcodes.POSSESSIVE_REPEAT:
            return self._possessive(value[0], value[1], self._sequence(value[2].data, flags))
        raise self._unknown(opcode)

    def _unknown(self, opcode: Any) -> ConstraintError:
        return ConstraintError(f"the regex uses a construct that cannot be enforced: {opcode}", position=0)

    def _class(self, opcode: Any, members: tuple[Member, ...], flags: int) -> CharSet:
        if not self._properties:
            return self._characters(opcode, members, flags)
        named = [self._properties.get(value) if kind is _LITERAL else None for kind, value in members]
        if not any(named):
            return self._characters(opcode, members, flags)
        plain = tuple(one for one, found in zip(members, named, strict=True) if not found)
        is_negated = members[0][0] is opcodes.NEGATE
        characters = self._characters(_IN, plain[is_negated:], flags) if plain[is_negated:] else CharSet()
        for those, is_opposite in filter(None, named):
            self._spend_on_classes(len(those.bounds) * (10 if flags & IGNORECASE else 2))
            those = with_other_cases(those) if flags & IGNORECASE else those
            characters |= ~those if is_opposite else those
        return ~characters if is_negated else characters

    def _characters(self, opcode: Any, members: tuple[Member, ...], flags: int) -> CharSet:
        key = (opcode, members, flags & (ASCII | IGNORECASE))
        characters = self._classes.get(key)
        if characters is None:
            try:
                characters = self._classes[key] = class_characters(*key)
            except KeyError as error:
                raise self._unknown(error) from None
            self._spend_on_classes(2 * len(characters.bounds))
            if flags & IGNORECASE:  # `re` folds a range one character at a time
                spans = [value for kind, value in members if kind is opcodes.RANGE]
                self._spend_on_classes(
                    _FOLDING_COST + sum(min(last - first, 0xFFFF) for first, last in spans)
                )
        return characters

    def _spend_on_classes(self, words: int) -> None:
        self._class_words += words
        if self._class_words > self._limits.max_automaton_size:
            raise self._limits.exceeded("max_automaton_size", "the size of the character classes")

    def _anchor(self, code: Any, flags: int) -> Expression:
        if code in _STARTS:
            return _LINE_START if code is opcodes.AT_BEGINNING and flags & _MULTILINE else TEXT_START
        if code is opcodes.AT_END:
            return _LINE_END if flags & _MULTILINE else LAST_LINE_END
        if code is opcodes.AT_END_STRING:
            return TEXT_END
        if code is opcodes.AT_BOUNDARY or code is opcodes.AT_NON_BOUNDARY:
            return _boundary(bool(flags & ASCII), code is opcodes.AT_NON_BOUNDARY)
        raise self._unknown(code)

    def _lookaround(self, tree: Any, flags: int, *, behind: bool, negated: bool) -> Look:
        number = self._lookbehinds
        self._lookbehinds += behind
        pattern = self._sequence(tree.data, flags)
        if behind and len(set(tree.getwidth())) > 1:
            raise self._refusal(
                "lookbehind", number, "a lookbehind", " must have a fixed width, as in Python"
            )
        return Look(pattern, behind, negated)

    def _possessive(self, least: int, most: int, body: Expression) -> Expression:
        """Of one character, it stops only at its bound, or where no such character follows."""
        if not isinstance(body, CharSet) and not (isinstance(body, str) and len(body) == 1):
            advice = " can be enforced only on a single character or class: drop its last +"
            raise self._refusal("possessive", self._possessives, "a possessive repeat", advice)
        self._possessives += 1
        no_more = Look(body, negated=True)
        if most == _MAXREPEAT:
            return Concat((Repeat(body, least), no_more))
        if least == most:
            return repeat(body, most, most)
        return Either((repeat(body, most, most), Concat((repeat(body, least, most - 1), no_more))))
