"""Reads what `%import` asks for from the grammars that ship inside lark.

A grammar imports a few terminals, and reading all the others would be a large part of its compile time. In
these files every statement starts a line, so one regex finds them, and only those that are needed are parsed.
"""

from __future__ import annotations

import os
import re
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

from guiderail.limits import DEFAULT_LIMITS
from guiderail.syntax.grammar.lark_syntax import Statements
from guiderail.syntax.grammar.source import Source

LIBRARIES = ("common", "lark", "python", "unicode")

_STATEMENT_START = re.compile(r"\n(?:%import|%declare|[!?]*+(\w++) *+[:.{])")


@cache
def library_source(library: str) -> Source:
    """Return a library's text. Importing lark would take longer than compiling most grammars does."""
    package: Any = find_spec("lark")
    path = os.path.join(os.path.dirname(package.origin), "grammars", f"{library}.lark")
    return Source(package.loader.get_data(path).decode(), DEFAULT_LIMITS)


@lru_cache(maxsize=64)
def read_library(library: str, names: frozenset[str]) -> Statements:
    """Return a library's imports and declarations, and the definitions that `names` lead to."""
    source = library_source(library)
    statements = Statements(source)
    unread: dict[str, int] = {}
    for found in _STATEMENT_START.finditer("\n" + source.text):
        if found[1]:
            unread[found[1]] = found.start()
        else:
            statements.read_at(found.start())
    while needed := unread.keys() & (names | statements.used):
        for start in sorted(map(unread.pop, needed)):
            statements.read_at(start)
    return statements
