"""Errors in OpenAI's shape, with the HTTP status that matches the gRPC port's code."""

from __future__ import annotations

from typing import Any

from starlette.exceptions import HTTPException

from guiderail.errors import BudgetError, ConstraintError, GuiderailError
from guiderail.service.status import facts_of, status_code

_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "NOT_FOUND": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
_PORT_CODES = {404: "not_found", 405: "method_not_allowed", 413: "body_too_large"}  # gRPC has none for these
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_DETAILS = ("position", "line", "column", "pointer", "limit", "needed", "routes")
_MAX_MESSAGE_SIZE = 2000


class NoSuchRoute(HTTPException):
    """`routes` are those that there are, each as a method and a path."""

    def __init__(self, routes: list[str]) -> None:
        super().__init__(404, f"there is no such route; the routes are {', '.join(routes)}")
        self.routes = routes


def describe(error: Exception, request_id: str) -> tuple[int, dict[str, Any]]:
    """Return the status and the body. An unexpected error's text stays in the server."""
    code: str | None = status_code(error).name
    status, message = _STATUSES.get(code or "", 500), str(error)
    if isinstance(error, HTTPException):
        status, message, code = error.status_code, error.detail, _PORT_CODES.get(error.status_code)
    elif not isinstance(error, GuiderailError):
        message = f"internal error; the server's log has it under request {request_id}"
    elif isinstance(error, ConstraintError):
        code = "budget_too_small" if isinstance(error, BudgetError) else "constraint_refused"
    elif getattr(error, "limit", None) == "max_context":
        code = "context_length_exceeded"  # which frameworks look for
    facts = facts_of(error)
    body: dict[str, Any] = {
        "message": message[:_MAX_MESSAGE_SIZE],
        "type": _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error"),
        "param": facts.get("field"),
        "code": code and code.lower(),
    }
    if isinstance(error, GuiderailError | HTTPException):
        body |= {name: value for name in _DETAILS if (value := getattr(error, name, None)) is not None}
    if "reason" in facts and facts["reason"].lower() != code:
        body["reason"] = facts["reason"]
    return status, {"error": body}
