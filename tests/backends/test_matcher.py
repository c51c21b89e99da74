"""The plugin's logic without vLLM: its scheduler's calls, made in the same order, and judged by `re`."""

import random
import re
import sys
from types import SimpleNamespace as Bag

import numpy as np
import pytest

import guiderail
from guiderail import BudgetError, ConstraintError, Grammar, JsonSchema, Limits, Regex, Vocabulary
from guiderail.compiler import build_automaton
from guiderail.index.mask import unpack, word_count
from guiderail.integrations.brief import compile_briefly
from guiderail.integrations.vllm import hooks
from guiderail.integrations.vllm.budget import AMPLE, Budget
from guiderail.integrations.vllm.matcher import Matcher
from guiderail.integrations.vllm.requests import check_request, constraint_of, is_asked_for

PIECES = [b"a", b"b", b"ab", b"1", b"-", b"-x-", b"x", b"(", b")"]
EOS, OTHER_EOS, CLOSE = 9, 10, [11, 12]
VOCABULARY = Vocabulary.from_tokens([*PIECES, None, None, None, None], eos_ids=[EOS, OTHER_EOS])
PATTERN = "[ab]{2,30}-x-x-1+"


class Run:
    """One request. It samples at random under each mask, and accepts a draft wherever it samples that."""

    def __init__(
        self, constraint, max_tokens, *, drafts=0, reasons=False, stop_ids=(EOS,), jumps=False, **compiling
    ):
        index, self.output, self.drafts = guiderail.compile(constraint, VOCABULARY, **compiling), [], drafts
        self.state = Bag(reasoning_ended=False if reasons else None)
        self.request = Bag(max_tokens=max_tokens, num_prompt_tokens=5, structured_output_request=self.state)
        self.request.output_token_ids, self.request.num_output_tokens = self.output, 0
        config = Bag(
            model_config=Bag(max_model_len=200),
            num_speculative_tokens=drafts,
            structured_outputs_config=Bag(enable_in_reasoning=False),
            reasoning_config=Bag(reasoning_end_token_ids=CLOSE) if reasons else None,
        )
        self.stop_ids, self.steps = stop_ids, 0
        self.matcher = Matcher(
            index.cursor(AMPLE),
            VOCABULARY,
            stop_ids,
            budget=Budget(self.request, config, index.min_tokens),
            drafts=drafts,
            encode=(lambda text: [PIECES.index(bytes([byte])) for byte in text]) if jumps else None,
        )

    def finish(self, rng):
        """Return vLLM's finish reason, and the text after any reasoning."""
        answer = []
        while len(self.output) < self.request.max_tokens:
            self.steps += 1
            if self.state.reasoning_ended is False:
                self._reason(rng)
                continue
            new = self._sample(rng)
            self._append(new)
            if not self.matcher.accept_tokens("id", new):
                return "error", None
            answer += new
            if new[-1] in self.stop_ids:
                return "stop", VOCABULARY.decode(answer[:-1]).decode()
        return "length", None

    def _append(self, tokens):
        self.output += tokens
        self.request.num_output_tokens = len(self.output)

    def _reason(self, rng):
        row = np.full(word_count(len(VOCABULARY)), -1, np.int32)
        self.matcher.close_reasoning(row[None])
        free = CLOSE if rng.random() < 0.05 else [0] * rng.randint(1, self.drafts + 1)
        draft = self.matcher.fitted_to_closing([0, 0])
        assert draft == ([0, 0] if row[0] == -1 else [])
        self._append(free if row[0] == -1 else unpack(row).tolist())
        self.state.reasoning_ended = self.output[-2:] == CLOSE

    def _sample(self, rng):
        matcher, new = self.matcher, []
        guess = matcher.forced_tokens() or rng.choices(range(EOS), k=self.drafts)
        draft = matcher.validate_tokens(guess)
        bitmask = np.zeros((len(draft) + 1, word_count(len(VOCABULARY))), np.int32)
        for at, token in enumerate(draft):
            matcher.fill_bitmask(bitmask, at)
            assert matcher.accept_tokens("id", [token])
        matcher.fill_bitmask(bitmask, len(draft))
        matcher.rollback(len(draft))
        for row, drafted in zip(bitmask, [*draft, None], strict=True):
            allowed = unpack(row).tolist()
            new.append(drafted if drafted in allowed and rng.random() < 0.8 else rng.choice(allowed))
            if new[-1] != drafted or new[-1] in self.stop_ids:
                return new


