"""Bounds on the work that one constraint may cause."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar

from guiderail.errors import ConstraintError

_T = TypeVar("_T")


def setting(default: _T, meaning: str) -> _T:
    """A dataclass field that can become a flag, with `meaning` as its help."""
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Past any of these, a constraint is refused with a `ConstraintError` that names the field."""

    max_constraint_size: int = setting(2_000_000, "characters in a constraint's source")
    max_regex_size: int = setting(200_000, "characters in a regex, or in all of a grammar's regexes")
    max_lark_symbols: int = setting(60_000, "names, literals and operators in a Lark grammar")
    max_nesting: int = setting(100, "depth of groups in a regex or grammar, or of subschemas")
    max_automaton_size: int = setting(4_000_000, "32-bit words in a compiled automaton")
    max_fsm_states: int = setting(20_000, "states built for one lookaround, intersection or complement")
    max_alternatives: int = setting(2_000, "cases that one schema's unions and conditions multiply into")
    max_match_length: int = setting(1_000_000, "tokens in the shortest match, spelled letter by letter")
    max_states: int = setting(500_000, "states that an index holds before it starts afresh")
    max_state_size: int = setting(200_000, "positions in one state, which ambiguity multiplies")
    max_step_work: int = setting(30_000_000, "positions visited for one mask, token or budget")
    max_quote_source: int = setting(200_000, "characters in the text that a request quotes from")
    max_stack_depth: int = setting(5_000, "rules open at once during generation")

    def exceeded(self, name: str, what: str, *, pointer: str | None = None) -> ConstraintError:
        """Return the error to raise when `what` (say, "the pattern's length") is past limit `name`."""
        place = "" if pointer is None else f" at {pointer or 'the root'}"
        message = f"{what}{place} is past the limit {name} = {getattr(self, name)}"
        return ConstraintError(message, pointer=pointer, limit=name)


DEFAULT_LIMITS = Limits()
