"""A Pydantic field's `pattern`, rewritten for a JSON Schema so that it keeps its meaning.

Pydantic gives a pattern to Rust's `regex`, or on request to Python's `re`, and copies it into the schema,
where it is ECMA-262's. They part on `\\d`, `\\w`, `\\s`, `\\b`, `.`, flags and the syntax of classes.

Rust's tables may be of a later Unicode than Python's. So a class that depends on them leaves out the
characters that Python's do not assign.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from guiderail.automata.algebra import TEXT_END, TEXT_START, Look, word_boundary
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import Concat, Either, Expression, Repeat
from guiderail.errors import ConstraintError
from guiderail.limits import DEFAULT_LIMITS
from guiderail.patterns.characters import ASCII, IGNORECASE, Member, class_characters
from guiderail.patterns.dialects import from_lark
from guiderail.patterns.ecma import parse_pattern
from guiderail.patterns.properties import property_set, with_other_cases
from guiderail.patterns.stdlib import opcodes
from guiderail.patterns.translation import Translator
from guiderail.patterns.unicode import named_set

_CATEGORIES = "L Lu Ll Lt Lm Lo M Mn Mc N Nd Nl No P Pc Pd Ps Pe Po S Sm Sc Sk So Cf Cn".split()  # noqa: SIM905
_FEW_RANGES = 12  # a class with no more is written as its ranges
_ESCAPED_IN_JSON = CharSet([(0, 0x1F)]) | CharSet.of('"\\')
_RUST_SHORTHANDS = {
    "DIGIT": ["Nd"],
    "SPACE": ["White_Space"],
    "WORD": ["Alphabetic", "M", "Nd", "Pc", "Join_Control"],
}


def schema_pattern(pattern: str | re.Pattern[str], engine: str) -> str:
    """Return the pattern as ECMA-262 writes it, which is as it stands wherever that means the same."""
    text, flags = (pattern, 0) if isinstance(pattern, str) else (pattern.pattern, pattern.flags)
    if isinstance(pattern, str) and engine == "rust-regex":
        rust = _RustTranslator(DEFAULT_LIMITS)
        meant = _Writer(rust.by_unicode).write(
            rust.translate(from_lark(text, is_rust=True, is_verbose=False))
        )
    else:
        meant = _Writer(set()).write(Translator(DEFAULT_LIMITS).translate(text, flags))
    with suppress(ConstraintError):
        if _Writer(set()).write(parse_pattern(text, DEFAULT_LIMITS)) == meant:
            return text
    return meant


def between_quotes(pattern: str) -> str:
    """Return an ECMA-262 pattern as it must be written to search a JSON string that lies in a longer text.

    The string's quotes take the place of the text's ends. It may not hold a character that needs an escape.
    """
    return _QuotedWriter(set()).write(parse_pattern(pattern, DEFAULT_LIMITS))


def class_without(characters: str) -> str:
    """Return the class of all other characters."""
    return _class(~CharSet.of(characters))


def _rust_shorthand(name: str) -> CharSet:
    members = CharSet(
        [span for part in _RUST_SHORTHANDS[name] for span in (property_set(part) or CharSet()).ranges]
    )
    return members - named_set("Cn")


class _RustTranslator(Translator):
    """Reads Python's syntax with Rust's meanings. `by_unicode` has the classes that Unicode defines."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.by_unicode: set[CharSet] = set()

    def _folded(self, code_point: int, flags: int) -> Expression:
        return self._class(opcodes.IN, ((opcodes.LITERAL, code_point),), flags)

    def _characters(self, opcode: Any, members: tuple[Member, ...], flags: int) -> CharSet:
        if flags & ASCII:
            return super()._characters(opcode, members, flags)
        listed = tuple(member for member in members if member[0] in (opcodes.LITERAL, opcodes.RANGE))
        characters = class_characters(opcodes.IN, listed, 0) if listed else CharSet()
        if flags & IGNORECASE:
            characters = with_other_cases(characters)
        for name in [str(value) for kind, value in members if kind is opcodes.CATEGORY]:
            named = _rust_shorthand(name.rpartition("_")[2])
            characters |= ~named if "NOT" in name else named
        return ~characters if members[0][0] is opcodes.NEGATE else characters

    def _class(self, opcode: Any, members: tuple[Member, ...], flags: int) -> CharSet:
        characters = super()._class(opcode, members, flags)
        for kind, value in members:
            is_shorthand = kind is opcodes.CATEGORY and "SPACE" not in str(value) and not flags & ASCII
            if is_shorthand or (kind is opcodes.LITERAL and value in self._properties):
                self.by_unicode.add(characters)
        return characters

    def _anchor(self, code: Any, flags: int) -> Expression:
        if code is opcodes.AT_END and not flags & re.MULTILINE:
            return TEXT_END
        if code in (opcodes.AT_BOUNDARY, opcodes.AT_NON_BOUNDARY):
            word = self._class(opcodes.IN, ((opcodes.CATEGORY, opcodes.CATEGORY_WORD),), flags)
            if flags & ASCII:
                return word_boundary(word, code is opcodes.AT_NON_BOUNDARY)
            known = [Look(named_set("Cn"), behind, negated=True) for behind in (False, True)]
            return Concat((*known, word_boundary(word, code is opcodes.AT_NON_BOUNDARY)))
        return super()._anchor(code, flags)


