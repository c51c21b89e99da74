"""Retries and throttling, against scripted samplers on real sockets that count the calls they get."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from guiderail import AsyncClient, Client, ServiceError
from guiderail.cli import main
from guiderail.errors import Reason
from guiderail.service.access import ServerAccess
from guiderail.service.interceptor import CallInterceptor
from guiderail.v1 import sampler_pb2 as pb
from guiderail.v1.indexer_pb2 import ExportSnapshotResponse
from guiderail.v1.indexer_pb2_grpc import IndexerServiceServicer, add_IndexerServiceServicer_to_server
from guiderail.v1.sampler_pb2_grpc import SamplerServiceServicer, add_SamplerServiceServicer_to_server
from harness.services import wait_until
from sampler_service.core.errors import NoIndexerError, QueueFullError

UNAVAILABLE = ServiceError("it cannot serve", code="UNAVAILABLE")
WAYS = ["threads", "threads, streams", "tasks", "tasks, streams"]
PROMPTS = [str(number) for number in range(1000)]


class Replica(SamplerServiceServicer, IndexerServiceServicer):
    """It echoes prompts, one at a time. The prompt "hold" keeps its place in the queue until cancelled."""

    def __init__(self, max_queue=512, errors=(), is_serving=True):
        self.max_queue, self.errors, self.is_serving = max_queue, list(errors), is_serving
        self.calls = self.refused = self.queued = 0
        self.seconds_given = []
        self._step = asyncio.Lock()

    async def start(self):
        def is_serving():
            self.calls += 1
            return self.is_serving

        self.server = grpc.aio.server(
            interceptors=[CallInterceptor(ServerAccess(), is_serving)],
            options=[("grpc.max_receive_message_length", 10_000)],
        )
        add_SamplerServiceServicer_to_server(self, self.server)
        add_IndexerServiceServicer_to_server(self, self.server)
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        await self.server.start()

    async def Generate(self, request, context):
        self.seconds_given.append(context.time_remaining())
        if self.errors:
            raise self.errors.pop(0)
        if self.queued >= self.max_queue:
            self.refused += 1
            raise QueueFullError(self.max_queue)
        self.queued += 1
        try:
            if request.prompt == "hold":
                await asyncio.Event().wait()
            async with self._step:
                await asyncio.sleep(0.001)
        finally:
            self.queued -= 1
        return pb.GenerateResponse(samples=[pb.Sample(text=request.prompt)])

    async def GenerateStream(self, request, context):
        yield pb.GenerateStreamResponse(chunk=(await self.Generate(request, context)).samples[0])
        if request.prompt == "break":
            raise UNAVAILABLE

    async def ExportSnapshot(self, request, context):
        yield ExportSnapshotResponse(data=self.snapshot[:50])
        if self.errors:
            raise self.errors.pop(0)
        yield ExportSnapshotResponse(data=self.snapshot[50:])


@pytest.fixture(scope="module")
def loop():
    """The one event loop of servers and asyncio clients, as gRPC's asyncio layer is for one thread."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(120)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def start(loop, monkeypatch):
    monkeypatch.setattr("guiderail.client.attempts._FIRST_PAUSE_SECONDS", 0.02)
    with ExitStack() as running:

        def start(**script):
            replica = Replica(**script)
            loop(replica.start())
            running.callback(lambda: loop(replica.server.stop(None)))
            return replica

        yield start


@pytest.fixture(params=WAYS)
def ask(request, loop):
    """Send prompts all at once through one client, and return each one's text or error."""
    streams = "streams" in request.param

    def on_threads(address, prompts, **settings):
        def one(prompt):
            together.wait()
            try:
                chunks = client.stream(prompt) if streams else [client.generate(prompt)]
                return "".join(chunk.text for chunk in chunks)
            except ServiceError as error:
                return error

        together = threading.Barrier(len(prompts))
        with Client(address, **settings) as client, ThreadPoolExecutor(len(prompts)) as threads:
            return list(threads.map(one, prompts))

    async def on_tasks(address, prompts, **settings):
        async def one(prompt):
            if streams:
                return "".join([chunk.text async for chunk in client.stream(prompt)])
            return (await client.generate(prompt)).text

        async with AsyncClient(address, **settings) as client:
            return await asyncio.gather(*map(one, prompts), return_exceptions=True)

    return on_threads if "threads" in request.param else lambda *a, **k: loop(on_tasks(*a, **k))


@pytest.mark.parametrize(("replicas", "retries", "calls"), [(1, 0, 1), (1, 2, 3), (2, 0, 2), (2, 2, 6)])
def test_a_round_is_one_try_for_each_replica(start, ask, replicas, retries, calls):
    failing = [start(errors=[UNAVAILABLE] * 50) for _ in range(replicas)]
    [error] = ask([replica.address for replica in failing], ["p"], retries=retries)
    assert (error.code, sum(replica.calls for replica in failing)) == ("UNAVAILABLE", calls)


@pytest.mark.parametrize("ask", ["threads", "tasks, streams"], indirect=True)
def test_all_tries_share_one_deadline(start, ask, monkeypatch):
    monkeypatch.setattr("guiderail.client.attempts._FIRST_PAUSE_SECONDS", 0.6)
    replica = start(errors=[UNAVAILABLE, QueueFullError(1)])
    assert ask(replica.address, ["p"], timeout=9) == ["p"]
    first, _, last = replica.seconds_given
    assert last < first - 0.1  # gRPC rounds a timeout by up to 3%


