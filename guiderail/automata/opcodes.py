"""The instruction set of an automaton: an NFA with calls and counters, as one array of 32-bit words.

A word that is not negative matches that code point and goes on to the next word. A negative word is one of
the opcodes below, and its operands follow it. A *position* is an instruction's offset in the code. For
example, `ab?` can be written as:

    0  RULE
    1  97         match "a"
    2  FORK 5     go on, and also skip to the end
    4  98         match "b"
    5  RETURN

The code is a series of rules, `RULE ... RETURN`, of which the first is the whole constraint. Inside a rule,
`LOOP`, `BOUND` and `SET` each open a *region*, in which a position carries one *register*: a counter, or a
set of seen members. Registers keep the code small, since `a{1000}` is not unrolled and the orders of a JSON
object's keys are not listed. So that one register is enough, regions do not nest and no jump crosses the
edge of one. An inner counter goes into a rule of its own, and the stack keeps the outer register.

The comment on each opcode starts with its operands, if it has any.
"""

CLASS = -1  # (class) Match one character of that class.
# (class, alphabet) Match as CLASS does, and promise that every text over the class `alphabet` can follow
# from here, which saves the engine from proving it.
OPEN = -2
FORK = -3  # (target) Go on to the next instruction, and also go to the target.
JUMP = -4  # (target) Go to the target.
FAIL = -5  # Match nothing.
RULE = -6  # Start a rule.
CALL = -7  # (position of a RULE) Match that rule, and then go on to the next instruction.
RETURN = -8  # End a rule. In the first rule, this accepts the text.

# (least, most, exit) Match the body from `least` to `most` times. The body and AGAIN follow, and `exit` is
# the position after them. The register counts finished iterations.
LOOP = -9
AGAIN = -10  # End an iteration.

# (unit, most, exit) Match the body once, within `most` of the unit. The body and LEAVE follow. In the unit
# TICKS, the register counts the TICKs passed. For the other units, see SPEND.
BOUND = -11
TICK = -12  # Add 1 to the register.
LEAVE = -13  # End the body of a BOUND.

# (least, most, exit, position of CHOOSE) Match members in any order, with a separator between them. There
# must be at least `least` distinct members, and at most `most` in all. The separator, CHOOSE and the members
# follow. The register is the set of seen members.
SET = -14
CHOOSE = -15  # End the separator, and go to each member that may come next.
# (presence, position of the next MEMBER or of the exit) Start a member, which may occur as its `Presence`
# says. The member's code and MEMBER_END follow.
MEMBER = -16
MEMBER_END = -17  # Add the member to the register, and go to the separator or the exit.

# These three opcodes came with format 2. They see where tokens end, while the others see only text.
# (start, stop) Match one whole token of the set `token_bounds[start:stop]`. Linking fills in the operands.
TOKEN = -18
BREAK = -19  # Match the end of a token.
# Count the current token as spent, in a BOUND that counts tokens. There, the register is twice the number of
# earlier tokens spent, plus 1 once the current token is.
SPEND = -20

# (kind, charge) End a grammar's terminal. A state stops here until more is read, which postpones the parser's
# work. The charge is added to the cost of finishing. Only formats 3 and 4 have this opcode.
TERMINAL_END = -21

# These are the kinds of TERMINAL_END. Their order matters, as the engine makes tests such as `>= GREEDY`.
PLAIN = 0  # The next character may continue the terminal, or start another.
SPLITTING = 1  # As PLAIN, in a grammar where one name can follow another with nothing between them.
EXITING = 2  # This ends the whole grammar, and no state stops here.
# This gives the longest match: what follows is dropped if a terminal that was under way here goes on to match
# a longer text.
GREEDY = 3
COMMITTING = 4  # This ends a lazy terminal, and all other terminals that are under way are dropped.
# As GREEDY, but a terminal may swallow text that must follow it, so the automaton has unsure costs. This
# kind and the next describe the whole grammar, which has one such instruction just before its exit.
GREEDY_UNSURE = 5
# As GREEDY_UNSURE, but a terminal may swallow all that can follow it, so a state may dead-end: it may have no
# way to finish.
GREEDY_DEAD_END = 6

# These are the offsets of operands from their opcode.
LEAST, MOST, EXIT, CHOOSER = 1, 2, 3, 4
UNIT = 1
PRESENCE, NEXT_MEMBER = 1, 2
ALPHABET = 2
KIND, CHARGE = 1, 2

# This is the number of words in an instruction, indexed by -opcode. The first entry is for a character.
WIDTHS = (1, 2, 3, 2, 2, 1, 1, 2, 1, 4, 1, 4, 1, 1, 5, 1, 3, 1, 3, 1, 1, 3)
LOOP_WIDTH, SET_WIDTH, MEMBER_WIDTH = WIDTHS[-LOOP], WIDTHS[-SET], WIDTHS[-MEMBER]
TERMINAL_END_WIDTH = WIDTHS[-TERMINAL_END]

UNBOUNDED = 2**31 - 1  # As the operand `most`, this means that there is no maximum.
TICKS, TOKENS, CUT_TOKENS = 0, 1, 2  # These are the units of a BOUND. The last is for a `Span` that is cut.
MOST_TOKENS = 2**29  # A BOUND counts at most this many tokens, so that its register fits in a word.
