"""Requests among others: sharing, waiting, limits, cancelling, failing and draining."""

import asyncio
import logging
import re
import threading
from collections import Counter

import pytest
import torch

from guiderail import Choice, ConstraintError, JsonSchema, Regex
from guiderail.index.checkpoints import checkpoint
from guiderail.index.cursor import Cursor
from guiderail.index.engine import Engine
from guiderail.index.memory import TooSlow
from guiderail.index.remembering.filters import Filters
from guiderail.index.remembering.source import Source
from sampler_service.backends.builtin.forward import dense
from sampler_service.backends.builtin.forward.head import Head
from sampler_service.backends.builtin.forward.runner import PackedRunner
from sampler_service.backends.builtin.mover import Mover
from sampler_service.core.errors import DrainingError, GenerationError, QueueFullError, RequestError
from sampler_service.core.request import Message, Reasoning
from tests.mask_sources import CompilingSource
from tests.sampler.rig import Rig, ask, real_weights

ENDLESS = {"constraint": Regex("( [a-z]+){900}"), "max_tokens": 1000, "finish_in_budget": False, "seed": 0}
CHAT = (Message("user", "Hello"),)


class GatedSource(CompilingSource):
    """Holds back the compile, or the stored masks, of a regex that has the word `slow`."""

    def __init__(self, stage):
        super().__init__()
        self.stage, self.gate = stage, threading.Event()

    def open(self, constraint):
        if "slow" in constraint.pattern and self.stage == "compile":
            self.gate.wait(60)
        return super().open(constraint)._replace(fetch=lambda: self.gate.wait(60) and ())


@pytest.fixture(scope="module")
def rig(random_model):
    with Rig(random_model) as rig:
        yield rig


def test_samples_and_requests_share_one_prefill(random_model):
    system = "You answer questions about birds, briefly and kindly. " * 12
    with Rig(random_model) as rig:
        results = rig.samples(system + "Wrens?", n=8, max_tokens=1, seed=0)
        length = results[0].finish.prompt_tokens
        assert rig.metric("tokens_total", kind="fed") == length + 7
        assert [result.finish.reused_tokens for result in results] == [0] + [length - 1] * 7
        assert rig.one(system + "Owls?", max_tokens=1).finish.reused_tokens >= length - 4


def test_a_prompt_is_reused_only_under_its_own_salt(random_model):
    secret = "The code of the safe, which nobody else may learn, is 4711. " * 3
    with Rig(random_model) as rig:

        def reused(salt):
            return rig.one(secret, max_tokens=1, cache_salt=salt).finish.reused_tokens

        async def reused_while_it_runs(salt):
            with await rig.sampler.submit(
                ask(secret, cache_salt="running", **ENDLESS | {"max_tokens": 900})
            ) as stream:
                await anext(stream)
                return (await rig.results(ask(secret, max_tokens=1, cache_salt=salt)))[0].finish.reused_tokens

        assert [reused("ann") > 0, reused("ann") > 0, reused("bob") > 0, reused("") > 0] == [
            False,
            True,
            False,
            False,
        ]
        assert [asyncio.run(reused_while_it_runs(salt)) > 0 for salt in ("eve", "running")] == [False, True]


def test_a_request_that_waits_holds_up_no_other(random_model):
    async def run():
        slow = asyncio.create_task(rig.results(ask("A", Regex("slow|[0-9]{3}"), seed=0)))
        unread = await rig.sampler.submit(ask("B", max_tokens=4, seed=0))
        [quick] = await rig.results(ask("C", Regex("( [a-z]{4}){5}"), seed=0))
        assert re.fullmatch("( [a-z]{4}){5}", quick.text)
        assert not slow.done()
        source.gate.set()
        assert (await slow)[0].text == (await rig.results(ask("A", Regex("slow|[0-9]{3}"), seed=0)))[0].text
        assert len((await unread.results())[0].token_ids) == 4

    source = GatedSource("compile")
    with Rig(random_model, source) as rig:
        asyncio.run(run())


def test_no_request_waits_for_stored_masks(random_model):
    source = GatedSource("masks")
    with Rig(random_model, source) as rig:
        assert re.fullmatch("slow|[0-9]{3}", rig.one("A", Regex("slow|[0-9]{3}"), seed=0).text)
        source.gate.set()


