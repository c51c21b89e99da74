"""Finds real ways to finish a text, which every filter allows, and the fewest tokens that spell them.

A *completion* follows the automaton's plan, except where a filter has a plan of its own. It is found in two
passes. The first follows the plans forward and collects their symbols. The second goes backward, and finds by
dynamic programming the fewest tokens that spell each suffix.

A completion depends only on the configuration that it starts from. So it is a linked list, and completions
that reach the same configuration share the rest. It is one way to finish, and not always the shortest.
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
    """A linked list of the symbols that finish a text. The last link has no `rest`.

    Attributes:
        need: How many tokens it takes, or NEVER if the vocabulary cannot spell it.
        symbol: Its first symbol.
        rest: The completion after that symbol.
        token: Its first token. This is None at the end of the text, and wherever the automaton's own budget
            can be trusted to finish.
        after_token: The completion after that token.
    """

    need: int
    symbol: int = BREAK
    rest: Completion | None = None
    token: int | None = None
    after_token: Completion | None = None

    def tokens(self) -> Iterator[int]:
        """Yield the completion's tokens, as far as they are spelled out."""
        completion: Completion | None = self
        while completion is not None and completion.token is not None:
            yield completion.token
            completion = completion.after_token


class Completer:
    """Finds completions with one reader, and caches them.

    Attributes:
        plans_left: How many more plans it may ask for. A completion's plans stop being counted once it
            reaches a configuration whose completion can be shared, since that work is done only once.
    """

    def __init__(
        self, reader: Reader, shared: dict[Hashable, Completion], plans: int, *, trusts_plans: bool
    ) -> None:
        """`shared` is the cache of completions that outlives this completer.

        With `trusts_plans`, a completion stops soon after the filters are settled, and takes the automaton's
        need for the rest.
        """
        self._reader, self._shared, self._trusts_plans = reader, shared, trusts_plans
        self._own: dict[Hashable, Completion] = {}
        self.plans_left = plans

    def complete(self, config: Configuration) -> Completion | None:
        """Return a completion, or None if the plans run out, or lead to a dead end."""
        reader, engine = self._reader, self._reader.states.engine
        # Each symbol passed, with the configuration and the need before it if it starts a plan.
        path: list[tuple[Configuration | None, int, int]] = []
        first_need, is_counted = None, True
        while (completion := self._known(config).get(config[:2])) is None:
            need = engine.need(config.handle) if self._trusts_plans and reader.is_settled(config) else NEVER
            first_need = need if first_need is None and need < NEVER else first_need
            # Stopping as soon as the filters are settled could split a token that the automaton's plan has
            # whole, and so overstate the need. Once the need has fallen by two, one of the configurations
            # passed is at a boundary between the plan's tokens.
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
        """Return the cache for a configuration. Only full completions with no memories are shared."""
        is_shared = not self._trusts_plans and not any(config.memories)
        return self._shared if is_shared else self._own

    def _prefixed(self, symbol: int, rest: Completion) -> Completion:
        """Return the completion that is `symbol` and then `rest`, spelled in the fewest tokens."""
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
    """Return what a plan counts against `plans_left`.

    It estimates the time to find and to spell these symbols, in units of one of the automaton's one-symbol
    plans.
    """
    count = len(symbols or ())
    return min(max(count, 1), 6) + count // 8