class _Writer:
    def __init__(self, by_unicode: set[CharSet]) -> None:
        self._by_unicode = by_unicode

    def _one_character(self, node: Expression) -> tuple[CharSet, bool] | None:
        """If a node is a class or classes combined, return its characters and if Unicode defines them."""
        if isinstance(node, CharSet):
            return node, node in self._by_unicode
        if isinstance(node, str):
            return (CharSet.of(node), False) if len(node) == 1 else None
        if isinstance(node, Either):
            options = [self._one_character(option) for option in node.options]
            if len(known := list(filter(None, options))) == len(options):
                return CharSet([span for one, _ in known for span in one.ranges]), any(by for _, by in known)
        if isinstance(node, Concat) and len(node.parts) == 2 and isinstance(look := node.parts[0], Look):
            seen, read = self._one_character(look.pattern), self._one_character(node.parts[1])
            if seen and read and not look.behind:
                return read[0] - seen[0] if look.negated else read[0] & seen[0], seen[1] or read[1]
        return None

    def write(self, node: Expression) -> str:
        if one := self._one_character(node):
            return _class(one[0] - named_set("Cn") if one[1] else one[0])
        if isinstance(node, str):
            return "".join(map(_character, map(ord, node)))
        if isinstance(node, Concat):
            return "".join(map(self.write, node.parts))
        if isinstance(node, Either):
            return f"(?:{'|'.join(map(self.write, node.options))})"
        if isinstance(node, Repeat):
            body = self.write(node.body) if self._one_character(node.body) else f"(?:{self.write(node.body)})"
            count = f"{{{node.least},{'' if node.most is None else node.most}}}"
            shorter = {
                "{0,}": "*",
                "{1,}": "+",
                "{0,1}": "?",
                f"{{{node.least},{node.least}}}": f"{{{node.least}}}",
            }
            return body + shorter.get(count, count)
        assert isinstance(node, Look)
        if node is TEXT_START or node is TEXT_END:
            return "^" if node is TEXT_START else "$"
        return f"(?{'<' * node.behind}{'!' if node.negated else '='}{self.write(node.pattern)})"


class _QuotedWriter(_Writer):
    def write(self, node: Expression) -> str:
        if node is TEXT_START or node is TEXT_END:
            return '(?<=")' if node is TEXT_START else '(?=")'
        if one := self._one_character(node):
            return _class(one[0] - _ESCAPED_IN_JSON)
        if isinstance(node, str):
            return "".join(map(self.write, node))
        return super().write(node)


def _character(code_point: int, signs: str = "\\^$.|?*+()[]{}/") -> str:
    if not 0x20 <= code_point < 0x7F:
        return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\u{{{code_point:x}}}"
    return "\\" * (chr(code_point) in signs) + chr(code_point)


def _members(characters: CharSet) -> str:
    names, left = [], characters
    for name in _CATEGORIES if len(characters.ranges) > _FEW_RANGES else ():
        if named_set(name) & left and not named_set(name) - characters:
            names.append(f"\\p{{{name}}}")
            left -= named_set(name)
    ends = [dict.fromkeys(span) for span in left.ranges]
    return "".join([*names, *["-".join([_character(end, "\\^-[]") for end in pair]) for pair in ends]])


def _class(characters: CharSet) -> str:
    if len(spans := characters.ranges) == 1 and spans[0][0] == spans[0][1]:
        return _character(spans[0][0])
    if characters == ANY_CHARACTER or not characters:
        return r"[\s\S]" if characters else r"[^\s\S]"
    return min(f"[{_members(characters)}]", f"[^{_members(~characters)}]", key=len)
