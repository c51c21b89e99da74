"""The client for ordinary, threaded code."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from threading import Event
from typing import Any, Self, TypeVar, Unpack

import grpc

from guiderail.client.attempts import Attempts
from guiderail.client.connection import Connection
from guiderail.client.requests import ConstraintLike, Prompt, Settings, as_constraint, build_request
from guiderail.client.results import Chunk, ChunkReader, Model, Result, read_model, read_result
from guiderail.errors import ServiceError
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
