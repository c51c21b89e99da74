"""The client for ordinary, threaded code."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from threading import Event, Semaphore
from typing import Any, Literal, Self, TypeVar, Unpack, overload

import grpc

from guiderail.client.asking.answer import Value
from guiderail.client.asking.answering import answering
from guiderail.client.asking.items import (
    CALLS_PER_PROMPT,
    DEFAULT_CONCURRENCY,
    Prompts,
    SourceReader,
    Sources,
    question_and_sources,
    window_for,
)
from guiderail.client.asking.plans import Call, Plan, Run, Step
from guiderail.client.attempts import Attempts
from guiderail.client.connection import Connection
from guiderail.client.requests import ConstraintLike, Prompt, Settings, as_constraint, build_request
from guiderail.client.results import Chunk, ChunkReader, Model, Result, read_model, read_result
from guiderail.errors import GuiderailError, ServiceError
from guiderail.service.channels import open_channel
from guiderail.v1.sampler_pb2 import GetModelRequest
from guiderail.v1.sampler_pb2_grpc import SamplerServiceStub

_Response = TypeVar("_Response")


def _wait_for_turn(attempts: Attempts[Event]) -> None:
    while seconds := attempts.delay():
        attempts.wakeup.wait(seconds)


def call_with_retries(start: Callable[..., _Response], attempts: Attempts[Event]) -> _Response:
    with attempts:
        while True:
            _wait_for_turn(attempts)
            try:
                return start(**attempts.options())
            except grpc.RpcError as error:
                attempts.failed(error)


class _Senders(ThreadPoolExecutor):
    """Threads for concurrent calls. A call holds one of the `places`, whichever thread makes it."""

    def __init__(self, concurrency: int) -> None:
        super().__init__(concurrency, "ask-call")
        self.places = Semaphore(concurrency)


class _Runner:
    """Runs one plan, which another thread may cancel. Each call's deadline counts from when it is made."""

    def __init__(self, stub: Any, begin: Callable[[], Attempts[Event]], senders: _Senders) -> None:
        self._stub, self._begin, self._senders = stub, begin, senders
        self._running: list[Any] = []  # each call's attempts, and each of its tries
        self._is_cancelled = False

    def run(self, plan: Plan[Any]) -> Any:
        run, sent = Run(plan), dict[Future[Any], Step]()
        try:
            while run.ready or sent:
                steps = run.take(CALLS_PER_PROMPT - len(sent))
                if len(steps) == 1 and not sent:  # the usual case, which needs no other thread
                    run.resume(steps[0], self._outcome(steps[0].call))
                    continue
                sent |= {self._senders.submit(self._outcome, step.call): step for step in steps}
                for done in wait(sent, return_when=FIRST_COMPLETED).done:
                    run.resume(sent.pop(done), done.result())
        except BaseException:
            self.cancel()
            raise
        return run.value

    def _outcome(self, call: Call) -> Any:
        """Make a call, and return its response or its error."""

        def start(**options: Any) -> Any:
            try:
                method = getattr(self._stub, call.method)
                return self._watched(method.future(call.request, **options)).result()
            except (grpc.FutureCancelledError, ValueError):  # the second is a closed channel's
                raise ServiceError("the call was cancelled", code="CANCELLED") from None

        try:
            with self._senders.places:
                return call_with_retries(start, self._watched(self._begin()))
        except GuiderailError as error:
            return error

    def cancel(self) -> None:
        self._is_cancelled = True
        for each in self._running:
            each.cancel()

    def _watched(self, work: Any) -> Any:
        self._running.append(work)
        if self._is_cancelled:
            work.cancel()
        return work


