"""The client for ordinary, threaded code."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar, Unpack

import grpc

from guiderail.client.connection import Attempts, Connection
from guiderail.client.requests import Guide, Prompt, Settings, as_constraint, build_request
from guiderail.client.results import Chunk, ChunkReader, Model, Result, read_model, read_result
from guiderail.service.channels import open_channel
from guiderail.v1.sampler_pb2 import GetModelRequest
from guiderail.v1.sampler_pb2_grpc import SamplerServiceStub

_Response = TypeVar("_Response")


def _call(start: Callable[..., _Response], attempts: Attempts) -> _Response:
    while True:
        try:
            return start(**attempts.options())
        except grpc.RpcError as error:
            time.sleep(attempts.pause_after(error))


class Stream:
    """A generation's chunks. Closing it, leaving its `with` block or dropping it cancels the generation."""

    def __init__(self, start: Callable[..., Any], attempts: Attempts, reader: ChunkReader) -> None:
        self._call: Any = None
        self._start, self._attempts, self._reader = start, attempts, reader
        self._call = start(**attempts.options())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        while (call := self._call) is not None:
            try:
                return self._reader.read(next(call).chunk)
            except grpc.RpcError as error:
                if self._call is not None:  # or another thread has closed the stream
                    time.sleep(self._attempts.pause_after(error, may_retry=not self._reader.has_begun))
                if self._call is not None:
                    self._call = self._start(**self._attempts.options())
        raise StopIteration

    def close(self) -> None:
        call, self._call = self._call, None
        if call is not None:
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

    def generate(self, prompt: Prompt, constraint: Guide = None, **settings: Unpack[Settings]) -> Result:
        """Continue raw text, or answer chat messages, with text that matches `constraint`."""
        return self.generate_many(prompt, constraint, n=1, **settings)[0]

    def generate_many(
        self, prompt: Prompt, constraint: Guide = None, *, n: int, **settings: Unpack[Settings]
    ) -> list[Result]:
        """Draw `n` independent samples, which share the prompt's work."""
        constraint = as_constraint(constraint)
        start = partial(self._stub.Generate, build_request(prompt, constraint, n, settings))
        response = _call(start, self._attempts(settings.get("timeout")))
        return [read_result(sample, constraint) for sample in response.samples]

    def stream(
        self, prompt: Prompt, constraint: Guide = None, *, n: int = 1, **settings: Unpack[Settings]
    ) -> Stream:
        """Generate in chunks. The service's refusal, if any, is raised in place of the first one."""
        constraint = as_constraint(constraint)
        start = partial(self._stub.GenerateStream, build_request(prompt, constraint, n, settings))
        return Stream(start, self._attempts(settings.get("timeout")), ChunkReader(constraint))

    def model(self, *, wait: bool = False, timeout: float | None = None) -> Model:
        """Describe the served model. With `wait`, keep trying until a sampler has loaded it."""
        start = partial(self._stub.GetModel, GetModelRequest())
        return read_model(_call(start, self._attempts(timeout, patient=wait)))

    def close(self) -> None:
        """Cancel running calls and disconnect."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
