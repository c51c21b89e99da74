"""The settings of guiderail's own that a request to another engine can carry."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from guiderail.errors import ConstraintError

_SWITCHES = ("finish_in_budget", "exact", "any_order")


@dataclass(frozen=True)
class Options:
    """Each of these is None unless the request sets it.

    Attributes:
        finish_in_budget: If true, the output is a whole match within the request's limit. If it is unset, a
            limit in which no match fits is refused. If false, any limit will do.
        exact: As in `JsonSchema`.
        any_order: As in `JsonSchema`.
        quote_from: The source of the constraint's quotes.
    """

    finish_in_budget: bool | None = None
    exact: bool | None = None
    any_order: bool | None = None
    quote_from: str | None = None

    @classmethod
    def read(cls, given: Mapping[str, Any] | None, field: str) -> Options:
        """Read the request's field for extensions, whose name is `field`. Its other keys are not ours."""
        given = given or {}
        source = given.get("quote_from")
        if source is not None and not isinstance(source, str):
            raise ConstraintError(f"{field}.quote_from must be a string, not {type(source).__name__}")
        switches = {name: _switch(given.get(name), f"{field}.{name}") for name in _SWITCHES}
        return cls(quote_from=source, **switches)

    def check_unconstrained(self, field: str) -> None:
        """Refuse the options that would be ignored, for a request that has no constraint."""
        for name in ("quote_from", "exact", "any_order"):
            if getattr(self, name):
                raise ConstraintError(f"{field}.{name} needs a constraint")


def _switch(value: object, place: str) -> bool | None:
    """An engine may pass on only numbers and text, so those count too."""
    if value is None:
        return None
    if (spelled := str(value).lower()) not in ("true", "1", "false", "0"):
        raise ConstraintError(f"{place} must be true or false, not {str(value)[:40]!r}")
    return spelled in ("true", "1")
