"""The instruction set of an automaton: an NFA with calls and counters, as one array of 32-bit words.

A word that is not negative matches that code point and goes on to the next word. The rest are the
opcodes below, each followed by its operands. A position is an instruction's offset in the code.

The code is a series of rules, `RULE ... RETURN`, of which the first is the whole constraint. Inside a
rule, `LOOP`, `BOUND` and `SET` each open a region in which a position carries one register. Regions do
not nest, and no jump crosses the edge of one: an inner counter goes into a rule of its own.
"""

CLASS = -1  # class: one character of that class
OPEN = -2  # class, alphabet: as CLASS; and every text over the class `alphabet` can follow from here
FORK = -3  # target: go on, and also go to target
JUMP = -4  # target
FAIL = -5
RULE = -6
CALL = -7  # position of a RULE
RETURN = -8

LOOP = -9  # least, most, exit; then the body and AGAIN. The register counts finished turns.
AGAIN = -10

BOUND = -11  # unit, most, exit; then the body and LEAVE. In the unit TICKS, the register counts TICKs.
TICK = -12
LEAVE = -13

SET = -14  # least, most, exit, position of CHOOSE; then the separator, CHOOSE and the members.
CHOOSE = -15  # The register of a SET is the set of members seen.
MEMBER = -16  # presence, position of the next MEMBER or the exit; then the member and MEMBER_END
MEMBER_END = -17

# These are of format 2, and see where tokens end.
TOKEN = -18  # start, stop: one whole token, of those within these `token_bounds`. Linking fills them in.
BREAK = -19  # the end of a token
SPEND = -20  # In a BOUND that counts tokens: the register is twice the tokens spent, plus 1 once this one is.

# This is of formats 3 and 4. It ends a grammar's terminal, and a state stops there until more is read.
TERMINAL_END = -21  # kind, and what it adds to the cost of finishing
PLAIN = 0  # The next character may continue the terminal, or start another.
SPLITTING = 1  # The same, in a grammar whose names can touch.
EXITING = 2  # It ends the whole grammar, and no state stops there.
GREEDY = 3  # What follows is dropped if a terminal that was under way here comes to match a longer text.
COMMITTING = 4  # It ends a lazy terminal, and all other terminals that are under way are dropped.
GREEDY_UNSURE = 5  # As GREEDY. A terminal may take what must follow it, so no cost in the automaton is sure.
GREEDY_DEAD_END = (
    6  # As GREEDY_UNSURE, and it may take all that can follow, so a state may have no way to finish.
)

# Offsets of operands from their opcode.
LEAST, MOST, EXIT, CHOOSER = 1, 2, 3, 4
UNIT = 1
PRESENCE, NEXT_MEMBER = 1, 2
ALPHABET = 2
KIND, CHARGE = 1, 2

# Words in an instruction, indexed by -opcode.
WIDTHS = (1, 2, 3, 2, 2, 1, 1, 2, 1, 4, 1, 4, 1, 1, 5, 1, 3, 1, 3, 1, 1, 3)
LOOP_WIDTH, SET_WIDTH, MEMBER_WIDTH = WIDTHS[-LOOP], WIDTHS[-SET], WIDTHS[-MEMBER]
TERMINAL_END_WIDTH = WIDTHS[-TERMINAL_END]

UNBOUNDED = 2**31 - 1  # as `most`
TICKS, TOKENS, CUT_TOKENS = 0, 1, 2  # as a unit; the last is of a `Span` that is cut
MOST_TOKENS = 2**29  # so that the register fits its word
