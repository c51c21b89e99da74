"""Which release of the compiler a stored automaton is good for.

A constraint's record holds the revision of its kind. Raise that number when a front end (or the assembler,
for every kind) comes to accept or refuse different texts for some constraint. Records of any other revision
are then compiled again, never served. A change that only makes automata smaller or quicker needs no new
revision, and a change of encoding needs a new format version. Tags and replies hold the other kinds, and
so are raised with any of them.
"""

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
