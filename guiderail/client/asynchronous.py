"""The client for asyncio."""

from __future__ import annotations

import asyncio
from asyncio import Event
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

import grpc

from guiderail.client.asking.answer import Value
from guiderail.client.asking.answering import answering
from guiderail.client.asking.items import (
    CALLS_PER_PROMPT,
    DEFAULT_CONCURRENCY,
    Prompts,
    SourceReader,
    Sources,
    each_of,
    question_and_sources,
    window_for,
)
from guiderail.client.asking.plans import Call, Plan, Run, Step
from guiderail.client.attempts import Attempts
from guiderail.client.connection import Connection
from guiderail.client.requests import ConstraintLike, Prompt, Settings, as_constraint, build_request
from guiderail.client.results import Chunk, ChunkReader, Model, Result, read_model, read_result
from guiderail.errors import GuiderailError, ServiceError
from guiderail.service.channels import open_aio_channel
from guiderail.v1.sampler_pb2 import GetModelRequest
from guiderail.v1.sampler_pb2_grpc import SamplerServiceStub

if TYPE_CHECKING:
    from guiderail.v1.sampler_pb2_grpc import SamplerServiceAsyncStub

_Response = TypeVar("_Response")


async def _wait_for_turn(attempts: Attempts[Event]) -> None:
    while seconds := attempts.delay():
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await attempts.wakeup.wait()


async def _call(start: Callable[..., Awaitable[_Response]], attempts: Attempts[Event]) -> _Response:
    with attempts:
        while True:
            await _wait_for_turn(attempts)
            try:
                return await start(**attempts.options())
            except grpc.RpcError as error:
                attempts.failed(error)


class AsyncStream:
    """A generation's chunks. Closing it, leaving its `async with` block or dropping it cancels it."""

    def __init__(self, start: Callable[..., Any], attempts: Attempts[Event], reader: ChunkReader) -> None:
        self._call: Any = None
        self._start, self._attempts, self._reader = start, attempts, reader
        if attempts.may_send_ahead:
            self._call = start(**attempts.options())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        try:
            with self._attempts:
                return await self._read()
        except ServiceError:
            if self._attempts.is_cancelled:  # another task has closed the stream
                raise StopAsyncIteration from None
            raise

    async def _read(self) -> Chunk:
        attempts = self._attempts
        if self._call is not None and not self._reader.has_begun and not self._call.done():
            attempts.await_sent()
        while not attempts.is_cancelled:
            if self._call is None:
                await _wait_for_turn(attempts)
                self._call = self._start(**attempts.options())
            try:
                response = await self._call.read()
            except grpc.RpcError as error:
                attempts.failed(error, may_retry=not self._reader.has_begun)
                self._call = None
                continue
            if response is not grpc.aio.EOF:
                return self._reader.read(response.chunk)
            self._cancel()
        raise StopAsyncIteration

    def _cancel(self) -> None:
        self._attempts.cancel()
        call, self._call = self._call, None
        if call is not None:
            call.cancel()

    # gRPC's own stream runs on after a `break`.
    __del__ = _cancel

    async def aclose(self) -> None:
        self._cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cancel()


