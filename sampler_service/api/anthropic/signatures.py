"""A thinking block's signature, which a client sends back with the block.

Clients drop a thinking block that has no signature, so every block gets one. It proves nothing, and is never
checked. If the caller asks for the thought to be omitted, the signature carries the thought, so that the
model reads it again in the next turn although the server keeps no state.
"""

from __future__ import annotations

import base64

_PREFIX = "guiderail:"


def sign(omitted_thought: str = "") -> str:
    return _PREFIX + base64.b64encode(omitted_thought.encode()).decode()


def omitted_thought(signature: str) -> str:
    """Return the thought that a signature carries. Another server's signature, or a damaged one, has none."""
    if not signature.startswith(_PREFIX):
        return ""
    try:
        return base64.b64decode(signature.removeprefix(_PREFIX)).decode()
    except ValueError:
        return ""
