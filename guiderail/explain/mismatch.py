"""Where a text leaves a constraint, and what could have come there instead.

The text is fed to an index over the 256 bytes, so the verdict depends on no tokenizer. Only a constraint that
names or counts tokens needs a model's.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import cache

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

from guiderail.automata.charset import CharSet
from guiderail.compiler import compile
from guiderail.constraints import Constraint, JsonSchema
from guiderail.constraints.schema_text import dump_schema, parse_json, pointer_of
from guiderail.errors import ConstraintError, TokenError
from guiderail.explain.notation import describe_characters, describe_token
from guiderail.explain.pointer import pointer_at
from guiderail.explain.tokens import Explorer
from guiderail.index.cursor import Cursor
from guiderail.index.index import NO_SOURCE, Index
from guiderail.limits import DEFAULT_LIMITS, Limits
from guiderail.vocabulary.vocabulary import Vocabulary

END_OF_TEXT = "the end of the text"

_EOS = 256
_MOST_WORDS = 12  # past this many next characters, they are shown as a class and not followed further
_LONGEST_WORD = 40
_LONGEST_HINT = 160
_MOST_PREFIXES = 64  # of multi-byte characters, tried to list them


@dataclass(frozen=True)
class Mismatch:
    """The first place at which no match can go on as the text does.

    Attributes:
        position: Offset in the text, in characters from 0.
        found: The character there, or None if the text ends too soon.
        expected: What may come there: quoted texts, classes, or the end.
        pointer: For a schema, the JSON pointer of the place in the text.
        hint: The keyword that the value breaks, or why JSON that may be valid fails all the same.
    """

    position: int
    line: int
    column: int
    found: str | None
    expected: list[str]
    pointer: str | None = None
    hint: str | None = None


@cache
def _bytes() -> Vocabulary:
    return Vocabulary.from_tokens([*(bytes([byte]) for byte in range(256)), None], eos_ids=[_EOS])


def with_source(index: Index, quote_from: str | None) -> Index:
    if quote_from is None and index.automaton.has_quotes:
        raise ConstraintError(NO_SOURCE.replace("quote_from", "--quote-from"))
    return index if quote_from is None else index.quoting(quote_from)


def find_mismatch(
    constraint: Constraint, text: str, limits: Limits = DEFAULT_LIMITS, quote_from: str | None = None
) -> Mismatch | None:
    """Return where `text` fails `constraint`, or None if it matches."""
    cursor, position = _follow(constraint, text, limits, quote_from)
    if position is None:
        return None
    mismatch = _mismatch(text, position, _expected(cursor))
    if isinstance(constraint, JsonSchema):
        pointer = pointer_at(text, position, may_close=any(map(cursor.allows, b",]}")))
        return replace(mismatch, pointer=pointer, hint=_hint(constraint, text, limits, quote_from))
    return mismatch


def find_token_mismatch(index: Index, text: str) -> Mismatch | None:
    """The same in a model's tokens. The text matches if any way of cutting it into them does."""
    explorer, data = Explorer(index, _MOST_WORDS), text.encode(errors="surrogatepass")
    cursor, offset, *_ = explorer.follow(data)
    if offset == len(data) and cursor.is_complete:
        return None
    allowed = explorer.allowed(cursor)
    expected = [describe_token(index.vocabulary.spelling(token_id)) for token_id in allowed.examples]
    if allowed.count > len(expected):
        expected = [f"one of {allowed.count:,} tokens"]
    position = len(data[:offset].decode(errors="ignore"))
    return _mismatch(text, position, expected + [END_OF_TEXT] * allowed.eos)


def _mismatch(text: str, position: int, expected: list[str]) -> Mismatch:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return Mismatch(position, line, column, text[position : position + 1] or None, expected)


def _follow(
    constraint: Constraint, text: str, limits: Limits, quote_from: str | None
) -> tuple[Cursor, int | None]:
    """Return a cursor past all of `text` that it allows, and where that is unless the text matches."""
    cursor = with_source(compile(constraint, _bytes(), limits=limits), quote_from).cursor()
    for position, character in enumerate(text):
        for taken, byte in enumerate(character.encode(errors="surrogatepass")):
            try:
                cursor.advance(byte)
            except TokenError:
                if taken:
                    cursor.rollback(taken)
                return cursor, position
    return cursor, None if cursor.is_complete else len(text)


def _after(cursor: Cursor, data: bytes) -> Cursor:
    cursor = cursor.copy()
    for byte in data:
        cursor.advance(byte)
    return cursor


def _next_characters(cursor: Cursor) -> tuple[list[str], bool]:
    """Return the characters that may come next. If there are many beyond ASCII, say only that there are."""
    found = []
    prefixes = [b""]
    for prefix in prefixes:
        for byte in _after(cursor, prefix).allowed_ids():
            if byte != _EOS:
                try:
                    found.append((prefix + bytes([byte])).decode())
                except UnicodeDecodeError:
                    prefixes.append(prefix + bytes([byte]))
        if len(prefixes) > _MOST_PREFIXES:
            return [character for character in found if character.isascii()], True
    return found, False


def _expected(cursor: Cursor) -> list[str]:
    characters, has_more = _next_characters(cursor)
    expected = []
    if len(characters) <= _MOST_WORDS:
        words = [
            one + _after(cursor, one.encode()).forced_bytes().decode(errors="ignore") for one in characters
        ]
        longer = [word for word in words if len(word) > 1]
        expected = [repr(word[:_LONGEST_WORD]) + "..." * (len(word) > _LONGEST_WORD) for word in longer]
        characters = [word for word in words if len(word) == 1]
    if len(characters) > 4:
        expected.append(describe_characters(CharSet.of(characters)))
    else:
        expected += map(repr, characters)
    return expected + ["some characters beyond ASCII"] * has_more + [END_OF_TEXT] * cursor.is_complete


def _hint(schema: JsonSchema, text: str, limits: Limits, quote_from: str | None) -> str | None:
    def matches(constraint: JsonSchema, candidate: str) -> bool:
        return _follow(constraint, candidate, limits, quote_from)[1] is None

    try:
        if not schema.any_order and matches(replace(schema, any_order=True), text):
            return "only the order of properties differs from the schema's, which --any-order allows"
        if not schema.exact and matches(replace(schema, exact=True, any_order=True), text):
            return "an object has a key that its schema does not mention, which --exact allows"
        respelled = json.dumps(json.loads(text), ensure_ascii=False, separators=(",", ":"))
        if matches(schema, respelled):
            return "the same value matches when it is written compactly: only its spelling is not generated"
    except (ConstraintError, ValueError, RecursionError):
        pass  # a hint is a courtesy, and the mismatch stands without it
    return _broken_keyword(schema, text, limits)


def _broken_keyword(constraint: JsonSchema, text: str, limits: Limits) -> str | None:
    given = constraint.schema
    schema = parse_json(given if isinstance(given, str) else dump_schema(given, limits))
    validator = validator_for(schema, Draft202012Validator)
    try:
        checker = validator(schema, registry=Registry(), format_checker=validator.FORMAT_CHECKER)
        error = best_match(checker.iter_errors(json.loads(text)))
    except Exception:  # the text is no JSON, or the schema is past `jsonschema`, as `\\p{L}` is
        return None
    if error is None:
        return None
    message = error.message if len(error.message) <= _LONGEST_HINT else f"...{error.message[-_LONGEST_HINT:]}"
    return f"{message} (the schema's {pointer_of(error.absolute_schema_path)})"
