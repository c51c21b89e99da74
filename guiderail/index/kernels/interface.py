"""Lists the functions that the compiled extension has. The checked form of the kernels has the same ones."""

from __future__ import annotations

import typing
from collections.abc import Callable
from typing import Any, NamedTuple

from guiderail.index.kernels import entries, filter_entries, vocabulary
from guiderail.index.kernels.decorators import ENTRY_KINDS, KERNELS, Kind

ENTRY_MODULES = (entries, filter_entries, vocabulary)  # Importing these defines every kernel.


class Export(NamedTuple):
    """One way to call an entry from Python."""

    name: str
    function: Callable[..., Any]
    kind: Kind


def exports() -> list[Export]:
    """Return an export for each entry, and another for the long form of each brief one."""
    found = [Export(each.__name__, each, kind) for each, kind in KERNELS.items() if kind in ENTRY_KINDS]
    brief = [each for each in found if each.kind == Kind.BRIEF_ENTRY]
    return found + [Export(f"{each.name}_long", each.function, Kind.LONG_ENTRY) for each in brief]


def signature(function: Callable[..., Any]) -> tuple[dict[str, Any], Any]:
    """Return the types of a kernel's parameters, by name, and the type of its result."""
    parameters = typing.get_type_hints(function)
    result = parameters.pop("return")
    return parameters, result
