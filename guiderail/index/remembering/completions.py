"""Real ways to finish a text, which every filter allows, and the fewest tokens that spell them.

A completion follows the automaton's plan, but for where a filter has a plan of its own. It depends only on
its place, and so completions that meet share the rest.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from guiderail.automata.opcodes import BREAK
from guiderail.index.remembering.filter import Configuration, Symbols
from guiderail.index.remembering.reader import Reader
from guiderail.index.remembering.tokens import TRIE_ROOT
from guiderail.index.search import NEVER
from guiderail.index.tables import BYTES


class Completion(NamedTuple):
    """A symbol and the completion after it; or with no `rest`, an end.

    Attributes:
        need: The tokens that it takes, or NEVER if the vocabulary cannot spell it.
        token: The first of them, and `after_token` the completion from there. It is None at the end of the
            text, and wherever the automaton's own budget can be trusted to finish.
    """

    need: int
    symbol: int = BREAK
    rest: Completion | None = None
    token: int | None = None
    after_token: Completion | None = None

    def tokens(self) -> Iterator[int]:
        completion: Completion | None = self
        while completion is not None and completion.token is not None:
            yield completion.token
            completion = completion.after_token


class Completer:
    """For one reader.

    Attributes:
        plans_left: How many more plans it may ask for before a completion comes to where no filter has a
            memory. From there on, a completion may be shared, and so its plans are not counted.
    """

    def __init__(
        self, reader: Reader, shared: dict[Hashable, Completion], plans: int, *, trusts_plans: bool
    ) -> None:
        """If it `trusts_plans`, a completion stops soon after the filters are settled."""
        self._reader, self._shared, self._trusts_plans = reader, shared, trusts_plans
        self._own: dict[Hashable, Completion] = {}
        self.plans_left = plans

    def complete(self, config: Configuration) -> Completion | None:
        """Return a completion, or None if the plans run out, or lead to a dead end."""
        reader, engine = self._reader, self._reader.states.engine
        path: list[
            tuple[Configuration | None, int, int]
        ] = []  # each symbol, with any place and need before it
        first_need, is_counted = None, True
        while (completion := self._known(config).get(config[:2])) is None:
            need = engine.need(config.handle) if self._trusts_plans and reader.is_settled(config) else NEVER
            first_need = need if first_need is None and need < NEVER else first_need
            # Stopping at once could split a token that the automaton's plan has whole, and so overstate the
            # need. After two more tokens' worth, one of the places passed is a boundary of the plan's tokens.
            if reader.is_complete(config) or (first_need is not None and need <= first_need - 2):
                completion = Completion(0 if reader.is_complete(config) else need)
                break
            is_counted &= self._known(config) is self._own
            symbols, start = reader.plan(config), config
            self.plans_left -= is_counted * _price(symbols)
            if is_counted and self.plans_left < 0:
                return None
            if symbols is None or (after := reader.follow(config, symbols)) is None:
                return None
            path += [(start, symbols[0], need), *[(None, symbol, NEVER) for symbol in symbols[1:]]]
            config = after
        for before, symbol, need in reversed(path):
            completion = self._prefixed(symbol, completion)
            if need < completion.need:
                completion = Completion(need, symbol, completion.rest)
            if before is not None:
                self._known(before)[before[:2]] = completion
        return completion

    def _known(self, config: Configuration) -> dict[Hashable, Completion]:
        is_shared = not self._trusts_plans and not any(config.memories)
        return self._shared if is_shared else self._own

    def _prefixed(self, symbol: int, rest: Completion) -> Completion:
        if symbol == BREAK:
            return rest._replace(symbol=symbol, rest=rest)
        if symbol >= BYTES:
            return Completion(min(rest.need + 1, NEVER), symbol, rest, symbol - BYTES, rest)
        tokens, best = self._reader.states.tokens, Completion(NEVER, symbol, rest)
        node, after = tokens.children(TRIE_ROOT).get(symbol), rest
        while node is not None:
            if after.need + 1 <= best.need and (ending := tokens.at(node)):
                best = Completion(after.need + 1, symbol, rest, ending[0], after)
            if after.rest is None:
                break
            node, after = tokens.children(node).get(after.symbol), after.rest
        return best


def _price(symbols: Symbols | None) -> int:
    """Return how many of the automaton's plans take as long as this one did to find, and will to spell."""
    count = len(symbols or ())
    return min(max(count, 1), 6) + count // 8
