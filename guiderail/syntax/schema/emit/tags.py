"""An object's own members as tags, such as `<parameter=city>Oslo</parameter>` or `city="Oslo"`.

Their values, and all that those hold, are left to an inner emitter. A string may be raw. The reply is to be
read back: `ArgumentTypes` says how a raw text will be taken, and nothing is emitted that it would take amiss.
A structural tag has no such reader, and is left to `markup`.
"""

from __future__ import annotations

from dataclasses import replace

from guiderail.automata.expression import Concat, Either, Expression, Rule
from guiderail.automata.names import Marker
from guiderail.replies.argument_types import ALL_TYPES, ArgumentTypes, lookalikes
from guiderail.replies.format import Tags
from guiderail.syntax.schema.cases import TYPES, Case, Schema, StringCase
from guiderail.syntax.schema.emit.emitter import Emitter
from guiderail.syntax.schema.emit.forms import is_free, raw_form
from guiderail.syntax.schema.emit.notation import bare_keys
from guiderail.syntax.schema.emit.values import ValueEmitter


class TagEmitter(ValueEmitter):
    def __init__(self, inner: Emitter, tags: Tags, types: ArgumentTypes) -> None:
        limits = inner.logic.limits
        opens = tuple([each for each in (tags.value_open, tags.string_open) if each])
        named, others = bare_keys(opens, True, limits)
        marks = inner.marks._replace(
            open_object="", comma=Marker(tags.separator), close_object=Either(("", tags.empty))
        )
        notation = replace(inner.notation, marks=marks, keys=(named,), other_keys=(others,))
        super().__init__(inner.logic, notation, any_order=inner.any_order, closes=inner.closes)
        self._inner, self._tags, self._types = inner, tags, types
        self._raw_form = raw_form(tags.string_ends, limits)
        self._raw = self.with_strings((self._raw_form,))
        # After `city=`, a raw string may be in one kind of quotes, and an escaped one in the other.
        quote = (tags.string_open or "").removeprefix(tags.value_open)
        forms = [form for form in inner.notation.strings if quote in ("'", '"') and form.opening != quote]
        self._quoted = self.with_strings(tuple(forms)) if forms else None
        self._values: dict[tuple[Schema, frozenset[str]], Expression] = {}
        self._text: Expression | None = None

    def preset_text(self, text: Expression) -> None:
        """Emit every free raw string as this."""
        self._text, self._quoted = text, None

    def member(
        self, key: Expression, name: str | None, value: Schema, colon: Expression = ":"
    ) -> tuple[Expression, ...]:
        types = ALL_TYPES if self._tags.is_typed else self._types.of(name)
        if (value, types) not in self._values:
            self._values[value, types] = Rule(Either(self._tagged(value, types)))
        return Marker(self._tags.key_open), key, self._values[value, types]

    def _tagged(self, value: Schema, types: frozenset[str]) -> list[Expression]:
        tags = self._tags

        def between(opening: str, emitted: Expression, closing: str) -> Expression:
            return Concat((Marker(opening), emitted, Marker(closing)))

        def plain(emitted: Expression) -> Expression:
            return between(tags.value_open, emitted, tags.value_close)

        if tags.string_open is None:
            return [plain(self._inner.value(value))]
        strings, others = self._split(value, types)
        options = [plain(self._inner.value(others))] if others.cases else []
        if strings.cases and self._quoted is not None:
            options.append(plain(self._quoted.value(strings)))
        if self._text is not None:
            options.append(between(tags.string_open, self._text, tags.string_close))
        elif any(
            isinstance(case, StringCase) and case.sure and is_free(case) for case in strings.cases or ()
        ):
            # Whitespace before the closing tag is more of the string, so a model that omits it is let go.
            options.append(between(tags.string_open, self._raw_form.any, tags.string_close.lstrip()))
        elif strings.cases:
            options.append(between(tags.string_open, self._raw.value(strings), tags.string_close))
        return options

    def _split(self, value: Schema, types: frozenset[str]) -> tuple[Schema, Schema]:
        """Return the strings and the other values that will be read as what they are."""
        pattern = "" if self._tags.is_typed else lookalikes(types)
        unlike = StringCase(missed_patterns=(f"^(?:{pattern})$",)) if pattern else TYPES["string"]
        cases = self.logic.cases(value)
        strings = self.logic.product(cases, [unlike]) if "string" in types else []
        others: list[Case] = [case for case in cases if not isinstance(case, StringCase)]
        if types != ALL_TYPES:
            names = sorted(types - {"string"} - {"integer" if "number" in types else ""})
            others = list(self.logic.product(others, [TYPES[name] for name in names]))
        return Schema(strings), Schema(others)
