"""The kernels' slices and costs against `references`, on random constraints."""

import random
from collections import Counter

import pytest

from guiderail import Index, Vocabulary
from guiderail.automata.assembler import assemble
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Concat, Either, Repeat
from guiderail.index.extension import entries
from guiderail.index.mask import unpack
from guiderail.index.reference import byte_fsm, next_state
from guiderail.index.tables import ALL_WIDE, DEAD, NO_WIDE, NONE, SLOTS
from guiderail.index.trie import trie_of
from guiderail.vocabulary.vocabulary import longest_match
from tests.index import references
from tests.index.languages import LONGEST, WORDS, language, random_expression
from tests.index.test_expressions import SMALL
from tests.matching import BYTES

LOWER, CYRILLIC = CharSet([(ord("a"), ord("z"))]), CharSet([(0x430, 0x44F)])
ALL_BUT = [~CharSet.of(letters) for letters in ('"', " ?", "é\n")]
CLASSES = [LOWER, LOWER | CharSet.of("019 ?"), LOWER | CYRILLIC, LOWER | CharSet.of("é😀"), *ALL_BUT]


def random_runs(rng):
    """Return a regular expression made of runs over broad classes, which is what slices are for."""

    def run():
        least = rng.choice([0, 1, 1, 3])
        return Repeat(rng.choice(CLASSES), least, rng.choice([None, None, least + 2, least + 6, 36]))

    def end():
        return rng.choice(['"', " ", "é", "?a", CYRILLIC])

    return rng.choice([Concat([run(), end()]), Concat([rng.choice(CLASSES), run()]), Either([run(), end()])])


def slices_made(memory):
    """Yield what each of the kernels' slices was made for, as `slice_of` takes it, and the slice."""
    slices, classes, program = map(memory.table, ("slices", "classes", "program"))
    masks, lists = (memory.table(name).reshape(len(slices), -1) for name in ("slice_masks", "slice_tokens"))

    def members(made, name):
        low, high, wide = (int(made[f"{name}_{part}"]) for part in ("low", "high", "wide"))
        narrow = CharSet([(n, n) for n in range(128) if (low if n < 64 else high) >> n % 64 & 1])
        if wide in (NO_WIDE, ALL_WIDE):
            return narrow | references.WIDE if wide == ALL_WIDE else narrow
        bounds = program[classes[wide - 1]["start"] : classes[wide - 1]["stop"]].reshape(-1, 2).tolist()
        return narrow | CharSet([(start, stop - 1) for start, stop in bounds]) & references.WIDE

    for slot, made in enumerate(slices[: memory.numbers[SLOTS["slice_count"]]]):
        if made["count"] != NONE:
            sets = [members(made, name) for name in ("starts", "run", "no_exits")]
            found = set(unpack(masks[slot]).tolist()), set(lists[slot][: made["count"]].tolist())
            yield (*sets, made["longest_tail"], made["splits_partial"]), references.Slice(*found)


def test_slices_and_the_masks_made_from_them_agree_with_the_reference():
    rng, met = random.Random(0), Counter()
    for _ in range(30):
        expression = random_runs(rng)
        fsm, index = byte_fsm(expression), Index(assemble(expression), WORDS)
        cursor, state = index.cursor(), fsm.initial
        for _ in range(5):
            expected = references.tokens_read(fsm, state, WORDS)
            assert cursor.allowed_ids() == [*expected, *WORDS.eos_ids * (state in fsm.finals)]
            if not expected:
                break
            cursor.advance(token_id := rng.choice(expected))
            state = next_state(fsm, state, WORDS.tokens[token_id])
        index.cursor(index.min_tokens + 1).allowed_ids()  # a tight budget has slices of its own
        for key, found in slices_made(index._engines.current._memory):
            assert found == references.slice_of(WORDS, *key)
            met.update(sure=bool(found.sure), singles=bool(found.singles), ragged=int(key[-1]))
    assert min(met.values()) >= 5, met


def cost_at(cursor):
    return cursor._engine._memory.run(entries.need, cursor._handle, DEAD)


@pytest.mark.parametrize("vocabulary", [BYTES, SMALL], ids=["é in two tokens", "é in one"])
def test_a_cost_is_that_of_a_real_completion_and_mostly_of_the_cheapest(vocabulary):
    rng, is_least = random.Random(0), Counter()
    for _ in range(200):
        expression, rules = random_expression(rng)
        texts = sorted(language(expression, rules))
        for text in rng.sample(texts, min(len(texts), 3)):
            cursor = Index(assemble(expression), vocabulary).cursor()
            for length in range(len(text) + 1):
                costs, cost = references.completion_costs(texts, text[:length], vocabulary), cost_at(cursor)
                if length + cost <= LONGEST:  # else its completion may be too long to be listed
                    assert cost in costs
                is_least[cost <= min(costs)] += 1
                for token_id in longest_match(text[length : length + 1].encode(), trie_of(vocabulary).ids, 2):
                    cursor.advance(token_id)
    assert is_least[True] > 1000 and is_least[False] < is_least[True] / 100, is_least


def random_counts(rng, depth=2):
    """Return a regular expression whose repeats are long enough to need registers."""
    if depth == 0:
        return rng.choice(["a", "ab", "é", "b😀", CharSet.of("aé"), CharSet.of("é😀")])
    parts, least = [random_counts(rng, depth - 1) for _ in range(2)], rng.choice([0, 1, 2, 9])
    repeat = Repeat(parts[0], least, rng.choice([None, least, least + 3]))
    return rng.choice([Concat(parts), Either(parts), repeat, Concat([repeat, parts[1]])])


def test_a_regular_cost_is_the_fewest_bytes_and_a_need_is_between_it_and_the_fewest_tokens():
    singles = [bytes([byte]) for byte in sorted({*"abé😀".encode(), *range(0x80, 0xC0)})]
    tokens = [*singles, b"aa", b"aba", b"ab" * 3, b"a\xc3", b"\xa9a"]
    vocabulary = Vocabulary.from_tokens([*tokens, None], eos_ids=[len(tokens)])
    rng, savings = random.Random(0), 0
    for _ in range(40):
        expression = random_counts(rng)
        fsm, cursor = byte_fsm(expression), Index(assemble(expression), vocabulary).cursor()
        in_bytes, in_tokens = references.fewest_tokens(fsm, singles), references.fewest_tokens(fsm, tokens)
        state = fsm.initial
        for _ in range(30):
            need = cursor._engine.need(cursor._handle)
            assert in_tokens[state] <= need <= cost_at(cursor) == in_bytes[state]
            savings += need < in_bytes[state]
            if not (allowed := references.tokens_read(fsm, state, vocabulary)):
                break
            cursor.advance(token_id := rng.choice(allowed))
            state = next_state(fsm, state, tokens[token_id])
    assert savings > 50
