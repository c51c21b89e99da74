"""A model's whole reply: its thought, its text and its tool calls.

    format, known           how a family writes them; the families that are written down by hand
    template, derive        a chat template, and the format that it shows
    response_template       the format that transformers' description of a reply gives
    tools, shape            what may be called; all that one reply may hold
    thought, reader         a shape's thought as an expression; a reply's parts from its text
    calls                   `ToolCalls`, which puts these together

`guiderail.syntax.reply` makes the automaton from the same `Shape` that the reader follows.
"""
