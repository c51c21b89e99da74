"""The numba kernels. Python calls only `entries` and `filter_entries`. The rest build on each other:

    jit, cache          compilation, and its results on disk
    interpreted         running as Python instead, with every index checked: set NUMBA_DISABLE_JIT=1
    bits, tables        bit tricks; the memory that kernels work in
    classes, costs      which characters a class holds; how far each position is from the end
    validation, link    from an automaton's words to positions that are safe to run
    heads               what can be read first from a position
    rows, closure       interned states and stacks, and how a state's positions are found
    pauses              a step past terminals' ends, and the longest match
    steps, cheapest     transitions, made when first needed; the cheapest of them
    tokens              transitions by whole tokens
    spelling            the fewest tokens that spell a text
    completion          that count for the rest of a rule, however long
    long_plans          and for a state, where completions are long
    finish, modes       how many tokens a state needs to finish; what a mask learns of that
    proofs, slices      the tokens that a state allows wholesale
    covers              the tokens that stay inside one terminal
    walk, lexing        the walk of the trie, and that for an automaton with pauses
    masks, pool         a state's whole mask, and its storage by content
    marks, quoting      for a cursor's filters: the positions that they watch; the text to quote from

Kernels allocate nothing and count no references. When a table is full they raise, Python grows the table,
and the call is made again: every kernel leaves the tables consistent at each point where it can raise.
"""
