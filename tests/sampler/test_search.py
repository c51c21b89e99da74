"""The search for an overruled value, on a network that was taught what to want."""

import asyncio
import json

import pytest

from guiderail import Choice, Grammar, JsonSchema, Regex
from sampler_service.backends.builtin import mover
from sampler_service.backends.builtin.model import load_model
from sampler_service.core.events import FinishReason, Result
from sampler_service.core.settings import ModelSettings
from sampler_service.guidance.search.lookback import LOOKBACK
from tests.sampler.rig import Rig, ask
from tests.sampler.taught import save_taught

LONG = "abcdefghijklmnopqrstuvwxyz"
LESSONS = {
    "D": {'{"d":"31/12/17"}': 0.85, '{"d":"17-12-31"}': 0.15},
    "R": {"31/12/17": 0.85, "17-12-31": 0.15},
    "T": {'{"t":"9:30 pm"}': 0.8, '{"t":"21:30"}': 0.2},
    "E": {"9:30pm": 0.8, "21:30": 0.2},
    "Q": {'{"n":"27" tv"}': 0.9, '{"n":"27\\" tv"}': 0.01, '{"n":"27"}': 0.09},
    "A": {'{"n":"27""}': 0.9, '{"n":"27\\""}': 0.01, '{"n":"27"}': 0.09},
    "G": {'{"a":1 250}': 0.95, '{"a":1250}': 0.05},
    "N": {'{"n":"a\nb"}': 0.9, '{"n":"a\\nb"}': 0.01, '{"n":"a"}': 0.09},
    "U": {'{"a":1,"d":"soon"}': 0.8, '{"a":1,"d":null}': 0.08, '{"a":1}': 0.12},
    "P": {'{"d":"soon","a":1}': 0.8, '{"a":1,"d":"17-12-31"}': 0.2},
    "W": {'{ "a": 1 }': 0.9, '{"a":1}': 0.1},
    "F": {'```{"a":1}': 0.9, '{"a":1}': 0.1},
    "L": {"cat": 0.22, "cow": 0.2, "cub": 0.18, "dog": 0.4},
    "J": {f'{{"a":"{name}"}}': share for name, share in {"cat": 0.3, "cow": 0.3, "dog": 0.4}.items()},
    "I": {'{"a":[1,2,3]}': 0.9, '{"a":[1,2]}': 0.1},
    "O": {f'{{"n":"{LONG}!"}}': 0.9, '{"n":"z"}': 0.1},
    "S": {"az": 0.7, "a": 0.05} | {f"ab{x}{y}": 0.25 / 9 for x in "cde" for y in "cde"},
}
DATE = {"type": "string", "pattern": r"^\d\d-\d\d-\d\d$"}
TIME = r"[12]?\d:\d\d"


def record(required=None, compact=False, **properties):
    schema = {"type": "object", "properties": properties, "required": required or [*properties]}
    return JsonSchema(schema, compact=compact)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_taught(tmp_path_factory.mktemp("taught"), LESSONS)
    return load_model(ModelSettings(model=folder, dtype="float32"))


@pytest.fixture(scope="module")
def rig(model):
    with Rig(model) as rig:
        yield rig


def listed(result):
    return [(each.path, each.text, each.wanted) for each in result.finish.overruled]


MENDED = {
    "a value's start": ("D", record(d=DATE), '{"d":"17-12-31"}', ("d", "17-12-31", "31/")),
    "a regex": ("R", Regex(r"\d\d-\d\d-\d\d"), "17-12-31", ("", "17-12-31", "31/")),
    "a grammar": ("R", Grammar('start: N "-" N "-" N\nN: /[0-9]{2}/'), "17-12-31", ("", "17-12-31", "31/")),
    "a forced end": (
        "T",
        record(compact=True, t={"type": "string", "pattern": f"^{TIME}$"}),
        '{"t":"21:30"}',
        ("t", "21:30", "9:30 "),
    ),
    "the text's end": ("E", Regex(TIME), "21:30", ("", "21:30", "9:30p")),
    "a quote mark": ("Q", record(n={"type": "string"}), '{"n":"27\\" tv"}', ("n", '27" tv', '27" t')),
    "a last quote mark": ("A", record(n={"type": "string"}), '{"n":"27\\""}', ("n", '27"', '27""')),
    "a line break": ("N", record(n={"type": "string"}), '{"n":"a\\nb"}', ("n", "a\nb", "a\n")),
    "null": (
        "U",
        record(a={"type": "integer"}, d={"anyOf": [DATE, {"type": "null"}]}),
        '{"a":1,"d":null}',
        ("d", "null", "s"),
    ),
    "leaving out": ("U", record(["a"], a={"type": "integer"}, d=DATE), '{"a":1}', ("d", "", "s")),
}


