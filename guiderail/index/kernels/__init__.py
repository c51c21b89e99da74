"""The kernels: Python that numba compiles into one extension when the package is built.

`docs/engine.md` follows a small grammar through them, and has a glossary. Python calls only the functions of
`entries`, `filter_entries` and `vocabulary`. The other modules build on each other in this order:

Linking an automaton to a vocabulary
    bits, classes                   Sets of characters, and which of them an instruction matches.
    validation, link                Checks of the code, and then each position's cost.
    costs, first_sets               The cost of finishing from an item, and what can be read first from it.

States and transitions
    item_sets, closure              Interned states and stacks, and how a state's items are found.
    terminal_ends                   A step past the ends of terminals, and the longest match.
    steps, tokens                   Transitions by a byte and by a whole token, made when first needed.
    counts                          States that differ only in the counts of their loops.

The budget
    cheapest, plans                 A state's cheapest way to finish, and how many tokens that needs.
    spelling, completion            The fewest tokens that spell a text, and the rest of a rule.
    long_plans                      A state's need, where making a state for each step would be too slow.

Masks
    modes                           What a mask's computation finds out about the states ahead.
    proofs, slices, subtrees        Tokens that a state is proved to allow, taken many at a time.
    walk                            The walk of the trie, for the other tokens.
    terminal_masks, terminal_walk   The walk for a grammar, which reuses what one terminal allows by itself.
    masks, mask_pool                A state's whole mask, and its storage by content.

For a cursor's filters
    marks, quoting                  The positions that filters watch, and the text to quote from.

`decorators` and `interface` say what is compiled, and `building` compiles it. `checked` runs the same kernels
as Python, with every index checked.

Kernels allocate nothing and count no references. When a table is full they raise `TableFull`, Python grows
the table, and the call is made again. So a kernel must leave the tables consistent wherever it can raise.
"""
