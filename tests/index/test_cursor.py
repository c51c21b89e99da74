import multiprocessing
import random
import re
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import guiderail
from guiderail import BudgetError, Choice, ConstraintError, Cursor, Grammar, Limits, Regex, TokenError
from guiderail.index.mask import unpack
from tests.matching import BYTES, accepts, index_of, random_walk

WORDS = 9  # in a mask over BYTES


@pytest.fixture(scope="module")
def encode():
    tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    return lambda data: tokenizer.encode(data.decode()).ids


@pytest.mark.parametrize("max_tokens", [None, 5])
@pytest.mark.parametrize("token_id", [ord("x"), 256, 257, -1, 2**70])
def test_a_refused_token_changes_nothing(token_id, max_tokens):
    cursor = index_of(Regex("ab")).cursor(max_tokens)
    with pytest.raises(TokenError, match=f"token {token_id}"):
        cursor.advance(token_id)
    assert (cursor.allowed_ids(), cursor.remaining) == ([ord("a")], max_tokens)


def test_ids_may_be_numpy_or_torch_integers_and_not_floats():
    cursor = index_of(Regex("abc")).cursor()
    cursor.advance(np.int64(ord("a")))
    cursor.advance(torch.tensor(ord("b")))
    with pytest.raises(TypeError):
        cursor.advance(99.0)
    assert cursor.allowed_ids() == [ord("c")]


def test_after_eos_only_eos_is_allowed_until_a_rollback():
    cursor = index_of(Regex("a+")).cursor(max_tokens=3)
    for token_id in (97, 97, 256, 256):
        cursor.advance(token_id)
    assert (cursor.is_finished, cursor.is_complete, cursor.allowed_ids()) == (True, True, [256])
    with pytest.raises(TokenError, match="has ended"):
        cursor.advance(97)
    with pytest.raises(ValueError, match="only 4"):
        cursor.rollback(5)
    twin = cursor.copy()
    cursor.rollback(3)
    assert (cursor.is_finished, cursor.remaining, cursor.allowed_ids()) == (False, 2, [97, 256])
    assert twin.is_finished


@pytest.mark.parametrize("is_warm", [False, True])
def test_out_may_be_wider_unsigned_a_batch_of_one_or_a_tensor(is_warm):
    outs = [np.full(WORDS + 3, -1, np.int32), np.ones(WORDS, np.uint32), np.ones((1, WORDS), np.int32)]
    for out in [*outs, torch.ones(WORDS, dtype=torch.int32)]:
        cursor = index_of(Regex("[ab]")).cursor()
        if is_warm:
            cursor.allowed_ids()
        cursor.fill_mask(out)
        assert unpack(np.asarray(out).ravel()).tolist() == [97, 98]


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_wrong_out_is_refused_and_left_alone(is_warm):
    frozen = np.zeros(WORDS, np.int32)
    frozen.flags.writeable = False
    shapes = [
        np.zeros(WORDS - 1, np.int32),
        np.zeros((2, WORDS), np.int32),
        np.zeros(2 * WORDS, np.int32)[::2],
    ]
    for out in [*shapes, frozen, np.zeros(WORDS, np.int64), np.zeros(WORDS, np.float32), [0] * WORDS]:
        cursor = index_of(Regex("[ab]")).cursor()
        if is_warm:
            cursor.allowed_ids()
        with pytest.raises((TypeError, ValueError), match="out must be"):
            cursor.fill_mask(out)
        assert not np.any(out)


def test_one_call_fills_a_batch():
    out = np.zeros((3, WORDS), np.int32)
    guiderail.fill_masks([index_of(Regex("a")).cursor(), None, index_of(Regex("b?")).cursor()], out)
    assert [unpack(row).tolist() for row in out] == [[97], list(range(32 * WORDS)), [98, 256]]


def test_the_budget_counts_tokens_and_not_characters(gpt2, encode):
    assert guiderail.compile(Choice(["positive", "qzx"]), gpt2).min_tokens == 1
    assert guiderail.compile(Regex("🦀"), gpt2).min_tokens == len(encode("🦀".encode()))
    assert guiderail.compile(Regex(".{640}"), gpt2).min_tokens <= 10
    sentence = "The quick brown fox jumps over the lazy dog"
    index = guiderail.compile(Choice([sentence]), gpt2)
    assert random_walk(index, random.Random(0), 9) == sentence
    with pytest.raises(BudgetError, match="9 would do"):
        index.cursor(max_tokens=8)


def test_a_stored_mask_serves_until_the_last_few_tokens(gpt2):
    index = guiderail.compile(Regex(r"[^\n]{1,500}"), gpt2)
    assert index.mask_for(index.start_key).horizon == 3  # the bytes that a character can lack


def test_the_budget_says_when_it_narrows():
    cursor = index_of(Regex("a+b")).cursor(max_tokens=3)
    narrowed = []
    for byte in b"aab":
        narrowed.append(cursor.budget_narrows)
        cursor.advance(byte)
    assert narrowed == [False, False, True]


def test_a_completion_too_long_to_plan_still_has_a_budget():
    index = index_of(Regex("a{40000}|b"))
    assert index.cursor(max_tokens=39_999).allowed_ids() == [98]
    assert index.cursor(max_tokens=40_000).allowed_ids() == [97, 98]
    assert index.cursor(max_tokens=10**30).allowed_ids() == [97, 98]


