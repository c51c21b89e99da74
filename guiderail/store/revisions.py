"""Which release of the compiler a stored automaton is good for, and which of the kernels a stored mask.

A constraint's record holds the revision of its kind. Raise that number when a front end (or the assembler,
for every kind) comes to accept or refuse different texts for some constraint. Records of any other revision
are then compiled again, never served. A change that only makes automata smaller or quicker needs no new
revision, and a change of encoding needs a new format version. Tags and replies hold the other kinds, and
so are raised with any of them.

Raise `MASK_REVISION` when the kernels come to give another mask, horizon, smallest budget or state key for
some automaton. The number is part of an index's name, so all that other kernels computed is then a miss, and
goes with eviction, while the automata are used as before. Read it as `revisions.MASK_REVISION`.
"""

from guiderail.constraints import Constraint
from guiderail.constraints.serialization import kind_of

MASK_REVISION = 3

# What is stored or sent with no revision has this one.
FIRST_MASK_REVISION = 1

# Released files have numbers above 1,000 too, so these stay below that.
COMPILER_REVISIONS = {
    "regex": 1,
    "choice": 1,
    "json_schema": 3,
    "grammar": 4,
    "structural_tag": 4,
    "reply": 3,
}


def compiler_revision(constraint: Constraint) -> int:
    return COMPILER_REVISIONS[kind_of(constraint)]
