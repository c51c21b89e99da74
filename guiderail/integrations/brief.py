"""Compiles small constraints in a serving engine's own process.

Most take a millisecond, and the round trip to an indexer takes five. But compiling holds the GIL, which the
scheduler needs, so the limits here are tight, and what is past them goes to the indexer.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from guiderail.automata.automaton import Automaton
from guiderail.compiler import build_automaton
from guiderail.constraints import Constraint, Grammar
from guiderail.constraints.serialization import check_size
from guiderail.errors import ConstraintError
from guiderail.limits import Limits

_TIGHT = {
    "max_constraint_size": 8_000,
    "max_regex_size": 500,
    "max_lark_symbols": 50,
    "max_automaton_size": 50_000,
    "max_fsm_states": 100,
    "max_alternatives": 32,
}


def compile_briefly(constraint: Constraint, limits: Limits) -> Automaton | None:
    """Return None if it could take long, or is refused. Even a small grammar takes long to parse."""
    tight = replace(limits, **{name: min(most, getattr(limits, name)) for name, most in _TIGHT.items()})
    if not isinstance(constraint, Grammar):
        with suppress(ConstraintError):
            check_size(constraint, tight)
            return build_automaton(constraint, tight)
    return None
