"""Holds back the last tokens of a value, so that a search can replace them, and lists what was overruled.

It stands between a guide and its transcript. A token waits here while a search could still go back to it:
from the mark before its value's key until the next key begins, and for `LOOKBACK` tokens at most. A forced
token also waits until the model has read it, as only then is it known what the model wanted in its place.

A limit must not change a token. So the model may write past it until the last token within it is settled, and
what lies beyond is then dropped.

Only the transcript can find a stop, and only in tokens that it has been given. So an answer that a stop may
end is not searched: the model would write on past the stop, and what it wrote there could change the reply.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from guiderail.constraints import JsonSchema
from guiderail.index.cursor import Cursor
from guiderail.index.mask import MaskWords
from guiderail.replies.arguments import Opening
from sampler_service.core.events import Overruled
from sampler_service.core.prepared import Healing, Prepared
from sampler_service.guidance.drafts import Spot
from sampler_service.guidance.search.overrules import Judge, Wish
from sampler_service.guidance.search.places import AT_VALUE, WITHIN, Phase, Place, unquoted
from sampler_service.text.transcript import Transcript

LOOKBACK = 16
AMPLE = 2**30  # as a budget

_BETWEEN_VALUES = frozenset([Phase.AFTER, Phase.COMMA, Phase.OPENED, Phase.KEY, Phase.COLON])


class Fork(NamedTuple):
    """A guide's state where a token was chosen, to which it can go back."""

    cursor: Cursor
    mask: MaskWords
    fitting: MaskWords | None
    spot: Spot
    taken: int


@dataclass(eq=False)
class Step:
    """One token of the model's.

    Attributes:
        written: What it adds to the output: itself, the rest of a healed token, or nothing for the last EOS.
        fork: Set if a search may go back and choose another token in its place.
        unjudged: For a forced token whose verdict is still to come, the forced text from it onward.
    """

    token: int
    written: list[int]
    data: bytes
    before: Place
    after: Place
    fork: Fork | None = None
    healing: Healing | None = None
    is_forced: bool = False
    unjudged: bytes | None = None
    overruled: Overruled | None = None  # of the value at `before`
    overruled_array: Overruled | None = None


class Doubt(NamedTuple):
    """A value to search for: its place, and the steps to take back. The first `agreed` are not in doubt."""

    place: Place
    steps: list[Step]
    agreed: int
    overruled: Overruled | None  # None for a label, which is searched for in any case


