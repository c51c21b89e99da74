"""The options of a rule, `name[lazy, max_tokens=8]`, and what they do to its texts."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from guiderail.automata.algebra import Language, Work
from guiderail.automata.expression import Concat, Expression, Graph, Span
from guiderail.errors import ConstraintError
from guiderail.syntax.grammar.source import Source, quoted

log = logging.getLogger(__name__)

_LARGEST_COUNT = 2**31 - 1
_COUNT, _NUMBER, _TEXT = "a whole number", "a number", "a string"
_MARKER, _NOTHING = "a terminal", "no value"
_VALUES = {
    "lazy": (_NOTHING,),
    "suffix": (_MARKER, _TEXT),
    "stop": (_MARKER, _TEXT),
    "max_tokens": (_COUNT,),
    "max_chars": (_COUNT,),
    # These change no text.
    "temperature": (_NUMBER, _COUNT),
    "capture": (_TEXT, _NOTHING),
    "stop_capture": (_TEXT,),
    "capture_hidden_suffix_bytes": (_COUNT,),
    "capture_hidden_stop_bytes": (_COUNT,),
    "capture_hidden_body_rule_id": (_COUNT,),
    "capture_hidden_marker_rule_id": (_COUNT,),
}


@dataclass(frozen=True)
class Option:
    """One option as it is `written` after its `=`, with the tree of that text if it is a Lark terminal."""

    name: str
    position: int
    written: str = ""
    tree: Any = None

    def kind(self) -> str:
        if self.written.isascii() and self.written.isdigit() and len(self.written) < 12:
            return _COUNT if int(self.written) <= _LARGEST_COUNT else _NUMBER
        if self.written.startswith('"'):
            return _TEXT
        try:
            return _NUMBER if self.tree is None and 0 <= float(self.written) < inf else _MARKER
        except ValueError:
            return _MARKER if self.written else _NOTHING


class Options:
    """A rule's options, checked."""

    def __init__(self, source: Source, listed: Iterable[Option] = ()) -> None:
        given: dict[str, Option] = {}
        for option in listed:
            name, place = option.name, option.position
            if name not in _VALUES:
                known = ", ".join(name for name in _VALUES if "hidden" not in name)
                raise source.error(f"the option {quoted(name)} is not known", place, f"a rule takes {known}")
            if name in given:
                raise source.error(f"the option {name} is given twice", place)
            if option.kind() not in _VALUES[name]:
                raise source.error(f"the option {name} takes {_VALUES[name][0]}", place)
            if name in ("suffix", "stop") and option.tree is None:
                raise source.error(f"GBNF has no option {name}", place, "end a lazy rule with that text")
            if name in ("suffix", "stop") and given.keys() & {"suffix", "stop"}:
                raise source.error("a rule cannot have both suffix and stop", place)
            if name == "temperature":
                log.warning("a grammar's temperature option has no effect: the request's temperature is used")
            given[name] = option
        self.given: Mapping[str, Option] = given
        self.marker = given.get("suffix") or given.get("stop")
        is_ended_by_eos = "stop" in given and given["stop"].written == '""'
        self.is_lazy = "lazy" in given or (self.marker is not None and not is_ended_by_eos)
        self.max_tokens, self.max_chars = (
            int(given[name].written) if name in given else None for name in ("max_tokens", "max_chars")
        )
        self.binding = [
            name for name in ("lazy", "suffix", "stop", "max_tokens", "max_chars") if name in given
        ]


def shortest(expression: Expression, work: Work) -> Language:
    """Return the matches that start with no other match."""
    whole = Language.of(expression, work.limits, work)
    edges = [() if state in whole.accepting else row for state, row in enumerate(whole.edges)]
    return Language.of(Graph(edges, whole.accepting), work.limits, work)


def before_stop(expression: Expression, stop: str | None, work: Work) -> Graph:
    """Return what is left of the shortest matches that end in `stop`, once that is taken off."""
    if stop is None:
        raise ConstraintError("its stop must be a plain string, so write suffix")
    whole = shortest(Concat((expression, stop)), work)
    work.spend(len(whole) * len(stop))
    ends = [state for state in range(len(whole)) if _leads_to_end(whole, state, stop)]
    return Graph(whole.edges, ends)


def _leads_to_end(language: Language, state: int, text: str) -> bool:
    for character in text:
        state = next((target for label, target in language.edges[state] if ord(character) in label), -1)
        if state < 0:
            return False
    return state in language.accepting


def at_most_characters(expression: Expression, most: int, work: Work) -> Graph:
    language = Language.of(expression, work.limits, work)
    if (language.shortest or 0) > most:
        raise ConstraintError(
            f"its shortest text has {language.shortest} characters, and max_chars is {most}"
        )
    return language.graph(most=most)


def at_most_tokens(expression: Expression, most: int, work: Work, *, may_cut: bool) -> Expression:
    """Return the texts in `most` tokens. With `may_cut`, the last of those ends the text, finished or not."""
    if not most:
        return ""
    language = Language.of(expression, work.limits, work)
    if language.shortest:
        first = chr(min(label.bounds[0] for label, _ in language.edges[0]))
        if (size := len(first.encode())) > most:
            raise ConstraintError(f"its first character may take {size} tokens, and max_tokens is {most}")
    entered = {target for row in language.edges for _, target in row}
    if may_cut or entered <= language.accepting:
        return Span(language.graph(), most, is_cut=may_cut)
    raise ConstraintError("max_tokens may run out where the rule cannot end, so move its ending out of it")
