"""The thought that a reply starts with, and its expression.

It is a prefix that depends on the prompt and on the request's counts, while what follows it does not. So the
sampler puts it before an automaton that is compiled already, from the indexer or a snapshot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from guiderail.automata.assembler import assemble
from guiderail.automata.automaton import Automaton
from guiderail.automata.charset import ANY_CHARACTER
from guiderail.automata.expression import Break, Concat, Either, Expression, Graph, Repeat, Span
from guiderail.automata.free_text import FreeText
from guiderail.automata.names import Marker, Tokens
from guiderail.limits import Limits
from guiderail.replies.format import UNIT, ReplyFormat


@dataclass(frozen=True, kw_only=True)
class Thought:
    """Free text between `open` and `close`.

    Attributes:
        open: Empty if the prompt has opened it.
        opens_by_token: Only the control token opens it, as its spelling may also start the answer.
        close: Empty if only EOS or `most_tokens` end it.
        gap: Whitespace that must follow `close`.
        avoids: Other texts that it may not hold, as a reader would take them for its end.
        mentions: The control tokens that it may hold.
        is_apart: It has a budget of its own. EOS then ends it too, and the answer starts with a new token.
        is_verbatim: The whitespace at its ends is part of it.
    """

    open: str = ""
    opens_by_token: bool = False
    is_optional: bool = False
    close: str = ""
    gap: str = ""
    avoids: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()
    most_tokens: int | None = None
    is_apart: bool = False
    is_verbatim: bool = False

    @property
    def openings(self) -> list[str]:
        return list(dict.fromkeys([self.open, self.open.lstrip()]))

    def expression(self, limits: Limits, eos_ids: Sequence[int] = ()) -> Expression:
        text = FreeText([self.close, *self.avoids], limits)
        edges = text.edges()
        text.allow_controls(edges, self.mentions)
        accepting = text.before(self.close, [self.close]) if self.close else []
        if self.is_apart:
            for row in edges[: len(text.prefixes)]:
                row.append(("", len(edges)))
            edges += [[(Tokens(tuple((each, each) for each in eos_ids)), len(edges) + 1)], []]
            accepting.append(len(edges) - 1)
        body: Expression = Graph(edges, accepting)
        if self.most_tokens is not None:
            body = Span(Graph(edges, accepting), self.most_tokens) if self.most_tokens else ""
        opening: Expression = Either([Marker(each) for each in self.openings])
        if self.opens_by_token:
            leads = [each.removesuffix(self.open.lstrip()) for each in self.openings]
            opening = Concat((Either(leads), Tokens(texts=(self.open.lstrip(),))))
        parts = [
            opening,
            body,
            Marker(self.close + self.gap),
            *[Break()] * (self.is_apart and bool(self.close)),
        ]
        return Either(("", Concat(parts))) if self.is_optional else Concat(parts)


@dataclass(frozen=True)
class Frame:
    """What comes before an answer: a thought, and then one of some markers."""

    thought: Thought | None = None
    openings: tuple[str, ...] = ()

    def around(self, answer: Automaton | None, eos_ids: Sequence[int], limits: Limits) -> Automaton:
        """Return the frame and then the answer, for which None is any text."""
        thought = self.thought.expression(limits, eos_ids) if self.thought else ""
        opening = Either([*map(Marker, self.openings)] or [""])
        return assemble(Concat((thought, opening, answer or Repeat(ANY_CHARACTER))), limits)


def thought_after(prompt: str, format: ReplyFormat) -> Thought | None:
    """Return the thought that the model may write after this prompt, in its own format."""
    tail = prompt.rstrip()
    if not format.thought_open or (tail.endswith(format.thought_close) and not format.closes_turns):
        return None
    # A model may speak of a call as it thinks, by the markers that would make one.
    around = [*format.calls.firsts, format.calls.last] if format.calls and not format.text_opens else []
    mentions = tuple(dict.fromkeys(unit for text in around for unit in UNIT.findall(text)))
    if tail.endswith(format.thought_open.strip()):
        return Thought(close=format.thought_close, mentions=mentions)
    return Thought(open=format.thought_open, is_optional=True, close=format.thought_close, mentions=mentions)
