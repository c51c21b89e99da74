"""A reply's shape as an expression. `guiderail.replies.reader` follows the same shape, marker for marker."""

from __future__ import annotations

from collections.abc import Sequence

from guiderail.automata.charset import CharSet
from guiderail.automata.expression import NOTHING, Concat, Either, Expression, Repeat, Rule
from guiderail.automata.free_text import FreeText
from guiderail.automata.names import Marker
from guiderail.constraints.schema_text import within
from guiderail.limits import Limits
from guiderail.replies.format import ID, ID_CHARACTERS, LONGEST_ID, NAME, CallFormat, with_name
from guiderail.replies.shape import Shape
from guiderail.replies.tools import Tool
from guiderail.syntax import LOADING
from guiderail.syntax.schema.arguments import parse_arguments

_ID = Rule(Repeat(CharSet.of(ID_CHARACTERS), 1, LONGEST_ID), "id")


def parse_reply(shape: Shape, answer: Expression | None, limits: Limits) -> Expression:
    """`answer` is what the shape's own constraint parses to."""
    format, calls = shape.format, _Calls(shape, shape.calls, limits) if shape.calls else None
    ending = _ending(format.ends)
    options: list[Expression] = []
    if calls and (shape.offer.is_required or answer is not None or format.text_opens):
        options.append(
            Concat(
                (Either(shape.leads), Either([calls.last_of_reply(first, ending) for first in calls.firsts]))
            )
        )
    if calls and calls.format.bridge and shape.offer.is_required and answer is None:  # an empty text may lead
        opening = Either([Marker(each + calls.format.bridge) for each in format.text_opens])
        options[0] = Concat((Repeat(opening, 0, 1), options[0]))
    if answer is not None and not shape.offer.is_required:
        options.append(Concat((*map(Marker, format.text_opens[:1]), answer)))
    elif not shape.offer.is_required:
        opening = Either([*map(Marker, format.text_opens or [""])])
        options.append(Concat((opening, _free_text(shape, calls, ending, limits))))
    return Concat((shape.thought.expression(limits) if shape.thought else "", Either(options)))


def _ending(ends: Sequence[str]) -> Expression:
    """A template ends its turn with a marker, which the model may write even where it is no EOS."""
    return Repeat(Concat((Repeat("\n", 0, 1), Either([*map(Marker, ends)]), Repeat("\n", 0, 1))), 0, 1)


def _free_text(shape: Shape, calls: _Calls | None, ending: Expression, limits: Limits) -> Expression:
    format = shape.format
    exits: dict[str, list[Expression]] = {}
    for end in format.ends:
        stem = min(filter(end.startswith, format.ends), key=len)
        exits.setdefault(stem, []).append(Concat((Marker(end), Repeat("\n", 0, 1))))
    triggers = {first: calls.format.trigger(first) for first in calls.firsts} if calls else {}
    # Text that began like a thought would be read as one.
    opening = [] if format.text_opens else [format.thought_open.strip()]
    text = FreeText([*exits, *triggers.values(), *opening], limits)
    going_on: dict[str, list[Expression]] = {}
    for first, trigger in triggers.items():
        assert calls is not None
        bridge = Concat((Marker(calls.format.bridge), Either(shape.leads))) if calls.format.bridge else ""
        if trigger and shape.may_go_on:
            going_on.setdefault(trigger, []).append(Concat((bridge, calls.run(first))))
            exits.setdefault(trigger, []).append(Concat((bridge, calls.final_run(first), ending)))
        elif trigger:
            exits.setdefault(trigger, []).append(Concat((bridge, calls.last_of_reply(first, ending))))
    last = text.until({word: Either(options) for word, options in exits.items()}, may_end=True)
    if not going_on:
        return last
    # `last` has only the calls that end the reply.
    earlier = text.until({word: Either(going_on.get(word, [])) for word in exits})
    return Concat((Repeat(earlier), last))


class _Calls:
    """Each tool's arguments are one rule, wherever a call of it may stand."""

    def __init__(self, shape: Shape, format: CallFormat, limits: Limits) -> None:
        self.format, self.firsts = format, format.firsts
        self._tools = shape.offer.callable
        self._arguments = {tool: Rule(_arguments(tool, format, limits)) for tool in self._tools}
        self._named: dict[tuple[str, bool], Expression] = {}
        # Where text may come between calls, it can be the whitespace between them too.
        plain = {format.last + first for first in format.firsts} if shape.may_go_on else set()
        spaced = {format.last + space + first for first in format.firsts for space in ("\n", "\n\n")}
        self._nexts = [each for each in format.nexts if not (plain and each in plain | spaced)]
        self._most = shape.offer.most if self._nexts else 1

    def _is_final(self, tool: Tool) -> bool:
        """Whether its input could spell the end of a raw string. The reader then takes the last such end."""
        style = self.format.style
        return tool.has_grammar and bool(style.quote or (style.tags and style.tags.string_open is not None))

    def _call(self, head: str, is_final: bool) -> Expression:
        """Return a head and arguments. What comes before the name is read once for all the tools."""
        cut = max(head.find(NAME), 0)
        cut -= head[cut - 1 : cut] == '"'
        if (head[cut:], is_final) not in self._named:
            tools = [tool for tool in self._tools if self._is_final(tool) == is_final]
            calls = [
                Concat((_filled(with_name(head[cut:], each.name)), self._arguments[each])) for each in tools
            ]
            self._named[head[cut:], is_final] = Rule(Either(calls)) if calls else NOTHING
        return Concat((_filled(head[:cut]), self._named[head[cut:], is_final]))

    def _later(self, is_final: bool) -> Expression:
        return Either([self._call(head, is_final) for head in self._nexts])

    def _more(self, others: int) -> Expression:
        """Return as many later calls as the cap leaves room for, beside so many `others`."""
        return Repeat(self._later(False), 0, None if self._most is None else self._most - others)

    def run(self, first: str) -> Expression:
        """Return calls in a row, after which the reply may go on."""
        return Concat((self._call(first, False), self._more(1), _filled(self.format.last)))

    def final_run(self, first: str) -> Expression:
        """Return calls in a row whose last ends the reply."""
        if not any(map(self._is_final, self._tools)):
            return NOTHING
        several = Concat((self._call(first, False), self._more(2), self._later(True)))
        return Concat((Either((self._call(first, True), several)), _filled(self.format.last)))

    def last_of_reply(self, first: str, ending: Expression) -> Expression:
        return Concat((Either((self.run(first), self.final_run(first))), ending))


def _filled(text: str) -> Expression:
    return Concat([part for literal in text.split(ID) for part in (_ID, Marker(literal))][1:])


def _arguments(tool: Tool, format: CallFormat, limits: Limits) -> Expression:
    text = None
    with within(tool.place, f"the {'grammar' if tool.syntax else 'parameters'} of the tool {tool.name!r}"):
        if tool.syntax == "regex":
            with LOADING:
                from guiderail.syntax.regex import parse_regex

            text = parse_regex(tool.definition, limits)
        elif tool.has_grammar:
            with LOADING:
                from guiderail.syntax.grammar import parse_grammar

            text = parse_grammar(tool.definition, limits, longest_match=True)  # as OpenAI reads it
        return parse_arguments(tool, format.style, text, limits)
