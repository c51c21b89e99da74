"""The macros of xgrammar's EBNF, such as `Regex("[0-9]+")` and `TagDispatch(("<a>", a))`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from guiderail.automata.algebra import Work, resolve
from guiderail.automata.expression import Concat, Either, Expression, Graph, Rule
from guiderail.automata.free_text import FreeText
from guiderail.automata.names import Marker
from guiderail.errors import ConstraintError
from guiderail.patterns.dialects import from_xgrammar
from guiderail.patterns.translation import Translator
from guiderail.syntax.grammar.source import Source, quoted
from guiderail.syntax.grammar.substrings import substrings
from guiderail.syntax.grammar.token_names import by_id
from guiderail.syntax.schema.emit.characters import PLAIN, written

Argument: TypeAlias = str | int | bool | Rule | tuple["Argument", ...]

_KINDS = {
    str: "a string",
    int: "a token's id",
    bool: "true or false",
    Rule: "a rule's name",
    tuple: "a tuple",
}


@dataclass
class Call:
    """Each `named` argument is taken out as it is read, so any that stay are unknown."""

    name: str
    position: int
    listed: list[Argument] = field(default_factory=list)
    named: dict[str, Argument] = field(default_factory=dict)

    def option(self, name: str, default: Any) -> Any:
        return _checked([self.named.pop(name, default)], type(default), name)[0]

    def pairs(self, kind: type) -> list[Any]:
        pairs = _checked(self.listed, tuple)
        if any(tuple(map(type, pair)) != (kind, Rule) or pair[0] == "" for pair in pairs):
            raise ConstraintError(f"each argument must be a pair of {_KINDS[kind]} and a rule's name")
        return pairs


def _checked(values: Sequence[Argument], kind: type, what: str = "each argument") -> list[Any]:
    if any(type(value) is not kind for value in values):
        raise ConstraintError(f"{what} must be {_KINDS[kind]}")
    return list(values)


class Macros:
    def __init__(self, source: Source, work: Work) -> None:
        self._source = source
        self._work = work
        self._translator = Translator(source.limits)
        self._regexes: dict[tuple[str, int, bool], Expression] = {}
        self._characters_left = source.limits.max_regex_size

    def expand(self, call: Call) -> Expression:
        try:
            expression = MACROS[call.name](self, call)
            for name in call.named:
                raise ConstraintError(f"it has no argument {quoted(name)}")
        except ConstraintError as error:
            raise self._source.within(error, f"{call.name}(...)", call.position) from None
        return expression

    def _regex(self, call: Call) -> Expression:
        if len(_checked(call.listed, str)) != 1:
            raise ConstraintError("it takes one pattern")
        letters = call.option("flags", "s")  # with none given, a dot matches a line break too
        if set(letters) - set("isu"):
            raise ConstraintError("its flags are i, s and u")
        flags = int(re.ASCII | re.IGNORECASE * ("i" in letters) | re.DOTALL * ("s" in letters))
        key = pattern, _, is_in_json = str(call.listed[0]), flags, call.option("json_string", False)
        if key not in self._regexes:
            self._characters_left -= len(pattern)
            if self._characters_left < 0:
                raise self._source.limits.exceeded("max_regex_size", "the regexes' length")
            self._translator.has_assertions = False
            expression = self._translator.translate(from_xgrammar(pattern), flags, is_whole_text=True)
            if self._translator.has_assertions:
                expression = resolve(expression, self._source.limits, self._work)
            self._regexes[key] = written(expression, PLAIN.__and__) if is_in_json else expression
        return self._regexes[key]

    def _substring(self, call: Call) -> Expression:
        return substrings(_checked(call.listed, str), self._work)

    def _tokens(self, call: Call) -> Expression:
        if not call.listed:
            raise ConstraintError("it takes at least one token's id")
        return self._ids(call, _checked(call.listed, int), negated=call.name == "ExcludeToken")

    def _ids(self, call: Call, ids: list[int], *, negated: bool = False) -> Expression:
        return by_id(self._source, [(one, one) for one in ids], call.position, negated=negated)

    def _tag_dispatch(self, call: Call) -> Expression:
        rules: dict[str, list[Expression]] = {}
        for tag, rule in call.pairs(str):
            rules.setdefault(tag, []).append(rule)
        exits = {tag: Concat((Marker(tag), Either(options))) for tag, options in rules.items()}
        excludes = _checked(call.option("excludes", ()), str, "each of excludes")
        text = FreeText([*exits, *excludes], self._source.limits)
        self._work.spend(len(text.prefixes) * (10 + len(exits) ** 2 // 4))
        return text.until(exits, may_end=True, loops=call.option("loop_after_dispatch", True))

    def _token_dispatch(self, call: Call) -> Expression:
        pairs, after = call.pairs(int), 0 if call.option("loop_after_dispatch", True) else 1
        excludes = _checked(call.option("excludes", ()), int, "each of excludes")
        free = self._ids(call, [*excludes, *[token for token, _ in pairs]], negated=True)
        exits = [(Concat((self._ids(call, [token]), rule)), after) for token, rule in pairs]
        return Graph([[(free, 0), *exits], []], [0, 1])


MACROS: dict[str, Callable[[Macros, Call], Expression]] = {
    "Regex": Macros._regex,
    "Substring": Macros._substring,
    "Token": Macros._tokens,
    "ExcludeToken": Macros._tokens,
    "TagDispatch": Macros._tag_dispatch,
    "TokenTagDispatch": Macros._token_dispatch,
}