@pytest.mark.parametrize("drafts", [0, 3])
@pytest.mark.parametrize("reasons", [False, True])
@pytest.mark.parametrize("stop_ids", [(EOS,), (EOS, 1)], ids=["EOS", "a text token too"])
def test_every_output_is_a_whole_match_within_max_tokens(drafts, reasons, stop_ids):
    rng = random.Random(0)
    for _ in range(150):
        most = rng.randint(6 + 2 * reasons, 24)
        run = Run(Regex(PATTERN), most, drafts=drafts, reasons=reasons, stop_ids=stop_ids)
        reason, text = run.finish(rng)
        assert (reason, len(run.output) <= most, OTHER_EOS in run.output) == ("stop", True, False)
        assert re.fullmatch(PATTERN, text)
        assert run.matcher.is_terminated()


def test_jumps_save_steps():
    runs = [Run(Regex("[ab](x1){8}[ab]"), 40, drafts=8, jumps=jumps) for jumps in (False, True)]
    for run in runs:
        assert re.fullmatch("[ab](x1){8}[ab]", run.finish(random.Random(0))[1])
    assert runs[1].steps <= 5 < runs[0].steps


def test_a_budget_too_small_is_refused_with_one_that_counts_the_stop_token():
    with pytest.raises(BudgetError, match=r"max_tokens = 3 is too few.* 4 would do"):
        Run(Regex("1x1"), 3)
    assert Run(Regex("1x1"), 4).finish(random.Random(0)) == ("stop", "1x1")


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
    reasons = {Run(constraint, 100, **options).finish(rng)[0] for _ in range(60)}
    assert reasons - {"stop"} == {"error"}


def asked(**fields):
    names = "json json_object regex choice grammar structural_tag whitespace_pattern"
    unset = dict.fromkeys([*names.split(), "disable_any_whitespace", "disable_additional_properties"])
    return Bag(**unset | fields)


def sampling(extra_args=None, **fields):
    return Bag(structured_outputs=asked(**fields), extra_args=extra_args)


def test_each_of_vllms_fields_becomes_a_constraint_or_is_refused():
    assert constraint_of(sampling(regex="")) == Regex("")
    assert constraint_of(sampling(json_object=True)) == JsonSchema({"type": "object"})
    assert constraint_of(sampling(json={}, disable_any_whitespace=True)) == JsonSchema({}, compact=True)
    for fields in ({"json_object": False}, {"json": {}, "whitespace_pattern": " ?"}):
        with pytest.raises(ConstraintError, match=[*fields][-1]):
            constraint_of(sampling(**fields))
    for name in ("stop", "min_tokens", "ignore_eos"):
        fields = {"stop": [], "min_tokens": 0, "ignore_eos": False, name: 1}
        with pytest.raises(ConstraintError, match=name):
            check_request(Bag(structured_outputs=asked(regex="a"), extra_args=None, **fields))


def test_switches_come_from_vllm_xargs_in_any_of_its_types():
    for value, meaning in [
        (True, True),
        (1, True),
        ("true", True),
        (0, False),
        ("False", False),
        (None, None),
    ]:
        assert is_asked_for(sampling({"finish_in_budget": value}), "finish_in_budget") is meaning
    assert constraint_of(sampling({"exact": 1}, json={})) == JsonSchema({}, exact=True)
    with pytest.raises(ConstraintError, match="exact must be true or false"):
        constraint_of(sampling({"exact": "maybe"}, json={}))


def test_only_what_is_sure_to_be_quick_compiles_in_vllms_process():
    small = JsonSchema({"properties": {"day": {"format": "date"}, "n": {"type": "integer", "maximum": 99}}})
    assert compile_briefly(small, Limits()).id == build_automaton(small).id
    assert compile_briefly(small, Limits(max_constraint_size=10)) is None
    for other in (Regex("(?=.*a.{12}).{20}"), Regex("a" * 9000), Regex("a("), Grammar('start: "a"')):
        assert compile_briefly(other, Limits()) is None


def test_an_unknown_vllm_is_told_the_versions_that_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", Bag(__version__="0.4.2"))
    hooks.install(start=None)  # it has none of the places to patch, and must still start
    assert re.fullmatch(r"guiderail works with vLLM 0\.33.*, and this is 0\.4\.2", hooks._find_fault())