class Stream:
    """A generation's chunks. Closing it, leaving its `with` block or dropping it cancels the generation."""

    def __init__(self, start: Callable[..., Any], attempts: Attempts[Event], reader: ChunkReader) -> None:
        self._call: Any = None
        self._start, self._attempts, self._reader = start, attempts, reader
        if attempts.may_send_ahead:
            self._call = start(**attempts.options())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        try:
            with self._attempts:
                return self._read()
        except ServiceError:
            if self._attempts.is_cancelled:  # another thread has closed the stream
                raise StopIteration from None
            raise

    def _read(self) -> Chunk:
        attempts, call = self._attempts, self._call
        if call is not None and not self._reader.has_begun and not call.done():
            attempts.await_sent()
        while True:
            if call is None:
                _wait_for_turn(attempts)
                call = self._call = self._start(**attempts.options())
            if attempts.is_cancelled:
                call.cancel()
                raise StopIteration
            try:
                return self._reader.read(next(call).chunk)
            except grpc.RpcError as error:
                attempts.failed(error, may_retry=not self._reader.has_begun)
                call = self._call = None

    def close(self) -> None:
        self._attempts.cancel()
        if (call := self._call) is not None:
            call.cancel()

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client(Connection):
    """Calls one sampler, or several in turn. It is thread-safe.

    A refused constraint raises `ConstraintError`, and any other failure `ServiceError`.
    """

    def _open(self) -> None:
        self._channel = open_channel(self._address, self._access)
        self._stub = SamplerServiceStub(self._channel)

    @overload
    def ask(
        self, prompt: Prompt, wanted: type[Value], *, confidence: Literal[False] = False, **settings: Any
    ) -> Value: ...
    @overload
    def ask(self, prompt: Prompt, wanted: Any, *, confidence: bool = False, **settings: Any) -> Any: ...
    def ask(self, prompt: Prompt, wanted: Any, *, confidence: bool = False, **settings: Any) -> Any:
        """Return the model's answer as a value of the type `wanted`, or under a constraint.

        Args:
            prompt: The user's message, or a whole chat.
            confidence: Return an `Answer`, with the value's probability and each field's.
            settings: Those of `generate`, and the ones below.
            source: The text that the prompt is about. It is added to the prompt unless that holds it, quotes
                are taken from it, and if a list is wanted, a long one is read in pieces. So is a `quote_from`
                that the prompt holds.
            piece_size: The most characters of the source to read in one request.
            retries: How many times to show the model a validator's message and ask again. The default is 0.
            reason: Let the model answer in its own words first.
            min_confidence: Leave out each optional field that is less likely than this.
            detailed: Return an `Answer` without the cost of probabilities.
            question: Have a label decided for the prompt, which is then only the text that this is about.

        Raises:
            AnswerError: The reply was cut off, or one of the type's own validators refused the last attempt.
        """
        question, source = question_and_sources(wanted, settings, is_scored=confidence)
        with _Senders(CALLS_PER_PROMPT) as senders:
            return self._runner(question.timeout, senders).run(answering(question, prompt, source))

    def _runner(self, timeout: float | None, senders: _Senders) -> _Runner:
        return _Runner(self._stub, lambda: self._attempts(Event(), timeout), senders)

    def ask_many(
        self,
        prompts: Prompts,
        wanted: Any,
        *,
        source: Sources = None,
        quote_from: Sources = None,
        confidence: bool = False,
        concurrency: int = DEFAULT_CONCURRENCY,
        **settings: Any,
    ) -> list[Any]:
        """`ask` each prompt, `concurrency` at a time. A failed one has its `GuiderailError` in its place.

        `source` or `quote_from` is one text for all, or one for each. `timeout` is for each request.
        """
        settings |= {"source": source, "quote_from": quote_from}
        settings |= {"confidence": confidence, "concurrency": concurrency}
        return [*self.ask_each(prompts, wanted, **settings)]

    def ask_each(
        self,
        prompts: Prompts,
        wanted: Any,
        *,
        source: Sources = None,
        quote_from: Sources = None,
        confidence: bool = False,
        concurrency: int = DEFAULT_CONCURRENCY,
        **settings: Any,
    ) -> Generator[Any, None, None]:
        """The lazy form of `ask_many`: yield each prompt's value or `GuiderailError`, in order.

        It reads at most four times `concurrency` prompts ahead, so they may be endless. Nothing is sent
        before the first value is asked for, and closing the generator cancels the requests that are running.
        """
        settings |= {"source": source, "quote_from": quote_from}
        question, given = question_and_sources(wanted, settings, is_scored=confidence)
        sources, window = SourceReader(prompts, given), window_for(concurrency)

        def answer(prompt: Prompt | GuiderailError, source: str | None, runner: _Runner) -> Any:
            if isinstance(prompt, GuiderailError):
                return prompt
            try:
                return runner.run(answering(question, prompt, source))
            except (GuiderailError, TypeError) as error:
                return question.outcome(error)

        def outcomes() -> Generator[Any, None, None]:
            self.model(timeout=question.timeout)  # so that a sampler that is not there fails once
            pending: deque[tuple[Future[Any], _Runner]] = deque()
            with _Senders(concurrency) as senders, ThreadPoolExecutor(concurrency, "ask") as threads:
                try:
                    for prompt in prompts:
                        runner = self._runner(question.timeout, senders)
                        pending.append((threads.submit(answer, prompt, sources.take(), runner), runner))
                        while pending and (len(pending) >= window or pending[0][0].done()):
                            yield pending[0][0].result()
                            pending.popleft()
                    sources.require_none_left()
                    while pending:
                        yield pending[0][0].result()
                        pending.popleft()
                finally:
                    threads.shutdown(wait=False, cancel_futures=True)
                    for _, runner in pending:
                        runner.cancel()

        return outcomes()

    def generate(
        self, prompt: Prompt, constraint: ConstraintLike = None, **settings: Unpack[Settings]
    ) -> Result:
        """Continue raw text, or answer chat messages, with text that matches `constraint`."""
        return self.generate_many(prompt, constraint, n=1, **settings)[0]

    def generate_many(
        self, prompt: Prompt, constraint: ConstraintLike = None, *, n: int, **settings: Unpack[Settings]
    ) -> list[Result]:
        """Draw `n` independent samples, which share the prompt's work."""
        constraint = as_constraint(constraint)
        start = partial(self._stub.Generate, build_request(prompt, constraint, n, settings))
        response = call_with_retries(start, self._attempts(Event(), settings.get("timeout")))
        return [read_result(sample, constraint) for sample in response.samples]

    def stream(
        self, prompt: Prompt, constraint: ConstraintLike = None, *, n: int = 1, **settings: Unpack[Settings]
    ) -> Stream:
        """Generate in chunks. The service's refusal, if any, is raised in place of the first one."""
        constraint = as_constraint(constraint)
        start = partial(self._stub.GenerateStream, build_request(prompt, constraint, n, settings))
        return Stream(start, self._attempts(Event(), settings.get("timeout")), ChunkReader(constraint))

    def model(self, *, wait: bool = False, timeout: float | None = None) -> Model:
        """Describe the served model. With `wait`, keep trying until a sampler has loaded it."""
        start = partial(self._stub.GetModel, GetModelRequest())
        attempts = self._attempts(Event(), timeout, queues=False, patient=wait)
        return read_model(call_with_retries(start, attempts))

    def close(self) -> None:
        """Cancel running calls and disconnect."""
        self._throttle.close()
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
