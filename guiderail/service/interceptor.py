"""What happens around every call: the token check, the request id, errors to statuses, logs, metrics.

Handlers are coroutines or async generators that just raise guiderail's errors.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc
from prometheus_client import Counter, Histogram

from guiderail.errors import GuiderailError, ServiceError
from guiderail.service.access import ServerAccess
from guiderail.service.logs import begin_request
from guiderail.service.status import status_code, to_status

log = logging.getLogger(__name__)

CALLS = Counter("guiderail_rpc_calls", "Finished gRPC calls", ["method", "code"])
CALL_SECONDS = Histogram(
    "guiderail_rpc_seconds",
    "Time from a gRPC call's start to its end",
    ["method"],
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 20, 120),
)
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
        if handler is None:
            return None
        metadata = dict(handler_call_details.invocation_metadata or ())
        refusal = None
        if not self._access.admits(metadata.get("authorization")):
            refusal = ServiceError("the bearer token is missing or wrong", code="UNAUTHENTICATED")
        elif not handler_call_details.method.startswith("/guiderail."):
            return handler  # health and reflection answer while loading, and are not worth a log line
        elif not self._is_serving():
            refusal = ServiceError("the service is loading or shutting down", code="UNAVAILABLE")
        method = handler_call_details.method.rpartition("/")[2]
        shape = next(shape for shape in _FACTORIES if getattr(handler, shape))
        inner = getattr(handler, shape)

        async def answer(request: Any, context: Any) -> Any:
            async with _observed(method, metadata.get("x-request-id"), context):
                if refusal is not None:
                    raise refusal
                return await inner(request, context)

        async def stream(request: Any, context: Any) -> None:
            # Writing, where yielding would leave it to the garbage collector, closes the handler's
            # generator as soon as the call is cancelled.
            async with _observed(method, metadata.get("x-request-id"), context):
                if refusal is not None:
                    raise refusal
                async with aclosing(inner(request, context)) as responses:
                    async for response in responses:
                        await context.write(response)

        behaviour = stream if handler.response_streaming else answer
        return _FACTORIES[shape](behaviour, handler.request_deserializer, handler.response_serializer)


@asynccontextmanager
async def _observed(method: str, offered_id: str | bytes | None, context: Any) -> AsyncIterator[None]:
    request_id, started, code = begin_request(offered_id), time.perf_counter(), "OK"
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
        if not isinstance(error, GuiderailError):
            log.exception("call failed", extra={"method": method})
        await context.abort_with_status(to_status(error, request_id))
    finally:
        elapsed = time.perf_counter() - started
        CALLS.labels(method, code).inc()
        CALL_SECONDS.labels(method).observe(elapsed)
        # Mask lookups come at every step. An error's text may quote a user's, so it is not logged.
        level = logging.DEBUG if code == "OK" and method.endswith("Masks") else logging.INFO
        log.log(level, "call", extra={"method": method, "code": code, "seconds": round(elapsed, 4)})
