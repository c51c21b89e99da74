"""What happens around every HTTP request: the token check, the request id, errors, the log and metrics."""

from __future__ import annotations

import logging
import time

from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from guiderail.errors import GuiderailError, ServiceError
from guiderail.service.logs import begin_request
from guiderail.service.server import Server
from sampler_service.api.http.errors import describe
from sampler_service.api.http.sending import event, json_response
from sampler_service.core.errors import NoIndexerError

log = logging.getLogger(__name__)

REQUESTS = Counter("guiderail_http_requests", "Finished HTTP requests", ["route", "status"])
REQUEST_SECONDS = Histogram(
    "guiderail_http_seconds",
    "Time from an HTTP request's start to its end",
    ["route"],
    buckets=(0.002, 0.01, 0.05, 0.25, 1, 5, 20, 120),
)
HEALTH_PATH = "/health"  # it needs no token, as a load balancer has none
_CALLER_LEFT = 499  # nginx's number; it is only logged
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, server: Server) -> None:
        self._app = app
        self._server = server

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, started, status = Headers(scope=scope), time.perf_counter(), 0
        request_id = begin_request(headers.get("x-request-id"))

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["x-request-id"] = request_id
            await send(message)

        try:
            if scope["path"] != HEALTH_PATH and not self._server.access.admits(headers.get("authorization")):
                raise ServiceError("the bearer token is missing or wrong", code="UNAUTHENTICATED")
            if not self._server.is_serving:
                raise ServiceError("the service is loading or shutting down", code="UNAVAILABLE")
            await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            status = _CALLER_LEFT
        except Exception as error:
            if not isinstance(error, GuiderailError | HTTPException):
                log.exception("request failed")
            has_begun, (status, body) = bool(status), describe(error, request_id)
            if has_begun:  # a stream, whose status has gone: OpenAI's clients raise on this event
                await send({"type": "http.response.body", "body": event(body)})
            else:
                extra = error.headers if isinstance(error, HTTPException) else _ERROR_HEADERS.get(status)
                if isinstance(error, NoIndexerError):
                    extra = {"x-should-retry": "false"}  # OpenAI's clients heed it
                await json_response(body, status, extra)(scope, receive, send_with_id)
        finally:
            # The route's own pattern, as the path is the caller's text.
            route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - started
            REQUESTS.labels(route, status).inc()
            REQUEST_SECONDS.labels(route).observe(seconds)
            log.info("request", extra={"route": route, "status": status, "seconds": round(seconds, 4)})
