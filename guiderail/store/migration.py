"""What `guiderail snapshot OLD` needs to bring an earlier release's store or snapshot up to date.

Every constraint is stored with its source, so the migration is to compile each source again.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from guiderail.constraints import Constraint, ShapedReply
from guiderail.replies.shape import Shape
from guiderail.store.store import Store

_CALLS_IN_REVISION_1 = 16  # the cap of every request that set none


def migration_command(path: str | os.PathLike[str]) -> str:
    return f"`guiderail snapshot {os.fspath(path)} --model MODEL --output NEW`"


def current_sources(store: Store) -> Iterator[Constraint]:
    """Yield each stored constraint as the same request asks for it in this release."""
    for constraint in store.constraints():
        record = store.compiled(constraint)
        if isinstance(constraint, ShapedReply) and record is not None and record.revision in (1, 1001):
            shape = Shape.from_json(constraint.text)
            if shape.offer.most == _CALLS_IN_REVISION_1:
                constraint = ShapedReply(replace(shape, offer=replace(shape.offer, most=None)).to_json())
        yield constraint