def test_forced_tokens_hold_back_what_a_longer_token_could_replace(gpt2, encode):
    cursor = guiderail.compile(Regex(r'\{"name_of_the_person":("[a-z]+"|null)\}'), gpt2).cursor()
    assert cursor.forced_bytes() == b'{"name_of_the_person":'
    assert gpt2.decode(cursor.forced_tokens(encode)) == b'{"name_of_the_person'  # `":"` is one token
    assert gpt2.decode(cursor.forced_tokens()) == b'{"name_of_the_person'
    assert guiderail.compile(Regex("all done"), gpt2).cursor().forced_tokens(encode) == encode(b"all done")
    assert guiderail.compile(Regex("(all done)?"), gpt2).cursor().forced_tokens() == []
    assert index_of(Regex("é[äö]")).cursor().forced_bytes() == b"\xc3\xa9\xc3"


def test_forced_tokens_are_ordinary_pieces_and_not_byte_fallbacks():
    vocabulary = guiderail.Vocabulary.from_tokens([b"a", b"b", b"c", b"a", b"c", None], eos_ids=[5])
    cursor = guiderail.compile(Regex("abc"), vocabulary).cursor()
    assert (cursor.forced_tokens(), cursor.allowed_ids()) == ([3, 1, 4], [0, 3])


def test_a_full_index_starts_afresh_under_a_running_cursor():
    index = guiderail.compile(Regex("[ab]*a[ab]{16}"), BYTES, limits=Limits(max_states=2048))
    first, rng = weakref.ref(index._engines.current), random.Random(0)
    cursor, text = index.cursor(), ""
    for _ in range(8000):
        text += rng.choice("ab")
        cursor.advance(ord(text[-1]))
        assert (256 in cursor.allowed_ids()) == (text[-17:-16] == "a")
    assert first() is None  # the cursor does not keep the tables that it has left
    with pytest.raises(ValueError, match="only 8000 were taken"):
        cursor.rollback(8001)
    for length in (7999, 6000, 5999, 3000, 20, 0):
        cursor.rollback(len(text) - length)
        text, plain = text[:length], index.cursor()
        for letter in text[-17:]:
            plain.advance(ord(letter))
        assert (cursor.state_key, cursor.is_complete) == (plain.state_key, text[-17:-16] == "a")


def test_an_index_is_weighed_by_the_tables_that_it_has_grown():
    index = guiderail.compile(Regex("[ab]*a[ab]{16}"), BYTES)
    before, cursor = index.nbytes, index.cursor()
    for letter in random.Random(0).choices(b"ab", k=8000):
        cursor.advance(letter)
    tables = index._engines.current._memory
    assert index.nbytes >= tables.table("item_sets").nbytes + tables.table("items").nbytes > before


@pytest.mark.parametrize(
    ("grammar", "text", "limit"),
    [
        ('start: "(" start? ")"', "(" * 100, {"max_stack_depth": 50}),
        ('start: start start start | "a" | "aa"', "a" * 100, {"max_state_size": 50}),
        ('start: start start start | "a" | "aa"', "a" * 200, {"max_step_work": 1000}),
    ],
)
def test_a_run_time_limit_fails_one_cursor_by_name(grammar, text, limit):
    index = guiderail.compile(Grammar(grammar), BYTES, limits=Limits(**limit))
    with pytest.raises(ConstraintError, match=next(iter(limit))):
        accepts(index, text)
    assert accepts(index, "(())") or accepts(index, "aa")


def test_an_ambiguous_forced_run_comes_in_parts_and_its_plan_meets_a_limit():
    index = index_of(Grammar(f'start: x "{"a" * 4000}"\nx: x x | "a"'))
    assert 100 < len(index.cursor().forced_bytes()) < 400
    with pytest.raises(ConstraintError, match="max_step_work"):
        index.cursor(max_tokens=100)


def test_a_match_too_long_to_generate_is_refused_by_name():
    with pytest.raises(ConstraintError, match="max_match_length"):
        index_of(Regex("((a{100000}){100000}){100000}"))


def test_ten_thousand_choices(gpt2):
    rng = random.Random(0)
    options = {"".join(rng.choices("abc de京都🦀", k=rng.randint(1, 12))) for _ in range(14_000)}
    assert len(options) > 10_000
    index = guiderail.compile(Choice(sorted(options)), gpt2)
    assert {random_walk(index, rng, 12) for _ in range(30)} <= options


def test_a_cursor_goes_on_in_another_process():
    cursor = index_of(Grammar('start: "(" start* ")" | "é"')).cursor(max_tokens=6)
    for byte in b"((\xc3":
        cursor.advance(byte)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(Cursor.forced_bytes, cursor).result() == b"\xa9"
        cursor.advance(0xA9)
        assert pool.submit(Cursor.allowed_ids, cursor).result() == [ord(")")]


def test_threads_share_an_index(gpt2):
    pattern = r"([a-z]{1,40}[ ,]){3,30}[ab]*a[ab]{9}"
    shared = guiderail.compile(Regex(pattern), gpt2, limits=Limits(max_states=20_000))

    def walks(index, seed):
        return random_walk(index, random.Random(seed), 25)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(walks, [shared] * 12, range(12)))
    assert together == [walks(guiderail.compile(Regex(pattern), gpt2), seed) for seed in range(12)]
    assert all(re.fullmatch(pattern, text) for text in together)
