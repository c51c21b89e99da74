"""The matcher that serves vLLM and SGLang, without either. Its replies are judged by `re`."""

import random
import re

import numpy as np
import pytest

import guiderail
from guiderail import BudgetError, ConstraintError, Grammar, JsonSchema, Limits, Regex, Vocabulary
from guiderail.compiler import build_automaton
from guiderail.index.mask import unpack, word_count
from guiderail.integrations.brief import compile_briefly
from guiderail.integrations.budget import closing_due, start_cursor
from guiderail.integrations.matcher import Matcher
from guiderail.integrations.options import Options

PIECES = [b"a", b"b", b"ab", b"1", b"-", b"-x-", b"x", b"(", b")"]
EOS, OTHER_EOS = 9, 10
VOCABULARY = Vocabulary.from_tokens([*PIECES, None, None, None], eos_ids=[EOS, OTHER_EOS])
PATTERN = "[ab]{2,30}-x-x-1+"
STOPS = {"both EOS": (EOS, OTHER_EOS), "one EOS": (EOS,), "a text token too": (EOS, 1), "no EOS": (11,)}


def start(constraint, most, stop_ids=(EOS,), finishes=True, **compiling):
    index = guiderail.compile(constraint, VOCABULARY, **compiling)
    cursor = start_cursor(index, Options(finish_in_budget=finishes), most, "max_tokens")
    return Matcher(cursor, VOCABULARY, stop_ids)


def allowed(matcher):
    row = np.full(word_count(len(VOCABULARY)), -1, np.int32)
    matcher.fill(row)
    return unpack(row).tolist()


def finish(matcher, most, rng):
    """Sample as an engine does, walking down a draft and back before each token. Return the finish reason."""
    while len(matcher.taken) < most:
        before, draft = allowed(matcher), rng.choices(range(len(VOCABULARY)), k=3)
        count = 0
        while count < len(draft) and matcher.take(draft[count]):
            count += 1
            allowed(matcher)
        matcher.rollback(count)
        assert allowed(matcher) == before
        if not matcher.take(rng.choice(before)):
            return "error"
        if matcher.is_ended:
            return "stop"
    return "length"


def text_of(matcher):
    return VOCABULARY.decode(matcher.taken[:-1]).decode()


@pytest.mark.parametrize("stop_ids", STOPS.values(), ids=STOPS)
@pytest.mark.parametrize("finishes", [True, None])
def test_a_reply_that_stops_is_a_whole_match(stop_ids, finishes):
    rng, reasons = random.Random(0), set()
    for _ in range(100):
        most = rng.randint(6, 24)
        matcher = start(Regex(PATTERN), most, stop_ids, finishes)
        reasons.add(reason := finish(matcher, most, rng))
        if reason == "stop":
            assert re.fullmatch(PATTERN, text_of(matcher))
            assert [token for token in matcher.taken if token in stop_ids or token >= EOS] == matcher.taken[
                -1:
            ]
            assert allowed(matcher) == sorted(stop_ids)
    assert reasons == ({"stop"} if finishes else {"stop", "length"})


@pytest.mark.parametrize("stop_ids", STOPS.values(), ids=STOPS)
def test_a_rollback_of_any_length_gives_the_same_masks_and_a_draft_is_judged_by_them(stop_ids):
    rng, matcher, masks = random.Random(0), start(Regex(PATTERN), 9, stop_ids), []
    while not matcher.is_ended:
        masks.append(allowed(matcher))
        assert [token for token in range(len(VOCABULARY)) if matcher.count_allowed([token])] == masks[-1]
        assert matcher.take(rng.choice(masks[-1]))
    tokens = list(matcher.taken)
    for length in range(len(tokens)):
        matcher.rollback(len(tokens) - length)
        assert (allowed(matcher), matcher.is_ended) == (masks[length], False)
        assert not matcher.take_all([*tokens[length:], 0])
        assert matcher.take_all(tokens[length:])


def test_a_budget_that_a_thought_has_spent_is_overrun_and_not_a_false_stop():
    matcher = start(Regex("1x1x1"), 20)
    matcher.grant(2)
    assert (finish(matcher, 20, random.Random(0)), text_of(matcher)) == ("stop", "1x1x1")


def test_a_budget_too_small_is_refused_with_one_that_counts_the_stop_token():
    for finishes in (True, None):
        with pytest.raises(BudgetError, match=r"max_tokens = 3 is too few.* 4 would do"):
            start(Regex("1x1"), 3, finishes=finishes)
    assert finish(start(Regex("1x1"), 4), 4, random.Random(0)) == "stop"
    assert finish(start(Regex("1x1"), 3, finishes=False), 3, random.Random(0)) == "length"


@pytest.mark.parametrize(
    ("constraint", "options"),
    [
        (Regex("a1"), {"stop_ids": (EOS, 3)}),
        (Grammar('start: "(" start ")" | "a"'), {"limits": Limits(max_stack_depth=4)}),
    ],
    ids=["its only way on is a stop token", "a limit in mid-text"],
)
def test_a_request_that_cannot_go_on_ends_with_an_error_and_raises_nothing(constraint, options):
    rng = random.Random(0)
    assert {finish(start(constraint, 100, **options), 100, rng) for _ in range(60)} - {"stop"} == {"error"}


@pytest.mark.parametrize("drafts", [0, 3])
def test_a_thought_is_ended_at_the_last_safe_step_and_a_marker_is_not_begun_twice(drafts):
    marker = [7, 8, 9]
    assert not closing_due(marker, [1], drafts + 4, drafts)
    assert closing_due(marker, [1], drafts + 3, drafts) == marker
    assert closing_due(marker, [1, 7, 8], 1, drafts) == [9]
    assert closing_due(marker, [8], 3, drafts) == marker


def test_options_come_in_any_type_that_an_engine_passes_on():
    for value, meaning in [
        (True, True),
        (1, True),
        ("true", True),
        (0, False),
        ("False", False),
        (None, None),
    ]:
        assert Options.read({"finish_in_budget": value}, "extras").finish_in_budget is meaning
    with pytest.raises(ConstraintError, match=r"extras\.exact must be true or false"):
        Options.read({"exact": "maybe"}, "extras")
    with pytest.raises(ConstraintError, match=r"extras\.quote_from must be a string"):
        Options.read({"quote_from": 7}, "extras")


def test_only_what_is_sure_to_be_quick_compiles_in_an_engines_process():
    small = JsonSchema({"properties": {"day": {"format": "date"}, "n": {"type": "integer", "maximum": 99}}})
    assert compile_briefly(small, Limits()).id == build_automaton(small).id
    assert compile_briefly(small, Limits(max_constraint_size=10)) is None
    for other in (Regex("(?=.*a.{12}).{20}"), Regex("a" * 9000), Regex("a("), Grammar('start: "a"')):
        assert compile_briefly(other, Limits()) is None