def test_a_small_request_does_not_wait_for_a_large_n(random_model):
    async def run():
        with await rig.sampler.submit(ask("A", n=200, **ENDLESS)) as large:
            while rig.metric("running") < 32:
                await anext(large)
            [small] = await rig.results(ask("B", max_tokens=4, seed=0))
            assert len(small.token_ids) == 4
            assert rig.metric("queue_depth") >= 200 - 32 - 1  # none of the large one's samples has ended

    with Rig(random_model) as rig:
        asyncio.run(run())


def test_cancelled_requests_fill_the_queue_until_their_compiles_end(random_model):
    async def run():
        for number in range(4):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(rig.sampler.submit(ask("A", Regex(f"slow{number}"))), 0.01)
        with pytest.raises(QueueFullError):
            await rig.sampler.submit(ask("A"))
        source.gate.set()
        while rig.metric("queue_depth"):
            await asyncio.sleep(0.01)
        assert (await rig.results(ask("A", Regex("ok"))))[0].text == "ok"

    source = GatedSource("compile")
    with Rig(random_model, source, max_queue=4) as rig:
        asyncio.run(run())
    assert rig.metric("requests_total", outcome="cancelled") == 4


def test_the_queue_counts_the_arriving_n_but_never_refuses_one_for_ever(random_model):
    async def run():
        assert len(await rig.results(ask("A", n=9, max_tokens=1))) == 9
        waiting = asyncio.create_task(rig.results(ask("A", Regex("slow"))))
        await asyncio.sleep(0)
        with pytest.raises(QueueFullError):
            await rig.sampler.submit(ask("A", n=4))
        assert len(await rig.results(ask("A", n=3, max_tokens=1))) == 3
        source.gate.set()
        await waiting

    source = GatedSource("compile")
    with Rig(random_model, source, max_queue=4) as rig:
        asyncio.run(run())


def test_a_slow_cursor_holds_up_no_other_request(random_model, monkeypatch):
    """An ambiguous grammar can make one jump take seconds."""
    slow = ask("A", Regex("[0-9] and then slowly [0-9]"), logprobs=True, seed=0)
    reached, gate, forced_tokens = threading.Event(), threading.Event(), Cursor.forced_tokens

    def gated(cursor, encode):
        if b"slowly" in cursor.forced_bytes():
            if threading.current_thread().name == "step-loop":
                raise TooSlow
            reached.set()
            assert gate.wait(30)
        return forced_tokens(cursor, encode)

    async def run():
        [alone] = await rig.results(slow)
        monkeypatch.setattr(Cursor, "forced_tokens", gated)
        held, dropped = await rig.sampler.submit(slow), await rig.sampler.submit(slow)
        assert await asyncio.to_thread(reached.wait, 30)
        starting = [asyncio.create_task(rig.results(ask("B", Regex("slowly")))) for _ in range(40)]
        await asyncio.sleep(0.2)
        [quick] = await rig.results(ask("C", Regex("( [a-z]{4}){5}"), seed=0))
        assert re.fullmatch("( [a-z]{4}){5}", quick.text)
        dropped.cancel()
        gate.set()
        assert {result.text for [result] in await asyncio.gather(*starting)} == {"slowly"}
        [late] = await held.results()
        assert [score.token_id for score in late.scores] == list(late.token_ids) == list(alone.token_ids)

    with Rig(random_model) as rig:
        asyncio.run(run())


@pytest.mark.parametrize("stage", ["set-up", "mask"])
def test_mask_work_stops_when_its_caller_leaves_and_holds_up_nothing(random_model, monkeypatch, stage):
    """The work here never ends by itself, and only passes checkpoints."""
    has_begun, has_stopped = threading.Event(), threading.Event()

    def endless(*_):
        if threading.current_thread().name.startswith(("prepare", "slow-move")):
            has_begun.set()
            try:
                while True:
                    checkpoint()
            finally:
                has_stopped.set()
        raise TooSlow

    def from_the_second_mask(filters, place, *rest, plain=Filters.verdict):
        return endless() if any(place.memories) and has_started.is_set() else plain(filters, place, *rest)

    has_started, quote = threading.Event(), JsonSchema({"type": "string", "x-quote": True, "minLength": 900})
    monkeypatch.setattr(
        *(Source, "match", endless) if stage == "set-up" else (Filters, "verdict", from_the_second_mask)
    )

    async def stuck():
        stream = await rig.sampler.submit(ask("A", quote, quote_from="ab " * 999, seed=0, search=False))
        has_started.set()
        await stream.results()

    async def run():
        task = asyncio.create_task(stuck())
        assert await asyncio.to_thread(has_begun.wait, 60)
        [quick] = await rig.results(ask("C", Regex("( [a-z]{4}){5}"), seed=0))
        assert re.fullmatch("( [a-z]{4}){5}", quick.text) and not has_stopped.is_set()
        task.cancel()
        assert await asyncio.to_thread(has_stopped.wait, 60)

    with Rig(random_model) as rig:
        asyncio.run(run())


