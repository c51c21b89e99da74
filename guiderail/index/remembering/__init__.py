"""Enforces what an automaton cannot: that a string is a quote, that items or keys differ, and indentation.

These rules are not context-free, so the automaton allows too much. It has a *mark* at each position where one
of the rules applies. A *filter* keeps a *memory* of the text so far in the cursor, and removes from the
automaton's shared mask the tokens that this memory refuses. For example, after `["a","a` in an array of
unique strings, the automaton allows a closing quotation mark and the filter removes it.

The costly masks thus stay shared between all requests, and only the filters' smaller work is done for each
output. Memories are immutable, so a cursor copies and rolls back by keeping references to them. A
*configuration* is a state together with each filter's memory.

Read `filter`, `reader` and `filters` first. The modules are:

    filter        the interface of a filter, and the types that it uses
    reader        reads text through the automaton and all the filters, and counts the work
    filters       all of one index's filters, as a cursor uses them
    states        an engine's states, a byte at a time
    tokens        a vocabulary's tokens, by their prefixes and by what they contain

    quotes        the filter for strings that must be pieces of a source text
    pieces        how an unfinished quote can grow and end
    source        the source text and its suffix array

    distinct      the filter for unique items and for a map's keys
    json_text     tracks where the strings, numbers and entries of a JSON text end
    entry_trie    a container's earlier entries, and the candidates that the current one may still equal
    repeats       searches for a way to avoid a repeat
    room          counts the values that a new entry can have, which usually spares that search
    closers       knows which strings one token can finish, which spares most keys any screening

    indentation   the filter for Lark's _INDENT and _DEDENT

    completions   finds real ways to finish a text, which every filter allows
    budget        keeps only the tokens after which a completion fits the token budget
    obligations   checks at set-up that each quote and container can be filled at all

These words say how much of a text is left to write:

    plan          the automaton's cheapest way to finish; a filter may replace a stretch with its own plan
    cost          the plan's length in characters
    need          the length in tokens of the plan, or of a real completion
    horizon       a bound on the costs of the states one token ahead
    detour        the bytes that a filter's plan adds to the cost, to finish the current quote or entry
    surplus       what the quotes and entries that are not yet begun can add, in proportion to the cost

An *entry* is an array's item or an object's key. A *lead* is a prefix that some tokens share.
"""