class Lookback:
    """One sample's. Until it `watches`, it passes each token straight on.

    Attributes:
        searches: Whether tokens are held back for a search.
        doubt: Set when a search is due.
        dropped: How many tokens came past the limit.
        forced: How many of those that were passed on were forced.
    """

    def __init__(self, prepared: Prepared, transcript: Transcript, *, watches: bool) -> None:
        self.watches = watches and prepared.index is not None
        self.searches = (
            self.watches and prepared.request.search is not False and not transcript.may_stop_in_answer
        )
        self.place = Place()
        self.doubt: Doubt | None = None
        self.dropped = self.forced = 0
        self._prepared, self._transcript, self._judge = prepared, transcript, Judge(prepared)
        self._steps: list[Step] = []
        self._unjudged: deque[Step] = deque()
        self._opening: Opening | None = None
        self._seeks_label = self.searches and prepared.is_label and prepared.request.sampling.is_greedy
        self._settled = 0  # the number of the last value that a search has finished
        self._last_choice = 0, 0  # the value that the model last added to, and the forced tokens since
        self._listed: dict[int | str, Overruled] = {}  # by a value's number, or else by path
        self._omitted: dict[tuple[bytes | int, ...], str] = {}  # keys of `_listed`, by their places' paths
        self._value_tokens = range(0)  # of the answer's tokens, those that hold the last value passed on
        self._release()

    @property
    def room(self) -> int:
        """How many more tokens may be added."""
        transcript, prepared = self._transcript, self._prepared
        is_open = self.searches and (self._steps or self.place.phase in AT_VALUE)
        if not is_open or prepared.request.finish_in_budget or transcript.room <= 0:
            return transcript.room - self.held
        return min(transcript.room + 2 * LOOKBACK, prepared.budget.context - transcript.length) - self.held

    @property
    def held(self) -> int:
        return sum(len(step.written) for step in self._steps)

    @property
    def unjudged(self) -> int:
        """How many forced tokens await `judge`. They are the first of their jump."""
        return len(self._unjudged)

    @property
    def overruled(self) -> tuple[Overruled, ...]:
        """Among the tokens that have been passed on. At a limit, a value with no text may not have begun."""
        is_cut = self._transcript.room <= 0 and self.place.phase is not Phase.OUTSIDE
        return tuple(each for each in self._listed.values() if each.text or not (is_cut or self.dropped))

    @property
    def may_doubt_end(self) -> bool:
        """Whether the answer is one value, so that only an EOS shows that the model takes it as whole."""
        is_answer = self._opening is not None and not self._opening.path and not self.place.path
        return self.watches and is_answer and not self._prepared.is_label

    @property
    def doubts_end(self) -> bool:
        """Whether the model should be asked for that EOS here, though nothing else is allowed."""
        return self.may_doubt_end and self._follows_choice(self.place)

    def is_watched(self, place: Place) -> bool:
        """Whether the model's wish is wanted for a token that is chosen at this place."""
        return self.watches and (place.phase in AT_VALUE or place.phase is Phase.CLOSED)

    def choose(
        self, token: int, written: list[int], wish: Wish | None, fork: Fork | None, healing: Healing | None
    ) -> bool:
        """Add a token that was chosen, and return whether the model is to read it."""
        if self.place.phase is Phase.OUTSIDE and not self._steps:
            is_read = all([self._transcript.write(each) for each in written])  # noqa: C419 (write them all)
            self._release()
            return is_read
        step = self._add(token, written)
        step.fork, step.healing = fork, healing
        if step.after.phase in WITHIN and step.after.value.strip(b'" \n'):
            self._last_choice = step.after.number, 0
        if self._seeks_label and self._is_in_label(step):
            self._seeks_label = False
            self._raise_doubt(step, step.after if step.after.phase in AT_VALUE else step.before, None)
        elif wish is not None:
            self._weigh(step, wish)
        self._release()
        return True

    def force(self, tokens: list[int]) -> None:
        """Add a jump. Its first tokens, if they go on with a value that the model began, are to be judged."""
        is_watched = self.watches
        for at, token in enumerate(tokens):
            is_watched = is_watched and self._follows_choice(self.place)
            step = self._add(token, [token])
            step.is_forced = True
            if is_watched:
                step.unjudged = self._prepared.vocabulary.decode(tokens[at:], special=True)
                self._unjudged.append(step)
                self._last_choice = self._last_choice[0], self._last_choice[1] + 1
            self._release()

    def judge(self, wish: Wish | None) -> None:
        """Take what the model wanted in place of the first forced token that awaits that."""
        step = self._unjudged.popleft()
        forced, step.unjudged = step.unjudged or b"", None
        if wish is not None and self.doubt is None:
            wanted = self._judge.spelling(wish.token)
            # The model may only have wanted the forced text in other tokens.
            if not (wanted and (forced.startswith(wanted) or wanted.startswith(forced))):
                self._weigh(step, wish)
        self._release()

    def take_back(self) -> Doubt:
        """Drop the steps that the search is to replace."""
        assert self.doubt is not None
        doubt, self.doubt = self.doubt, None
        steps = self._steps[self._steps.index(doubt.steps[0]) :]
        del self._steps[-len(steps) :]
        self._transcript.drop_scores(sum(len(step.written) for step in steps))
        self.place = steps[0].before
        return doubt._replace(steps=steps)

    def conclude(self, doubt: Doubt, *, is_whole: bool, is_omitted: bool, is_wanted: bool) -> None:
        """Take note of what the search found, before its tokens are added."""
        number = doubt.place.number
        self._settled = number if is_whole else self._settled
        if doubt.overruled is not None and is_omitted:  # the next value takes over its number
            self._omitted[doubt.place.path] = doubt.overruled.path
            self._listed[doubt.overruled.path] = doubt.overruled
        elif doubt.overruled is not None and not is_wanted:
            self._listed.setdefault(number, doubt.overruled)

    def stop_watching(self) -> None:
        """Pass on all that is held, and hold no more."""
        self.watches = self.searches = self._seeks_label = False
        self._release()

    def _add(self, token: int, written: list[int]) -> Step:
        data = b"".join(map(self._prepared.vocabulary.spelling, written))
        step = Step(token, written, data, self.place, self.place.after(data))
        self._steps.append(step)
        self.place = step.after
        return step

    def _follows_choice(self, place: Place) -> bool:
        number, forced = self._last_choice
        return self.watches and place.phase in AT_VALUE and place.number == number and forced < LOOKBACK

    def _is_in_label(self, step: Step) -> bool:
        if self._opening is None or self._opening.path:
            return False
        return step.before.phase in (Phase.STRING, Phase.TEXT) or step.after.phase in (
            Phase.STRING,
            Phase.WORD,
            Phase.AFTER,
        )

    def _weigh(self, step: Step, wish: Wish) -> None:
        place, wanted = step.before, self._judge.spelling(wish.token)
        if step.healing is not None:
            wanted = self._prepared.vocabulary.decode(step.healing.rest_of(wish.token))
        written = step.data if step.written or step.healing else None
        if self._judge.changes_value(place, wanted, written):
            shown = place.value + self._since_value(step) + (wanted or b"")
            shown = shown if place.phase is Phase.TEXT else shown.lstrip().removeprefix(b'"') or shown
            step.overruled = Overruled(self._name(place.path), "", _text(shown), wish.masked_mass)
            if self.searches and place.number > self._settled:
                self._raise_doubt(step, place, step.overruled)
        elif item := self._judge.changed_array(place, wanted, written):
            name = self._name(item.path[:-1])
            step.overruled_array = Overruled(name, _text(step.data), _text(wanted or b""), wish.masked_mass)

    def _since_value(self, step: Step) -> bytes:
        """Return what the held steps have between a value's end and a step that follows it."""
        since = b""
        for each in self._steps[: self._steps.index(step)]:
            before, after = each.before, each.after
            if before.number == after.number == step.before.number and after.phase in AT_VALUE - WITHIN:
                data = each.data.lstrip() if before.phase is Phase.BEFORE else each.data
                since += data[len(after.value) - len(before.value) :]
        return since

    def _raise_doubt(self, step: Step, place: Place, overruled: Overruled | None) -> None:
        end = self._steps.index(step)
        start = self._reach(end, step.before) if overruled else end
        first = next((at for at in range(start, end + 1) if self._steps[at].fork is not None), None)
        if first is None:
            return
        root = self._steps[first].before
        if root.number < place.number or root.phase in WITHIN:  # or the value itself is past changing
            self.doubt = Doubt(place, self._steps[first : end + 1], end - first, overruled)

    def _reach(self, end: int, place: Place) -> int:
        """Return the first step that a search may go back to, from the `place` before step `end`."""
        befores = [*(step.before for step in self._steps[:end]), place]
        at, least = end, max(end - LOOKBACK, 0)
        if place.phase in AT_VALUE:
            while at > least and befores[at - 1].number == place.number and befores[at - 1].phase in AT_VALUE:
                at -= 1
            if not place.is_member:
                return at
            at = max(at - 1, least)
        # To leave a member out, it must go back past the key, to the token that has the comma or the brace.
        while at > least and befores[at].phase in _BETWEEN_VALUES:
            opens = befores[at - 1].phase is Phase.BEFORE and befores[at].phase is Phase.KEY
            if not (opens or len(befores[at - 1].path) == len(place.path)):
                break
            at -= 1
        return at

    def _release(self) -> None:
        steps = self._steps
        if self.doubt is not None:
            return
        end = steps.index(self._unjudged[0]) if self._unjudged else len(steps)
        if self.searches:
            start = self._reach(end, steps[end].before if end < len(steps) else self.place)
            end = next((at for at in range(start, end) if steps[at].fork is not None), end)
        for step in steps[:end]:
            self._pass_on(step)
        del steps[:end]
        opening = self._transcript.opening
        if self.watches and not steps and opening is not None and opening is not self._opening:
            self._open(opening)

    def _pass_on(self, step: Step) -> None:
        if self._transcript.has_stopped:  # a jump may go on past a stop
            return
        fitting = step.written[: max(self._transcript.room, 0)]
        self.dropped += len(step.written) - len(fitting)
        if fitting or not (step.written or self.dropped):
            self._list(step, len(fitting))
        for token in fitting:
            self._transcript.write(token)
            self.forced += step.is_forced

    def _open(self, opening: Opening) -> None:
        """Begin to follow a value whose start the transcript has reached."""
        is_json = (
            opening.is_json if opening.path else isinstance(self._prepared.request.constraint, JsonSchema)
        )
        ends = tuple(end.encode() for end in opening.ends)
        start = Place(Phase.BEFORE if is_json else Phase.TEXT, number=self.place.number + 1, ends=ends)
        self._opening, self._omitted = opening, {}
        self.place = start.after(self._transcript.written_since(opening.start))
        length = self._transcript.answer_length
        self._value_tokens = range(max(length - 1, 0), length)  # the last token may have begun the value

    def _list(self, step: Step, count: int) -> None:
        """Add the overrules of a step of `count` tokens to the list, and bring its values up to date."""
        listed, before, after = self._listed, step.before, step.after
        length = self._transcript.answer_length
        own = range(length, length + count)
        if step.overruled is not None:
            listed.setdefault(before.number, step.overruled)
        if step.overruled_array is not None:
            listed.setdefault(step.overruled_array.path, replace(step.overruled_array, tokens=own))
        if after.number > before.number and after.path in self._omitted:  # it was only put off
            del listed[self._omitted.pop(after.path)]
        for number in range(before.number + (before.phase not in AT_VALUE), after.number + 1):
            if number in listed:
                value = before.after(step.data, until=number).value
                is_json = Phase.TEXT not in (before.phase, after.phase)
                text = unquoted(value) if is_json else _text(value)
                tokens = self._tokens_of(number, value, before, own) if text else range(0)
                listed[number] = replace(listed[number], text=text, tokens=tokens)
        self._value_tokens = self._tokens_of(after.number, after.value, before, own)

    def _tokens_of(self, number: int, value: bytes, before: Place, own: range) -> range:
        """Return the tokens that hold a value, after a step from `before` whose tokens are `own`."""
        if number > before.number or not before.value:
            return own
        has_grown = len(value) > len(before.value)
        return range(self._value_tokens.start, own.stop) if has_grown else self._value_tokens

    def _name(self, path: Iterable[bytes | int]) -> str:
        assert self._opening is not None
        steps = [unquoted(b'"' + each) if isinstance(each, bytes) else each for each in path]
        return ".".join(map(str, [*self._opening.path, *steps]))


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
