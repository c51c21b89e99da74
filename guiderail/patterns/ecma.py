"""Parses a regular expression as ECMA-262 reads it, by code points, into an expression with assertions.

Python's parser reads `[]`, `[^]`, `\\cA`, `\\u{...}`, `\\p{...}` and `(?<name>` otherwise or not at all, so
this is a recursive descent of its own. It is lenient where browsers are (a stray `{` or `\\_` is literal).

Schemas are also written from Python, Ruby, Go and Java. A spelling of theirs that ECMA-262 lacks is read if
its meaning is plain, as that of `\\A` is. One on which they differ is refused, such as `\\h` or the flag `m`.
"""

from __future__ import annotations

import re
from functools import partial

from guiderail.automata.algebra import TEXT_END, TEXT_START, Look, Work, word_boundary
from guiderail.automata.charset import ANY_CHARACTER, MAX_CODE_POINT, CharSet
from guiderail.automata.expression import Concat, Either, Expression, Repeat
from guiderail.errors import ConstraintError
from guiderail.limits import Limits
from guiderail.patterns.backreferences import Group, Reference, UnenforceableError, expand_references
from guiderail.patterns.properties import MOST_PROPERTIES, PROPERTY_ADVICE, property_set, with_other_cases

_DIGIT = CharSet([(0x30, 0x39)])
_WORD = CharSet([(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)])
_LINE_END = CharSet.of("\n\r\u2028\u2029")
_SPACE = _LINE_END | CharSet.of("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff") | CharSet([(0x2000, 0x200A)])
_DOT = ~_LINE_END
_CLASSES = {"d": _DIGIT, "D": ~_DIGIT, "w": _WORD, "W": ~_WORD, "s": _SPACE, "S": ~_SPACE}
_ANCHORS = {"^": TEXT_START, "\\A": TEXT_START, "$": TEXT_END, "\\z": TEXT_END, "\\Z": TEXT_END}
_CONTROLS = {"a": 7, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "e": 27}
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_LOOKS = {"?=": (False, False), "?!": (False, True), "?<=": (True, False), "?<!": (True, True)}

_PLAIN_RUN = re.compile(r"[^\\^$.|?*+()\[{]+(?![?*+{])|[^\\^$.|?*+()\[{]")
_BRACES = re.compile(r"\{([0-9]{1,18})(,([0-9]{0,18}))?\}")
_ANCHOR = re.compile(r"[$^]|\\[AzZ]")
_COMMENTS = re.compile(r"(?:\(\?#[^)]*\))+")
_LEADING_FLAGS = re.compile(r"(?:\^|\\A)?(\(\?[is]+\))")
_SCOPED_FLAGS = re.compile(r"\?(?=[is-])([is]*)(?:-([imsx]+))?:")
_GROUP_KIND = re.compile(r"\?(?::|<?[=!]|P?<([\w$]+)>)")
_REFERENCE = re.compile(r"\\([1-9][0-9]{0,8})|\\k<([\w$]+)>|\(\?P=(\w+)\)")
_HEX = re.compile(
    r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    r"|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|[ux]\{([0-9a-fA-F]{1,8})\}|U([0-9a-fA-F]{8})"
)
_PROPERTY = re.compile(r"\{([\w=]+)\}|([A-Z])")


def parse_pattern(pattern: str, limits: Limits) -> Expression:
    parser = _Parser(pattern, limits)
    expression = parser.alternatives(0)
    if parser.place < len(pattern):
        raise parser.error("a ) closes nothing")
    try:
        return expand_references(expression, Work(limits)) if parser.may_refer else expression
    except UnenforceableError as error:
        parser.place = error.position
        raise parser.error(f"a backreference cannot be enforced: {error}") from None


def _literal(ignores_case: bool, text: str | None) -> Expression:
    """Return a literal text. None is what a backreference to a group that took no part stands for."""
    if not ignores_case or not text:
        return text or ""
    return Concat([with_other_cases(CharSet.of(letter)) for letter in text])