@pytest.mark.parametrize("jump_forward", [True, False])
@pytest.mark.parametrize("case", MENDED)
def test_an_overruled_value_is_mended_and_listed(rig, case, jump_forward):
    prompt, constraint, text, place = MENDED[case]
    options = {"temperature": 0, "jump_forward": jump_forward, "max_tokens": 60}
    result = rig.one(prompt, constraint, **options)
    assert (result.text, listed(result)) == (text, [place])
    assert 0.5 < result.finish.overruled[0].probability <= 1
    assert result.finish.completion_tokens == len(result.token_ids) == len(text)
    plain = rig.one(prompt, constraint, search=False, **options)
    assert plain.text != text
    assert [each.path for each in plain.finish.overruled] == [place[0]]
    # Each token is one character, so a value's tokens are exactly its spelling.
    tokens, value = result.finish.overruled[0].tokens, place[1]
    spelling = json.dumps(value) if place[0] and value not in ("", "null") else value
    assert text[tokens.start : tokens.stop] == spelling


@pytest.mark.parametrize("case", MENDED)
def test_a_limit_cuts_the_mended_text_and_never_favours_a_shorter_one(rig, case):
    prompt, constraint, text, _ = MENDED[case]
    for most in range(1, len(text) + 2):
        result = rig.one(prompt, constraint, temperature=0, max_tokens=most, finish_in_budget=False)
        assert result.text == text[:most]
        assert (result.finish.reason is FinishReason.LENGTH) == (most < len(text))
    squeezed = rig.one(prompt, constraint, temperature=0, max_tokens=30, finish_in_budget=True)
    assert (squeezed.text, squeezed.finish.budget_narrowed) == (text, False)


@pytest.mark.parametrize("case", MENDED)
def test_a_stream_never_sends_what_is_taken_back_and_scores_are_the_final_texts(rig, case):
    prompt, constraint, text, _ = MENDED[case]
    [chunks] = rig.staggered([ask(prompt, constraint, temperature=0, logprobs=True)])
    result = Result.join(chunks)
    assert result.text == text == b"".join(score.token for score in result.scores).decode()
    forced = rig.one(prompt, Choice([text]), choice_probabilities=True).finish.options[0]
    assert sum(score.logprob for score in result.scores) == pytest.approx(forced.logprob, abs=1e-3)


def test_a_key_that_was_only_put_off_is_not_listed_as_left_out(rig):
    result = rig.one("P", record(["a"], d=DATE, a={"type": "integer"}), temperature=0)
    assert (result.text, listed(result)) == ('{"a":1,"d":"17-12-31"}', [])


@pytest.mark.parametrize("prompt", "WF")
def test_layout_starts_no_search(rig, prompt):
    before = rig.metric("searches_total")
    result = rig.one(prompt, record(compact=True, a={"type": "integer"}), temperature=0)
    assert (result.text, listed(result), rig.metric("searches_total")) == ('{"a":1}', [], before)


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_where_the_model_agrees_the_tokens_and_the_passes_are_the_same(model, temperature):
    runs = []
    for search in (None, False):
        with Rig(model) as rig:
            constraint = record(d={"type": "string"})
            result = rig.one("D", constraint, temperature=temperature, seed=1, search=search)
            runs.append((result, rig.metric("batch_size_count"), rig.metric("tokens_total", kind="fed")))
    assert runs[0] == runs[1] and not listed(runs[0][0])