def test_an_index_that_is_busy_holds_up_no_other_request(random_model):
    """A long mask holds its index's lock, which even the briefest move needs."""
    words = ask("A", Regex("[a-z ]{200,900}"), max_tokens=40, finish_in_budget=False, seed=0)

    async def run():
        [alone] = await rig.results(words)
        held = await rig.sampler.submit(words)
        with rig.indexes.open(words.constraint)._engines.current.lock:
            [quick] = await asyncio.wait_for(rig.results(ask("C", Regex("( [a-z]{4}){5}"), seed=0)), 60)
        assert re.fullmatch("( [a-z]{4}){5}", quick.text)
        assert (await held.results())[0].text == alone.text

    with Rig(random_model) as rig:
        asyncio.run(run())


@real_weights
def test_a_known_dense_regex_adds_no_thread_no_mask_and_no_whole_head_to_a_step(small_model, monkeypatch):
    calls, dense = Counter(), Regex(r"[^\n]{1,500}")

    def count(owner, name, label):
        plain = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.update([label(*args)]) or plain(*args))

    async def run(seed):
        """The second is healed, and draws " and" again, in a step that it shares with the first."""
        first = await rig.sampler.submit(ask("1, 2, 3, 4,", dense, max_tokens=24, temperature=0))
        await anext(first)
        [second] = await rig.results(ask("He ran, and", dense, max_tokens=8, temperature=0.5, seed=seed))
        await first.results()
        return second.text

    with Rig(small_model) as rig:
        text = asyncio.run(run(0))
        count(Mover, "_run", lambda *_: "move in a thread")
        count(Engine, "_compute", lambda *_: "new mask")
        count(Head, "logits", lambda _, __, only: "whole head" if only is None else "restricted head")
        steps = rig.metric("batch_size_count")
        assert asyncio.run(run(1)) != text  # so it passes through other counts of characters
        assert calls.pop("whole head") == rig.metric("batch_size_count") - steps
    assert not calls


def test_a_full_queue_refuses_and_a_cancelled_request_frees_its_row(random_model):
    async def run():
        with await rig.sampler.submit(ask("A", **ENDLESS)) as running:
            await anext(running)
            while rig.metric("queue_depth"):
                await anext(running)
            queued = [await rig.sampler.submit(ask("B", max_tokens=2, seed=0)) for _ in range(2)]
            assert rig.metric("queue_depth") == 2
            with pytest.raises(QueueFullError, match="max_queue = 2") as refusal:
                await rig.sampler.submit(ask("C"))
            assert refusal.value.code == "RESOURCE_EXHAUSTED"
            queued[0].cancel()
        steps = rig.metric("batch_size_count")
        await queued[1].results()
        assert rig.metric("batch_size_count") <= steps + 3  # the one under way, and its own two
        assert [chunk async for chunk in queued[0]] == []

    with Rig(random_model, max_batch=1, max_queue=2) as rig:
        asyncio.run(run())
    counts = [rig.metric("requests_total", outcome=outcome) for outcome in ("ok", "cancelled", "refused")]
    assert counts == [1, 2, 1]
    assert rig.metric("first_token_seconds_count") == 2


def test_a_deadline_cancels_the_request(random_model):
    async def run():
        stream = await rig.sampler.submit(ask("A", **ENDLESS))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stream.results(), 0.05)
        await rig.sampler.drain(60)

    with Rig(random_model) as rig:
        asyncio.run(run())
    assert rig.metric("requests_total", outcome="cancelled") == 1