class _Parser:
    def __init__(self, pattern: str, limits: Limits) -> None:
        self.text = pattern
        self.limits = limits
        self.place = 0
        self.flags: set[str] = set()  # those of "i" and "s" that hold at this place
        self.may_refer = bool(re.search(r"\\[1-9k]|\(\?P=", pattern))
        self.groups: list[str | None] = [None]  # their names, by number
        self.properties: set[str] = set()

    @property
    def ignores_case(self) -> bool:
        return "i" in self.flags

    def error(self, problem: str, back: int = 0) -> ConstraintError:
        return ConstraintError(f"at position {self.place - back} of the pattern, {problem}")

    def take(self, text: str) -> bool:
        found = self.text.startswith(text, self.place)
        self.place += len(text) * found
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.place)
        if found:
            self.place = found.end()
        return found

    def next(self, otherwise: str) -> str:
        if self.place == len(self.text):
            raise self.error(otherwise)
        self.place += 1
        return self.text[self.place - 1]

    def alternatives(self, depth: int) -> Expression:
        if depth > self.limits.max_nesting:
            raise self.limits.exceeded("max_nesting", "the pattern's nesting")
        options = [self.sequence(depth)]
        while self.take("|"):
            options.append(self.sequence(depth))
        return options[0] if len(options) == 1 else Either(options)

    def sequence(self, depth: int) -> Expression:
        parts: list[Expression] = []
        self.skip_remarks()
        while self.text[self.place : self.place + 1] not in ("", "|", ")"):
            atom = self.atom(depth)
            self.skip_remarks()
            if counts := self.quantifier():
                self.take("?")  # lazy or greedy, the same texts have a match
                atom = Repeat(atom, *counts)
                self.skip_remarks()
            parts += atom.parts if isinstance(atom, Concat) else [atom]
        return parts[0] if len(parts) == 1 else Concat(parts)

    def skip_remarks(self) -> None:
        """Pass over what matches nothing: comments, and the flags that the pattern starts with."""
        if self.text.startswith("(?", self.place):
            if (leading := _LEADING_FLAGS.match(self.text)) and leading.start(1) == self.place:
                self.flags, self.place = set(leading[1][2:-1]), leading.end()
            self.match(_COMMENTS)

    def quantifier(self) -> tuple[int, int | None] | None:
        sign = self.text[self.place : self.place + 1]
        if sign in _QUANTIFIERS:
            self.place += 1
            return _QUANTIFIERS[sign]
        if sign != "{":
            return None
        if braces := self.match(_BRACES):
            least = int(braces[1])
            most = least if not braces[2] else int(braces[3]) if braces[3] else None
            if most is not None and most < least:
                raise self.error("a repeat's bounds are in the wrong order", len(braces[0]))
            return least, most
        if re.compile(r"\{[0-9]*,?[0-9]+,?\}").match(self.text, self.place):
            raise self.error("a repeat lacks its lower bound, or has a huge one: write {0,n}")
        return None

    def atom(self, depth: int) -> Expression:
        if run := self.match(_PLAIN_RUN):
            return _literal(self.ignores_case, run[0])
        if self.quantifier():
            raise self.error("there is nothing to repeat", 1)
        if anchor := self.match(_ANCHOR):
            return _ANCHORS[anchor[0]]
        if found := self.match(_REFERENCE):
            name = found[2] or found[3]
            if name and self.groups.count(name) != 1:
                raise self.error("a backreference must name one earlier group", len(found[0]))
            number = int(found[1] or self.groups.index(name))
            return Reference(number, found.start(), partial(_literal, self.ignores_case))
        sign = self.next("")
        if sign == "(":
            return self.group(depth)
        if sign == "[":
            return self.character_class()
        if sign == ".":
            return ANY_CHARACTER if "s" in self.flags else _DOT
        if sign != "\\":
            return sign
        if self.take("b") or self.take("B"):
            return word_boundary(_WORD, negated=self.text[self.place - 1] == "B")
        escaped = self.escape()
        if isinstance(escaped, CharSet):
            return escaped
        return _literal(self.ignores_case, chr(escaped)) if escaped in ANY_CHARACTER else CharSet()

    def group(self, depth: int) -> Expression:
        start = self.place - 1
        outer_flags = self.flags
        if scoped := self.match(_SCOPED_FLAGS):
            self.flags = (outer_flags | set(scoped[1])) - set(scoped[2] or "")
        kind = None if scoped else self.match(_GROUP_KIND)
        if not scoped and not kind and self.take("?"):
            problem = (
                "ECMA-262 has no such group, and the only flags are i and s, at the start or as (?i:...)"
            )
            raise self.error(problem, 2)
        number = len(self.groups) if self.may_refer and not scoped and (not kind or kind[1]) else 0
        self.groups += [kind and kind[1]] * bool(number)
        body = self.alternatives(depth + 1)
        self.flags = outer_flags
        if not self.take(")"):
            raise self.error("a ( is never closed", self.place - start)
        if number:
            return Group(body, number)
        return Look(body, *_LOOKS[kind[0]]) if kind and kind[0] in _LOOKS else body

    def character_class(self) -> CharSet:
        negated = self.take("^")
        ranges: list[tuple[int, int]] = []
        classes: list[tuple[int, int]] = []
        while not self.take("]"):
            members = [self.class_member()]
            if not self.text.startswith("-]", self.place) and self.take("-"):
                first, last = members[0], self.class_member()
                if isinstance(first, int) and isinstance(last, int):
                    if last < first:
                        raise self.error("a range's ends are in the wrong order", 1)
                    ranges.append((first, last))
                    continue
                members += [ord("-"), last]
            for member in members:
                if isinstance(member, int):
                    ranges.append((member, member))
                else:
                    classes += member.ranges
        if self.ignores_case:
            ranges = with_other_cases(CharSet(ranges)).ranges
        return ~CharSet(ranges + classes) if negated else CharSet(ranges + classes)

    def class_member(self) -> int | CharSet:
        sign = self.next("a [ is never closed")
        if sign != "\\":
            return ord(sign)
        return 8 if self.take("b") else self.escape()

    def escape(self) -> int | CharSet:
        """Read what follows a backslash: a code point or a class."""
        if digits := self.match(_HEX):
            if digits[1]:
                return 0x10000 + (int(digits[1], 16) - 0xD800 << 10) + int(digits[2], 16) - 0xDC00
            code_point = int(digits[3] or digits[4] or digits[5] or digits[6], 16)
            if code_point > MAX_CODE_POINT:
                raise self.error("the code point is past U+10FFFF", len(digits[0]) + 1)
            return code_point
        sign = self.next("it ends in a backslash")
        following = self.text[self.place : self.place + 1]
        if sign in _CLASSES:
            return _CLASSES[sign]
        if sign in _CONTROLS:
            return _CONTROLS[sign]
        if sign == "0" and not following.isdigit():
            return 0
        if sign == "c" and following.isascii() and following.isalpha():
            return ord(self.next("")) % 32
        if sign in "pP" and (found := self.match(_PROPERTY)):
            name, back = found[1] or found[2], len(found[0]) + 2
            if self.ignores_case:
                raise self.error("dialects differ on \\p under (?i): remove the flag", back)
            self.properties.add(name)
            if len(self.properties) > MOST_PROPERTIES:
                raise self.error(f"it names over {MOST_PROPERTIES} Unicode properties", back)
            members = property_set(name)
            if members is None:
                problem = f"the Unicode property {name[:40]} is not known: {PROPERTY_ADVICE}"
                raise self.error(problem, back)
            return members if sign == "p" else ~members
        if sign in "0123456789":
            raise self.error("an octal escape is not supported: write \\xHH", 2)
        if sign.isascii() and sign.isalpha():
            raise self.error(f"ECMA-262 has no escape \\{sign}", 2)
        return ord(sign)
