"""Who gets past the HTTP port, and how an error that is raised behind it becomes a response."""

from __future__ import annotations

from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from guiderail.errors import ConstraintError, ServiceError
from guiderail.service.logs import request_id
from guiderail.service.server import Server
from guiderail.service.status import not_serving
from guiderail.service.summary import current_summary
from sampler_service.api.http.sending import event, json_response
from sampler_service.api.http_port.origins import Origins
from sampler_service.api.http_port.wire_forms import wire_form_at
from sampler_service.api.openai.bodies import Body
from sampler_service.api.openai.constraints import field_at_fault
from sampler_service.api.page.routes import PAGE_FILES
from sampler_service.core.errors import NoIndexerError

HEALTH_PATH = "/health"  # it needs no token, as a load balancer has none
BODY_KEY = "guiderail.body"  # where a route leaves the body that it has read, in the ASGI scope
_CALLER_LEFT = 499  # nginx's number; it is only logged
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, server: Server, origins: Origins) -> None:
        self._app, self._server, self._origins = app, server, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        summary, has_begun = current_summary(), False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            self._admit(scope)
            await self._app(scope, receive, send_and_note)
        except ClientDisconnect:
            summary.fields["status"] = _CALLER_LEFT
        except Exception as error:
            status, body = wire_form_at(scope["path"]).describe(error, request_id.get())
            if isinstance(error, ConstraintError) and isinstance(asked := scope.get(BODY_KEY), Body):
                # The compiler knows the constraint, but not which of the body's fields it came in.
                body["error"]["param"] = field_at_fault(asked, error)
            if not isinstance(error, HTTPException):
                summary.note_error(error)
            # The log has the code and the field under the names that the caller was given.
            told = {"status": status, "code": body["error"]["code"], "field": body["error"]["param"]}
            summary.fields |= {name: value for name, value in told.items() if value is not None}
            if has_begun:  # a stream, whose status has gone: clients raise on this event
                await send({"type": "http.response.body", "body": event(body)})
            else:
                await json_response(body, status, _headers_for(error, status))(scope, receive, send)

    def _admit(self, scope: Scope) -> None:
        headers, access = Headers(scope=scope), self._server.access
        self._origins.check(scope["method"], scope["scheme"], headers)
        if scope["path"] in PAGE_FILES:  # the page itself asks for the token, and waits for the model
            return
        # Anthropic's clients send the token as `x-api-key`, and some send another key beside it.
        offered = (headers.get("authorization"), f"Bearer {headers.get('x-api-key', '')}")
        if scope["path"] != HEALTH_PATH and not any(map(access.admits, offered)):
            message = "the token is missing or wrong: send it as a bearer token, or as x-api-key"
            raise ServiceError(message, code="UNAUTHENTICATED")
        if not self._server.is_serving:
            raise not_serving()


def _headers_for(error: Exception, status: int) -> Mapping[str, str] | None:
    if isinstance(error, NoIndexerError):
        return {"x-should-retry": "false"}  # OpenAI's and Anthropic's clients heed it
    return error.headers if isinstance(error, HTTPException) else _ERROR_HEADERS.get(status)
