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
from guiderail.constraints.serialization import kind_of, mentions

MASK_REVISION = 1

# What is stored or sent with no revision has this one.
FIRST_MASK_REVISION = 1

COMPILER_REVISIONS = {
    "regex": 1,
    "choice": 1,
    "json_schema": 1,
    "grammar": 2,
    "structural_tag": 1,
    "reply": 1,
}

# What a sampler still takes from a snapshot, as it may have no indexer to compile it again. Revision 1 of
# grammars has no pauses, so it is slow where names can touch, and takes POSIX classes for plain characters.
STILL_SERVED = {("grammar", 1)}

# Earlier compilers took "x-quote" for an annotation. Only the constraints that have it need compiling again.
_QUOTING = 1000


def compiler_revision(constraint: Constraint) -> int:
    return COMPILER_REVISIONS[kind_of(constraint)] + _QUOTING * mentions(constraint, "x-quote")