def test_older_text_is_only_flagged_and_a_stream_holds_back_no_more(rig):
    constraint = record(n={"type": "string", "pattern": "^[a-z]+$"})
    [chunks] = rig.staggered([ask("O", constraint, temperature=0, jump_forward=False)])
    result = Result.join(chunks)
    assert json.loads(result.text)["n"].startswith(LONG[:-LOOKBACK])
    assert [(path, wanted) for path, _, wanted in listed(result)] == [("n", LONG + "!")]
    assert sum(len(chunk.token_ids) == 1 for chunk in chunks) >= len(LONG) - LOOKBACK


def test_a_short_text_does_not_win_for_being_short(rig):
    """Each long text is less likely than "a", and together they are five times as likely."""
    assert rig.one("S", Regex("a(b[c-e]{2})?"), temperature=0).text.startswith("ab")


def test_an_array_that_is_ended_for_the_model_is_listed(rig):
    result = rig.one(
        "I", record(a={"type": "array", "items": {"type": "integer"}, "maxItems": 2}), temperature=0
    )
    assert [(path, wanted) for path, _, wanted in listed(result)] == [("a", ",")]


@pytest.mark.parametrize(
    ("prompt", "constraint"),
    [("L", Choice(["cat", "cow", "cub", "dog"])), ("J", record(a={"enum": ["cat", "cow", "dog"]}))],
)
def test_a_label_is_the_likeliest_option(rig, prompt, constraint):
    result = rig.one(prompt, constraint, temperature=0)
    assert "dog" in result.text and not listed(result)
    assert "dog" not in rig.one(prompt, constraint, temperature=0, search=False).text


def test_a_label_is_found_without_scoring_every_option(rig):
    options = ["dog", *(f"{first}{LONG[:8]}" for first in LONG[4:])]
    before = rig.metric("tokens_total", kind="fed")
    assert rig.one("L", Choice(options), temperature=0).text == "dog"
    assert rig.metric("tokens_total", kind="fed") - before < sum(map(len, options)) / 2


def test_samples_are_mended_too_and_a_seed_repeats_them_in_any_batch(rig, model):
    request = ask("D", record(d=DATE), n=20, seed=5, top_p=0.8)
    texts = [result.text for result in asyncio.run(rig.results(request))]
    assert texts.count('{"d":"17-12-31"}') >= 18
    with Rig(model, max_batch=3, prefill_chunk=4) as other:
        assert [result.text for result in asyncio.run(other.results(request))] == texts


def test_a_banned_token_stays_banned_in_a_search(rig):
    banned = ((rig.model.vocabulary.tokens.index(b"7"), -100),)
    assert "7" not in rig.one("R", Regex(r"\d\d-\d\d-\d\d"), temperature=0, logit_bias=banned).text


def test_the_metric_counts_what_replies_list(rig):
    before = rig.metric("overruled_values_total")
    rig.samples("D", record(d=DATE), temperature=0, n=3)
    assert rig.metric("overruled_values_total") - before == 3


@pytest.mark.parametrize("compact", [True, False])
def test_a_space_within_a_number_does_not_end_it(rig, compact):
    result = rig.one("G", record(compact=compact, a={"type": "integer"}), temperature=0)
    assert (result.text, [each.path for each in result.finish.overruled]) == ('{"a":1250}', ["a"])


def test_a_value_that_lies_wholly_past_the_limit_is_not_listed(rig):
    result = rig.one("D", record(d=DATE), temperature=0, max_tokens=4, finish_in_budget=False)
    assert (result.text, listed(result)) == ('{"d"', [])


@pytest.mark.parametrize("case", MENDED)
def test_a_search_waits_for_a_move_on_another_thread(rig, case, monkeypatch):
    monkeypatch.setattr(mover, "_USUAL_SECONDS", -1)
    prompt, constraint, text, place = MENDED[case]
    result = rig.one(prompt, constraint, temperature=0, max_tokens=60)
    assert (result.text, listed(result)) == (text, [place])