class AsyncClient(Connection):
    """The asyncio twin of `Client`. It belongs to the event loop that first uses it."""

    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        return open_aio_channel(self._address, self._access)

    @cached_property
    def _stub(self) -> SamplerServiceAsyncStub:
        return SamplerServiceStub(self._channel)

    @overload
    async def ask(
        self, prompt: Prompt, wanted: type[Value], *, confidence: Literal[False] = False, **settings: Any
    ) -> Value: ...
    @overload
    async def ask(self, prompt: Prompt, wanted: Any, *, confidence: bool = False, **settings: Any) -> Any: ...
    async def ask(self, prompt: Prompt, wanted: Any, *, confidence: bool = False, **settings: Any) -> Any:
        """Return the model's answer as a value of the type `wanted`: see `Client.ask`."""
        question, source = question_and_sources(wanted, settings, is_scored=confidence)
        places = asyncio.Semaphore(CALLS_PER_PROMPT)
        return await self._run(answering(question, prompt, source), question.timeout, places)

    async def ask_many(
        self,
        prompts: Prompts | AsyncIterable[Prompt | GuiderailError],
        wanted: Any,
        *,
        source: Sources = None,
        quote_from: Sources = None,
        confidence: bool = False,
        concurrency: int = DEFAULT_CONCURRENCY,
        **settings: Any,
    ) -> list[Any]:
        """`ask` each prompt, `concurrency` at a time: see `Client.ask_many`."""
        settings |= {"source": source, "quote_from": quote_from}
        settings |= {"confidence": confidence, "concurrency": concurrency}
        return [outcome async for outcome in self.ask_each(prompts, wanted, **settings)]

    def ask_each(
        self,
        prompts: Prompts | AsyncIterable[Prompt | GuiderailError],
        wanted: Any,
        *,
        source: Sources = None,
        quote_from: Sources = None,
        confidence: bool = False,
        concurrency: int = DEFAULT_CONCURRENCY,
        **settings: Any,
    ) -> AsyncGenerator[Any, None]:
        """The lazy form of `ask_many`, for `async for`: see `Client.ask_each`."""
        settings |= {"source": source, "quote_from": quote_from}
        question, given = question_and_sources(wanted, settings, is_scored=confidence)
        sources, window = SourceReader(prompts, given), window_for(concurrency)
        places = asyncio.Semaphore(concurrency)

        async def answer(prompt: Prompt | GuiderailError, source: str | None) -> Any:
            if isinstance(prompt, GuiderailError):
                return prompt
            try:
                return await self._run(answering(question, prompt, source), question.timeout, places)
            except (GuiderailError, TypeError) as error:
                return question.outcome(error)

        async def outcomes() -> AsyncGenerator[Any, None]:
            await self.model(timeout=question.timeout)  # so that a sampler that is not there fails once
            pending: deque[asyncio.Task[Any]] = deque()
            try:
                async for prompt in each_of(prompts):
                    pending.append(asyncio.create_task(answer(prompt, sources.take())))
                    while pending and (len(pending) >= window or pending[0].done()):
                        yield await pending.popleft()
                sources.require_none_left()
                while pending:
                    yield await pending.popleft()
            finally:
                for task in pending:
                    task.cancel()
                await asyncio.gather(*pending, return_exceptions=True)

        return outcomes()

    async def _run(self, plan: Plan[Any], timeout: float | None, places: asyncio.Semaphore) -> Any:
        """Run a plan. Each call holds one of the `places`, and its deadline counts from when it gets that."""

        async def send(call: Call) -> Any:
            async with places:
                start = partial(getattr(self._stub, call.method), call.request)
                try:
                    return await _call(start, self._attempts(Event(), timeout))
                except GuiderailError as error:
                    return error

        run, sent = Run(plan), dict[asyncio.Task[Any], Step]()
        try:
            while run.ready or sent:
                steps = run.take(CALLS_PER_PROMPT - len(sent))
                sent |= {asyncio.create_task(send(step.call)): step for step in steps}
                done, _ = await asyncio.wait(sent, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    run.resume(sent.pop(task), task.result())
        finally:
            for task in sent:
                task.cancel()
            await asyncio.gather(*sent, return_exceptions=True)
        return run.value

    async def generate(
        self, prompt: Prompt, constraint: ConstraintLike = None, **settings: Unpack[Settings]
    ) -> Result:
        """Continue raw text, or answer chat messages, with text that matches `constraint`."""
        return (await self.generate_many(prompt, constraint, n=1, **settings))[0]

    async def generate_many(
        self, prompt: Prompt, constraint: ConstraintLike = None, *, n: int, **settings: Unpack[Settings]
    ) -> list[Result]:
        """Draw `n` independent samples, which share the prompt's work."""
        constraint = as_constraint(constraint)
        start = partial(self._stub.Generate, build_request(prompt, constraint, n, settings))
        response = await _call(start, self._attempts(Event(), settings.get("timeout")))
        return [read_result(sample, constraint) for sample in response.samples]

    def stream(
        self, prompt: Prompt, constraint: ConstraintLike = None, *, n: int = 1, **settings: Unpack[Settings]
    ) -> AsyncStream:
        """Generate in chunks. The service's refusal, if any, is raised in place of the first one."""
        constraint = as_constraint(constraint)
        start = partial(self._stub.GenerateStream, build_request(prompt, constraint, n, settings))
        return AsyncStream(start, self._attempts(Event(), settings.get("timeout")), ChunkReader(constraint))

    async def model(self, *, wait: bool = False, timeout: float | None = None) -> Model:
        """Describe the served model. With `wait`, keep trying until a sampler has loaded it."""
        start = partial(self._stub.GetModel, GetModelRequest())
        return read_model(await _call(start, self._attempts(Event(), timeout, queues=False, patient=wait)))

    async def close(self) -> None:
        """Cancel running calls and disconnect."""
        self._throttle.close()
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