def test_calls_pass_over_a_replica_that_is_loading(start, ask):
    loading, serving = start(is_serving=False), start()
    assert ask([loading.address, serving.address], PROMPTS[:100]) == PROMPTS[:100]
    assert serving.calls == 100


@pytest.mark.parametrize("ask", ["threads", "tasks, streams"], indirect=True)
@pytest.mark.parametrize(
    ("code", "reason", "words", "is_retried"),
    [
        ("RESOURCE_EXHAUSTED", Reason.QUEUE_FULL, "la file est pleine", True),
        ("RESOURCE_EXHAUSTED", None, "an older service's queue is full", True),
        ("RESOURCE_EXHAUSTED", "SOME_OTHER_REASON", str(QueueFullError(1)), False),
        ("UNAVAILABLE", Reason.NO_INDEXER, "pas d'indexeur", False),
        ("UNAVAILABLE", None, str(NoIndexerError(1, "")), True),
    ],
)
def test_a_retry_follows_the_reason_and_not_the_words(start, ask, code, reason, words, is_retried):
    replica = start(errors=[ServiceError(words, code=code, reason=reason)])
    [outcome] = ask(replica.address, ["p"])
    assert (outcome == "p", replica.calls) == (is_retried, 1 + is_retried)
    assert is_retried or outcome.reason == reason


def test_the_last_failure_keeps_its_reason_and_its_request_id(start, ask):
    [error] = ask(start(is_serving=False).address, ["p"], retries=0)
    assert (error.code, error.reason, bool(error.request_id)) == ("UNAVAILABLE", Reason.NOT_SERVING, True)


def test_a_stream_that_has_begun_is_not_repeated(start):
    replica = start()
    with Client(replica.address) as client, client.stream("break") as chunks:
        assert next(chunks).text == "break"
        with pytest.raises(ServiceError, match="unavailable"):
            next(chunks)
    assert replica.calls == 1


@pytest.mark.parametrize(
    ("ask", "max_queue"),
    [
        ("threads, streams", 8),
        ("tasks", 8),
        *(pytest.param(way, size, marks=pytest.mark.slow) for way in WAYS for size in (1, 512)),
    ],
    indirect=["ask"],
)
def test_a_thousand_calls_come_back_and_few_are_refused(start, ask, max_queue, request):
    replica = start(max_queue=max_queue)
    assert ask(replica.address, PROMPTS) == PROMPTS
    # Streams that open before the first refusal has come back are all sent, so each may be refused once.
    assert replica.refused < 400 + len(PROMPTS) * ("streams" in request.node.name)


def test_a_queue_that_stays_full_is_probed_and_not_stormed_until_the_deadline(start, ask):
    replica = start(max_queue=0)
    errors = ask(replica.address, PROMPTS[:20], timeout=0.7)
    assert {error.code for error in errors} <= {"RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"}
    assert replica.calls < 30


def test_what_is_not_a_full_queue_or_has_no_retries_is_raised_at_once(start, ask):
    replica = start(max_queue=0)
    [full], [large] = ask(replica.address, ["p"], retries=0), ask(replica.address, ["p" * 20_000])
    assert (full.code, large.code, replica.calls) == ("RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED", 2)


def test_a_long_call_does_not_hold_up_the_line_once_there_is_room(start):
    replica = start(max_queue=1)
    with ThreadPoolExecutor() as threads, Client(replica.address) as client:
        held = threads.submit(client.generate, "hold")
        wait_until(lambda: replica.queued)
        short = threads.submit(client.generate, "short")
        wait_until(lambda: replica.refused)
        replica.max_queue = 2
        assert (short.result(60).text, held.done()) == ("short", False)


def test_streams_that_are_open_unread_or_dropped_hold_up_nothing(start):
    replica = start(max_queue=4)
    with Client(replica.address, timeout=60) as client:
        streams = [client.stream(prompt) for prompt in PROMPTS[:300]]
        assert client.generate("p").text == "p"
        del streams[200:]
        assert [next(stream).text for stream in reversed(streams)] == PROMPTS[199::-1]
        assert not client._throttle._out


def test_closing_ends_the_calls_that_wait_their_turn(start):
    replica = start(max_queue=0)
    with ThreadPoolExecutor() as threads, Client(replica.address, timeout=None) as client:
        stream = client.stream("p")
        read, *calls = threads.submit(list, stream), *(threads.submit(client.generate, p) for p in "abc")
        wait_until(lambda: len(client._throttle._line) == 4)
        stream.close()
        assert read.result(60) == []
        client.close()
        assert [call.exception(60).code for call in calls] == ["CANCELLED"] * 3


def test_a_task_that_is_cancelled_in_line_gives_up_its_turn(start, loop):
    replica = start(max_queue=0)

    async def use():
        async with AsyncClient(replica.address, timeout=60) as client:
            stream = client.stream("p")
            waiting = [asyncio.ensure_future(each) for each in (client.generate("p"), anext(stream, "ended"))]
            await asyncio.to_thread(wait_until, lambda: replica.refused > 2)
            waiting[0].cancel()
            await stream.aclose()
            await asyncio.wait(waiting)
            replica.max_queue = 1
            return (await client.generate("next")).text

    assert loop(use()) == "next"


def test_an_export_that_is_cut_off_starts_again(start, tmp_path, pytestconfig):
    replica = start(errors=[UNAVAILABLE])
    replica.snapshot = (pytestconfig.rootpath / "tests/formats/v1/constraints.snapshot").read_bytes()
    assert main(["snapshot", "--from-indexer", replica.address, "-o", str(tmp_path / "s")]) == 0
    assert ((tmp_path / "s").read_bytes(), replica.calls) == (replica.snapshot, 2)