def test_a_drain_lets_requests_end_and_then_fails_the_rest(random_model):
    async def run(timeout, request):
        stream = await rig.sampler.submit(request)
        await rig.sampler.drain(timeout)
        with pytest.raises(DrainingError):
            await rig.sampler.submit(ask("B"))
        return await stream.results()

    with Rig(random_model) as rig:
        assert len(asyncio.run(run(60, ask("A", max_tokens=6, seed=0)))[0].token_ids) == 6
    with Rig(random_model) as rig, pytest.raises(DrainingError):
        asyncio.run(run(0, ask("A", **ENDLESS)))


@pytest.mark.parametrize("fault", ["raises", "nan"])
def test_a_failed_forward_pass_fails_only_its_requests(random_model, caplog, monkeypatch, fault):
    [cursed] = random_model.tokenizer.encode(" secret")

    class Spoiled(dense.CpuStep):
        def __init__(self, feeds, *others):
            super().__init__(feeds, *others)
            self.is_cursed = torch.tensor([token == cursed for feed in feeds for token in feed.tokens])

        def attend(self, *given, **named):
            if fault == "raises" and self.is_cursed.any():
                raise torch.OutOfMemoryError("no memory")
            self.parts[self.is_cursed] = torch.nan
            return super().attend(*given, **named)

    async def run():
        with pytest.raises(GenerationError):
            await rig.results(ask("A secret" + " word" * 30, n=2, id="r1"))
        # Rows of unequal length read each other's unused places, where the failed request's keys were.
        requests = [ask(prompt, max_tokens=6, seed=1) for prompt in ("A", "B c d e f g h i j")]
        return [results[0].text for results in await asyncio.gather(*map(rig.results, requests))]

    with Rig(random_model) as rig:
        expected = [rig.one(prompt, max_tokens=6, seed=1).text for prompt in ("A", "B c d e f g h i j")]
        monkeypatch.setattr(dense, "CpuStep", Spoiled)
        with caplog.at_level(logging.DEBUG):
            assert asyncio.run(run()) == expected
    assert not any("secret" in str(vars(record)) for record in caplog.records)


def test_nan_that_a_cancelled_request_left_in_the_cache_fails_no_other(random_model):
    async def run():
        requests = [ask(prompt, max_tokens=6, temperature=0) for prompt in ("A", "B c d e f g h i j")]
        return [results[0].text for results in await asyncio.gather(*map(rig.results, requests))]

    with Rig(random_model) as rig:
        expected = asyncio.run(run())
    with Rig(random_model, kv_cache_mb=1) as rig, torch.inference_mode():
        for block in rig.backend._loop._decoder._runner._cache._blocks.values():
            block[:, 3:] = torch.nan
        assert asyncio.run(run()) == expected


def test_running_out_of_memory_fails_the_newcomer_alone(random_model, monkeypatch):
    forward, words = PackedRunner.forward, ask("A", **ENDLESS | {"max_tokens": 60})

    def frugal(runner, feeds):
        if sum(len(feed.tokens) for feed in feeds) > 40:
            raise torch.OutOfMemoryError("no memory")
        return forward(runner, feeds)

    async def run():
        [alone] = await rig.results(words)
        monkeypatch.setattr(PackedRunner, "forward", frugal)
        running = asyncio.create_task(rig.results(words))
        while not running.done():
            with pytest.raises(GenerationError, match="OutOfMemoryError"):
                await rig.results(ask("B" + " word" * 60))
        assert running.result()[0].token_ids == alone.token_ids
        assert not rig.backend.failure.done()

    with Rig(random_model) as rig:
        asyncio.run(run())


def test_memory_that_is_short_for_a_while_does_not_end_the_back_end(random_model, monkeypatch):
    def starved(*_):
        raise torch.OutOfMemoryError("no memory")

    with Rig(random_model) as rig:
        with monkeypatch.context() as meanwhile:
            meanwhile.setattr(PackedRunner, "forward", starved)
            for _ in range(2):  # the second comes after the check that the first causes
                with pytest.raises(GenerationError):
                    rig.one("A")
        assert len(rig.one("A", max_tokens=2, seed=0).token_ids) == 2
        assert rig.metric("kv_cache_bytes") > 0


