"""How values are written: JSON, or one of the near relations that models write arguments in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

from guiderail.automata.algebra import Language
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import NOTHING, Concat, Either, Expression, Repeat, Rule
from guiderail.automata.names import Distinct, Marker
from guiderail.limits import Limits
from guiderail.replies.format import Style
from guiderail.syntax.schema.cases import ANYTHING, NO_VALUE, TYPE_SCHEMAS, Schema
from guiderail.syntax.schema.emit.characters import character, in_single_quotes, plainly
from guiderail.syntax.schema.emit.forms import JSON_FORM, Form, without
from guiderail.syntax.schema.emit.numbers import INTEGER, NUMBER
from guiderail.syntax.schema.emit.punctuation import COMPACT, SPACED, Punctuation, separated, spaced_by

SINGLE_QUOTES = Form("'", "'", in_single_quotes)

# These rules serve all objects, so that the rules which call them have no names, and can be assembled once.
_MARKED_COLONS = {
    endless: Rule(Distinct(":", has_endless_keys=endless), "colon") for endless in (False, True)
}
_PYTHON_WORDS = {"true": "True", "false": "False", "null": "None"}
_LETTERS = CharSet([(ord("a"), ord("z")), (ord("A"), ord("Z"))]) | CharSet.of("_")
_DIGITS = CharSet([(ord("0"), ord("9"))])
_WORD = _LETTERS | _DIGITS | CharSet([(0xA1, 0x10FFFF)])


@dataclass(frozen=True)
class Notation:
    """`strings`, `keys` and `other_keys` are the forms of a string, of a key that the schema names, and of
    a key that it does not.
    """

    marks: Punctuation
    strings: tuple[Form, ...] = (JSON_FORM,)
    keys: tuple[Form, ...] = (JSON_FORM,)
    other_keys: tuple[Form, ...] = (JSON_FORM,)
    has_python_words: bool = False

    @property
    def is_json(self) -> bool:
        return not self.has_python_words and [form.opening for form in self.strings] == ['"']

    @property
    def watches_keys(self) -> bool:
        """Whether undeclared keys are written as in JSON, so that a cursor can keep them from repeating."""
        return self.is_json and [form.opening for form in self.other_keys] == ['"']

    def other_colon(self, *, has_endless_keys: bool) -> Expression:
        """Return the colon after an undeclared key."""
        return _MARKED_COLONS[has_endless_keys] if self.watches_keys else ":"

    def words(self, *words: str) -> list[str]:
        return [*words, *[_PYTHON_WORDS[word] for word in words if self.has_python_words]]

    @cached_property
    def constants(self) -> dict[Schema, Expression]:
        """The expressions of the bare types and of any value, built once for every schema to share."""
        marks = self.marks

        def listed(entry: Expression) -> Expression:
            return separated(entry, marks.comma, 0, None)

        value, string = Rule(name="value"), one_of([form.any for form in self.strings])
        member = Concat(
            (
                one_of([form.any for form in self.other_keys]),
                self.other_colon(has_endless_keys=True),
                marks.after_colon,
                value,
            )
        )
        any_object = Rule(Concat((marks.open_object, listed(member), marks.close_object)), "object")
        any_array = Rule(Concat((marks.open_array, listed(value), marks.close_array)), "array")
        value.body = Either((string, NUMBER, any_object, any_array, *self.words("true", "false", "null")))
        return {
            ANYTHING: value,
            NO_VALUE: Rule(NOTHING, "nothing"),
            TYPE_SCHEMAS["object"]: any_object,
            TYPE_SCHEMAS["array"]: any_array,
            TYPE_SCHEMAS["string"]: string,
            TYPE_SCHEMAS["integer"]: INTEGER,
            TYPE_SCHEMAS["number"]: NUMBER,
            TYPE_SCHEMAS["boolean"]: Rule(Either(self.words("true", "false")), "boolean"),
            TYPE_SCHEMAS["null"]: one_of([*self.words("null")]),
        }


SPACED_JSON, COMPACT_JSON = Notation(SPACED), Notation(COMPACT)


def one_of(options: list[Expression]) -> Expression:
    return options[0] if len(options) == 1 else Either(options)


@lru_cache(maxsize=64)
def bare_keys(excludes: tuple[str, ...], is_loose: bool, limits: Limits) -> tuple[Form, Form]:
    """Return the forms of named keys and of others, which are ASCII identifiers unless `is_loose`."""
    first, later = (_WORD, _WORD | CharSet.of(" -./")) if is_loose else (_LETTERS, _LETTERS | _DIGITS)
    allowed = without(excludes, limits)
    named = Language.of(Concat((~CharSet.of(" \t\r\n{}[],"), Repeat(~CharSet()))), limits)
    return Form(allowed=allowed & named), Form(
        allowed=allowed & Language.of(Concat((first, Repeat(later))), limits)
    )


@lru_cache(maxsize=64)
def notation_of(
    style: Style,
    whitespace: int | None,
    excludes: tuple[str, ...],
    is_loose: bool,
    limits: Limits,
    reserved: tuple[str, ...] = (),
) -> Notation:
    """Return the notation of a style's values, its tags aside.

    No string's text has one of `excludes`, and no string's value has one of the `reserved` pieces of markup.
    """
    marks = SPACED if whitespace is None else spaced_by(whitespace)
    if style.quote:
        raw = Form(
            Marker(style.quote), Marker(style.quote), allowed=without((style.quote, *excludes), limits)
        )
        named, others = bare_keys((":", *excludes), is_loose, limits)
        return Notation(marks, (raw,), (named,), (others,), style.python)
    double: Form = JSON_FORM
    if excludes:
        double = Form('"', '"', plainly, without((*excludes, *reserved), limits, is_escaped=True))
    elif reserved:
        double = Form('"', '"', character, without(reserved, limits))
    forms = (double, SINGLE_QUOTES) if style.python else (double,)
    notation = Notation(marks, forms, forms, forms, style.python)
    return SPACED_JSON if marks is SPACED and forms == (JSON_FORM,) else notation
