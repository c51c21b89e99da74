"""Escaping text from users or models, so that it cannot drive a terminal or forge a line of a log."""

from __future__ import annotations

import re

# Control characters, lone surrogates, line separators, and the marks that reorder text on screen.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def printable(text: str, *, keep: str = "") -> str:
    """Write control characters as escapes, but for those in `keep`."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)
