"""A structural tag's arguments as elements, such as `<parameter name="city">Oslo</parameter>`.

Strings are raw. In most styles only the outermost object is written as elements, and its arrays and objects
are JSON. In the others, elements nest. The text is read by a serving engine's parser, so whitespace is
allowed only where such parsers drop it. `tags` is the counterpart for replies that guiderail reads itself.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from guiderail.automata.algebra import Language
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Expression, Repeat, Rule
from guiderail.automata.names import Marker
from guiderail.errors import ConstraintError
from guiderail.limits import Limits
from guiderail.syntax.schema.cases import TYPES, Case, Schema, StringCase, WordCase
from guiderail.syntax.schema.emit.emitter import Emitter
from guiderail.syntax.schema.emit.forms import Form, is_free, raw_form, without
from guiderail.syntax.schema.emit.notation import bare_keys
from guiderail.syntax.schema.emit.punctuation import Punctuation
from guiderail.syntax.schema.emit.values import ValueEmitter

KEY, TYPE = "{key}", "{type}"  # These are the holes in an element's tags.
JSON_TYPES = ("string", "number", "boolean", "null", "array", "object")

_ENTITIES = {"&": "&amp;", '"': "&quot;", "<": "&lt;", ">": "&gt;"}
_BETWEEN_TAGS = re.compile("(?<=>)(?=<)")
_KEY_END = re.compile('"|[^>]*>')


@dataclass(frozen=True, kw_only=True, eq=False)
class Markup:
    """How an object's member is written: `key_open`, its key, `value_open`, its value, and `close`.

    Attributes:
        value_open: It may have a TYPE, which stands for the value's entry in `type_names`.
        close: It may have a KEY. An automaton cannot repeat an unknown text, so keys must be declared.
        item_tags: If elements nest, the tags before and after an array's item. The first may have a TYPE.
        padded: The JSON types whose values may have whitespace around them.
        reserved: The texts that a parser takes for markup, which no string may hold, even inside JSON.
        escaped: The characters of a key that are written as XML's entities.
        reserved_keys: A regex of the keys whose tags a parser would take for other tags.
    """

    key_open: str
    value_open: str
    close: str
    reserved: tuple[str, ...]
    type_names: Mapping[str, str] = field(default_factory=dict)
    item_tags: tuple[str, str] | None = None
    padded: tuple[str, ...] = JSON_TYPES
    escaped: str = ""
    reserved_keys: str | None = None


class MarkupEmitter(ValueEmitter):
    """`contents` emits what is between an element's tags: it is `json`, or this emitter if elements nest."""

    def __init__(self, json: Emitter, markup: Markup, excludes: tuple[str, ...], padding: Expression) -> None:
        limits = json.logic.limits
        self._markup, self._padding = markup, padding
        self._raw_form = raw_form((*markup.reserved, *excludes), limits)
        named, others = _key_forms(markup, excludes, limits)
        notation = replace(
            json.notation,
            marks=Punctuation(*[padding] * len(Punctuation._fields)),
            strings=(self._raw_form,),
            keys=(named,),
            other_keys=(others,),
        )
        super().__init__(
            json.logic, notation, any_order=json.any_order, closes=json.closes, is_punctuated=False
        )
        self.contents = json if markup.item_tags is None else self
        self._typed_values: dict[tuple[str, Schema], Expression] = {}

    def named_key(self, name: str) -> Expression:
        if self._markup.reserved_keys and re.fullmatch(self._markup.reserved_keys, name, re.DOTALL):
            raise self.unwritable_key(name)
        return super().named_key(name)

    def member(
        self, key: Expression, name: str | None, value: Schema, colon: Expression = ":"
    ) -> tuple[Expression, ...]:
        markup = self._markup
        if name is None and KEY in markup.close:
            pointer = self.logic.document.pointer(self.logic.focus.raw)
            raise ConstraintError(
                f"the schema at {pointer or 'the root'} allows undeclared keys, which this style has no way "
                "to write: give each value a type, and each object only its own properties",
                pointer=pointer,
            )
        close = markup.close.replace(KEY, name or "")
        return Marker(markup.key_open), key, self._typed(markup.value_open, value), Marker(close)

    def item(self, schema: Schema) -> Expression:
        assert self._markup.item_tags is not None
        opening, close = self._markup.item_tags
        return Concat((self._typed(opening, schema), Marker(close)))

    def bare(self, value: Schema) -> Expression:
        """Return a value that is no object, with no tags around it."""
        return Either([self._content(kind, cases, value) for kind, cases in self._by_type(value).items()])

    def _typed(self, opening: str, value: Schema) -> Expression:
        """Return `opening` and the value after it, for each type that the value may have."""
        if (opening, value) not in self._typed_values:
            contents: dict[str, list[Expression]] = {}
            for kind, cases in self._by_type(value).items():
                content = self._content(kind, cases, value)
                # Whitespace around a string that may be anything is part of that string.
                if kind in self._markup.padded and content is not self._raw_form.any:
                    content = Concat((self._padding, content, self._padding))
                tag = opening.replace(TYPE, self._markup.type_names.get(kind, ""))
                contents.setdefault(tag, []).append(content)
            options = [Concat((self._spaced(tag), Either(each))) for tag, each in contents.items()]
            self._typed_values[opening, value] = Rule(Either(options))
        return self._typed_values[opening, value]

    def _spaced(self, tags: str) -> Expression:
        """Return a text of one or more tags, with whitespace allowed between them."""
        return Concat(
            [part for tag in _BETWEEN_TAGS.split(tags) for part in (self._padding, Marker(tag))][1:]
        )

    def _by_type(self, value: Schema) -> dict[str, list[Case]]:
        cases, found = self.logic.cases(value), {}
        for kind in JSON_TYPES:
            own = [case for case in cases if type(case) is type(TYPES[kind])]
            if isinstance(TYPES[kind], WordCase):  # One such case may hold both null and booleans.
                own = list(self.logic.product(own, [TYPES[kind]]))
            if own:
                found[kind] = own
        return found

    def _content(self, kind: str, cases: list[Case], value: Schema) -> Expression:
        """Return those of a schema's values that are of one type."""
        if any(isinstance(case, StringCase) and case.sure and is_free(case) for case in cases):
            return self._raw_form.any
        if cases != list(self.logic.cases(value)):
            value = Schema(cases, value.raw or self.logic.focus.raw)
        return (self if kind == "string" else self.contents).value(value)


@lru_cache(maxsize=64)
def _key_forms(markup: Markup, excludes: tuple[str, ...], limits: Limits) -> tuple[Form, Form]:
    """Return the forms of named keys and of others. With no entities, the others are ASCII identifiers."""
    if not markup.escaped:
        end = _KEY_END.match(markup.value_open)
        assert end is not None
        return bare_keys((end[0], *markup.reserved, *excludes), False, limits)
    printable = Language.of(Repeat(~CharSet([(0, 0x1F)]), 1), limits)
    allowed = printable & without((*markup.reserved, *excludes), limits)
    form = Form(write=partial(_with_entities, markup.escaped), allowed=allowed)
    return form, form


def _with_entities(escaped: str, members: CharSet) -> Expression:
    entities = [_ENTITIES[letter] for letter in escaped if ord(letter) in members]
    return Either((members - CharSet.of(escaped), *entities)) if entities else members
