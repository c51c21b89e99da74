"""Slices and costs as their definitions give them: a token or a text at a time, with no bit tricks."""

import codecs
from collections import deque
from functools import cache
from typing import NamedTuple

from guiderail.automata.charset import CharSet
from guiderail.index.kernels.proofs import ANY_LENGTH
from guiderail.index.reference import map_states_to_vocabulary, next_state

WIDE = CharSet([(0x80, 0xD7FF), (0xE000, 0x10FFFF)])


class Slice(NamedTuple):
    sure: set[int]  # allowed, if their tails are no longer than the proof's length
    singles: set[int]  # to be run one by one


def slice_of(vocabulary, starts, run, no_exits, longest_tail, splits_partial):
    """Split the tokens that begin with one of `starts`. Those in neither part are refused.

    The three sets are `CharSet`s. Each token is a list of the code points that its characters can be.
    """
    sure, singles = set(), set()
    for token_id, token in enumerate(map(characters_of, vocabulary.texts)):
        if not token or not _begins(token, starts):
            continue
        is_settled = (
            min(len(token) - 1, ANY_LENGTH) <= longest_tail
            and not (splits_partial and len(token[-1]) > 1)
            and (_is_ascii(token[0]) or _is_wide_start_settled(token, starts, run))
        )
        if is_settled and _has_tail_within(token, run):
            sure.add(token_id)
        if not (is_settled and _has_tail_within(token, no_exits)):
            singles.add(token_id)
    return Slice(sure, singles)


@cache
def characters_of(text):
    """Return a range for each character, of more than one if it is cut short. Other bad UTF-8 has none."""
    try:
        whole, used = codecs.utf_8_decode(text or b"", "strict", False)
    except UnicodeDecodeError:
        return []
    characters = [range(ord(letter), ord(letter) + 1) for letter in whole]
    if rest := text and text[used:]:
        endings = [bytes([second]) + fill * 2 for second in range(0x80, 0xC0) for fill in (b"\x80", b"\xbf")]
        points = [ord(found[0]) for end in endings if (found := (rest + end).decode(errors="ignore"))]
        characters.append(range(min(points), max(points) + 1))
    return characters


def _is_ascii(character):
    return character[0] < 0x80


def _may_be_in(character, members):
    return any(first <= character[-1] and character[0] <= last for first, last in members.ranges)


def _begins(token, starts):
    """A set with any wide character takes all the tokens that begin with one."""
    return _may_be_in(token[0], starts) if _is_ascii(token[0]) else bool(starts & WIDE)


def _has_tail_within(token, members):
    """A set with only some wide characters must hold a wide first character too."""
    is_first_tested = members & WIDE and not _is_ascii(token[0])
    return all(_may_be_in(character, members) for character in (token if is_first_tested else token[1:]))


def _is_wide_start_settled(token, starts, run):
    """Where the two sets differ in their wide characters, each that has any must hold all the token's."""
    kinds = {starts & WIDE, run & WIDE}
    wide = [character for character in token if not _is_ascii(character)]
    return len(kinds) == 1 or all(_may_be_in(one, kind) for kind in kinds if kind for one in wide)


def tokens_read(fsm, state, vocabulary):
    """Return the tokens that an FSM reads from one state: a row of the paper's σ."""

    def reads(text):
        at = state
        for byte in text:
            at = fsm.map.get(at, {}).get(fsm.alphabet[byte])
        return at is not None

    return [token_id for token_id, text in enumerate(vocabulary.texts) if text and reads(text)]


def cost_of(text, vocabulary):
    """Return the tokens in a text if each character takes its own: one, or else one for each byte."""
    return sum(1 if letter.encode() in vocabulary.texts else len(letter.encode()) for letter in text)


def completion_costs(texts, prefix, vocabulary):
    """Return the cost of each way to finish `prefix` as one of `texts`."""
    return {cost_of(text[len(prefix) :], vocabulary) for text in texts if text.startswith(prefix)}


def fewest_tokens(fsm, tokens):
    """Return, for each state of an FSM that can finish, the fewest of these tokens in which it can."""
    sources = {state: set() for state in fsm.states}
    for state, allowed in map_states_to_vocabulary(fsm, tokens).items():
        for token_id in allowed:
            sources[next_state(fsm, state, tokens[token_id])].add(state)
    fewest, pending = dict.fromkeys(fsm.finals, 0), deque(fsm.finals)
    while pending:
        state = pending.popleft()
        for source in sources[state] - fewest.keys():
            fewest[source] = fewest[state] + 1
            pending.append(source)
    return fewest