@pytest.mark.parametrize("broken", [["forward"], ["forward", "clear"]], ids=["model", "handler too"])
def test_a_poisoned_device_fails_the_back_end_and_every_request(random_model, monkeypatch, broken):
    def poisoned(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    async def run():
        streams = [await rig.sampler.submit(ask("A", **ENDLESS)) for _ in range(3)]
        for name in broken:
            monkeypatch.setattr(PackedRunner, name, poisoned)
        assert "illegal memory" in str(await asyncio.wait_for(asyncio.wrap_future(rig.backend.failure), 60))
        with pytest.raises(DrainingError):
            await rig.sampler.submit(ask("B"))
        await rig.sampler.drain(600)
        for stream in streams:
            with pytest.raises((GenerationError, DrainingError)):
                await stream.results()

    with Rig(random_model, max_batch=1) as rig:
        asyncio.run(run())


def test_a_bad_constraint_fails_alone(rig):
    async def run():
        requests = [ask("A", Regex("(")), ask("A", Regex("[0-9]{4}")), ask("A", max_tokens=3, seed=0)]
        return await asyncio.gather(*map(rig.results, requests), return_exceptions=True)

    bad, [guided], [free] = asyncio.run(run())
    assert isinstance(bad, ConstraintError)
    assert re.fullmatch("[0-9]{4}", guided.text)
    assert len(free.token_ids) == 3


@pytest.mark.parametrize(
    ("limit", "options"),
    [
        ("max_prompt_size", {"prompt": "a" * 1_000_001}),
        ("max_prompt_size", {"messages": (Message("user"),) * 300_000}),
        ("max_context", {"prompt": "a " * 1024}),
        ("max_context", {"prompt": "a", "reasoning": Reasoning(max_tokens=1023)}),
        ("max_context", {"prompt": "a " * 1000, "constraint": Regex("🦀{40}")}),
        ("max_output_tokens", {"prompt": "a", "reasoning": Reasoning(max_tokens=10**12)}),
        ("max_samples", {"prompt": "a", "n": 257}),
        (
            "max_scored_options",
            {"prompt": "a", "constraint": Choice(map(str, range(300))), "choice_probabilities": True},
        ),
    ],
)
def test_a_request_past_a_limit_is_refused_by_the_limits_name(rig, limit, options):
    with pytest.raises(RequestError, match=limit) as refusal:
        rig.one(**options)
    assert refusal.value.limit == limit


def test_output_may_fill_the_context_to_its_last_place(random_model):
    with Rig(random_model, max_context=12) as rig:
        assert len(rig.one("1, 2, 3, 4,", temperature=0).token_ids) == 4
        assert len(rig.one("1, 2, 3, 4,", temperature=0, default_max_tokens=10**6).token_ids) == 4


@pytest.mark.parametrize("max_tokens", [-1, 5, 10**12])
def test_a_max_tokens_past_a_limit_means_all_that_it_leaves(random_model, max_tokens):
    for limit, value, count in [("max_context", 12, 4), ("max_output_tokens", 3, 3)]:
        with Rig(random_model, **{limit: value}) as rig:
            result = rig.one("1, 2, 3, 4,", temperature=0, max_tokens=max_tokens)
        assert (len(result.token_ids), result.finish.cut_by) == (count, limit)


@pytest.mark.parametrize(
    ("field", "options"),
    [
        *[
            (name, {name: value})
            for name in ("temperature", "top_p", "min_p", "repetition_penalty", "presence_penalty")
            for value in (float("nan"), float("inf"), -3)
        ],
        ("frequency_penalty", {"frequency_penalty": 2.5}),
        ("top_k", {"top_k": -1}),
        ("seed", {"seed": 2**64}),
        ("n", {"n": 0}),
        ("max_tokens", {"max_tokens": 0}),
        ("top_logprobs", {"top_logprobs": 21}),
        ("prompt", {"prompt": ""}),
        ("prompt", {"prompt": None}),
        ("prompt", {"prompt": "a\ud800"}),
        ("prompt", {"messages": CHAT}),
        ("stop", {"stop": ("",)}),
        ("logit_bias", {"logit_bias": ((1, 101),)}),
        ("min_tokens", {"min_tokens": 1, "constraint": Regex("a+")}),
        ("chat_template_kwargs", {"template_variables": {"a": 1}}),
        ("token_healing", {"prompt": None, "messages": CHAT, "token_healing": True}),
        ("schema_in_prompt", {"constraint": JsonSchema(True), "schema_in_prompt": True}),
        ("choice_probabilities", {"choice_probabilities": True}),
    ],
)
def test_a_malformed_request_names_its_field(field, options):
    with pytest.raises(RequestError, match=field) as refusal:
        ask(**{"prompt": "a"} | options)
    assert refusal.value.field == field
