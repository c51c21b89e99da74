"""What an automaton cannot know: that a string is a quote, that items or keys differ, and indentation.

The automaton allows too much, and has *marks* where one of these applies. A *filter* keeps a memory of the
text in the cursor, and takes out of the automaton's shared mask the tokens that the memory refuses. Memories
are immutable, so a cursor copies and rolls back by keeping references to them.

    filter                  the interface, and the types that it is written in
    states, tokens          an engine's states a byte at a time; a vocabulary's tokens by what they contain
    reader                  reads text through the automaton and all the filters, and counts the work
    quotes, pieces, source  quotes; the start of one; and the index of the text that they come from
    distinct                unique items and a map's keys
    repeats, room           the search for a way to avoid a repeat, and the count that mostly spares it
    json_text, rivals       where a JSON text is, and the earlier values that the current one may yet equal
    indentation             Lark's _INDENT and _DEDENT
    completions, budget     real ways to finish a text, and the tokens after which one fits the budget
    filters, obligations    all of one index's filters, as a cursor uses them; and their check at set-up

These words say how much of a text is left to write:

    plan         the automaton's cheapest way to finish from a state; a filter may have its own, for a stretch
    cost         the plan's length in characters
    need         its length in tokens, or that of a real completion
    horizon      a bound on the costs of the states that one token leads to
    detour       the bytes that a filter's plan adds to the cost, to finish the quote or the entry under way
    surplus      what the quotes and entries that are not yet begun can add, in proportion to the cost

An *entry* is an array's item or an object's key. A *lead* is the start that some tokens share.
"""
