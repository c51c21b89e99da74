"""What happens around every call: the token check, the request id, errors to statuses, logs, metrics.

Handlers are coroutines or async generators that just raise guiderail's errors.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from prometheus_client import Counter, Histogram

from guiderail.errors import ServiceError
from guiderail.service.access import ServerAccess
from guiderail.service.logs import begin_request
from guiderail.service.status import not_serving, status_code, to_status
from guiderail.service.summary import begin_summary

log = logging.getLogger(__name__)

CALLS = Counter("guiderail_rpc_calls", "Finished gRPC calls", ["method", "code"])
CALL_SECONDS = Histogram(
    "guiderail_rpc_seconds",
    "Time from a gRPC call's start to its end",
    ["method"],
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 20, 120),
)
_NOT_RECEIVED = "NOT_RECEIVED"  # logged in place of the status, which gRPC sends without telling us
_FACTORIES: dict[str, Any] = {
    "unary_unary": grpc.unary_unary_rpc_method_handler,
    "unary_stream": grpc.unary_stream_rpc_method_handler,
    "stream_unary": grpc.stream_unary_rpc_method_handler,
    "stream_stream": grpc.stream_stream_rpc_method_handler,
}


class CallInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, access: ServerAccess, is_serving: Callable[[], bool]) -> None:
        self._access = access
        self._is_serving = is_serving

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        metadata = dict(handler_call_details.invocation_metadata or ())
        if handler is None:  # the name of a method that does not exist is the caller's text
            _Call("other", metadata.get("x-request-id")).end("UNIMPLEMENTED")
            return None
        refusal = None
        if not self._access.admits(metadata.get("authorization")):
            refusal = ServiceError("the bearer token is missing or wrong", code="UNAUTHENTICATED")
        elif not handler_call_details.method.startswith("/guiderail."):
            return handler  # health and reflection answer while loading, and are not worth a log line
        elif not self._is_serving():
            refusal = not_serving()
        call = _Call(handler_call_details.method.rpartition("/")[2], metadata.get("x-request-id"))
        # gRPC runs no handler for a message that is too large, or whose caller leaves while sending it.
        if (task := asyncio.current_task()) is not None:
            task.add_done_callback(lambda _: call.end(_NOT_RECEIVED))
        shape = next(shape for shape in _FACTORIES if getattr(handler, shape))
        inner = getattr(handler, shape)

        def admit(request: Any) -> Any:
            """Parse a single message only now, so that a call that is refused costs no memory for it."""
            if refusal is not None:
                raise refusal
            if handler.request_streaming or handler.request_deserializer is None:
                return request
            try:
                return handler.request_deserializer(request)
            except DecodeError:
                message = "the request is not a message of this method's type"
                raise ServiceError(message, code="INVALID_ARGUMENT", field="request") from None

        async def answer(request: Any, context: Any) -> Any:
            async with call.observed(context):
                return await inner(admit(request), context)

        async def stream(request: Any, context: Any) -> None:
            # Writing, where yielding would leave it to the garbage collector, closes the handler's
            # generator as soon as the call is cancelled.
            async with call.observed(context), aclosing(inner(admit(request), context)) as responses:
                async for response in responses:
                    await context.write(response)

        behaviour = stream if handler.response_streaming else answer
        deserializer = handler.request_deserializer if handler.request_streaming else None
        return _FACTORIES[shape](behaviour, deserializer, handler.response_serializer)


class _Call:
    """One call's id, metrics and log line. Make it in the task that will run the call's handler."""

    def __init__(self, method: str, offered_id: str | bytes | None) -> None:
        self._method, self._id, self._summary = method, begin_request(offered_id), begin_summary()
        self._has_ended = False

    @asynccontextmanager
    async def observed(self, context: Any) -> AsyncIterator[None]:
        """Turn what the handler raises into a status, and end the call."""
        code = "OK"
        try:
            yield
        except grpc.aio.AbortError:
            code = context.code().name
            raise
        except (asyncio.CancelledError, grpc.aio.BaseError):  # a write to a caller that has gone
            code = "CANCELLED"
            raise asyncio.CancelledError from None
        except Exception as error:
            code = status_code(error).name
            self._summary.note_error(error)
            await context.abort_with_status(to_status(error, self._id))
        finally:
            self.end(code)

    def end(self, code: str) -> None:
        """Count and log the call, unless that has been done."""
        if self._has_ended:
            return
        self._has_ended = True
        CALLS.labels(self._method, code).inc()
        CALL_SECONDS.labels(self._method).observe(self._summary.seconds)
        is_routine = code == "OK" and self._method.endswith("Masks")  # mask lookups come at every step
        level = logging.DEBUG if is_routine else logging.INFO
        self._summary.write(log, "call", level, method=self._method, code=code, request_id=self._id)
