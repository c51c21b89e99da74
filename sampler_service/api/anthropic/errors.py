"""Errors in Anthropic's shape. The status, the code and the details are those of the other routes."""

from __future__ import annotations

import re
from typing import Any

from sampler_service.api.http import errors

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
# The sampler's own names for the fields that this API spells differently.
_FIELDS = {"prompt": "messages", "stop": "stop_sequences", "thinking_token_budget": "thinking"}
_TOOL_SCHEMA = re.compile(r"(/tools/\d+|/messages/\d+/content/\d+/tool/definition)/parameters(?=/|$)")


def describe(error: Exception, request_id: str) -> tuple[int, dict[str, Any]]:
    """Return the status and the body. The body also serves as the `error` event that ends a stream."""
    status, body = errors.describe(error, request_id)
    fields = body["error"]
    fields["type"] = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    fields["param"] = _FIELDS.get(fields["param"], fields["param"])
    if found := _TOOL_SCHEMA.match(fields.get("pointer", "")):
        for name in ("pointer", "message"):
            fields[name] = fields[name].replace(found[0], f"{found[1]}/input_schema", 1)
    if fields["code"] == "context_length_exceeded":
        # Anthropic's errors have no code, so its clients look for these words before they shorten a chat.
        fields["message"] = f"prompt is too long: {fields['message']}"
    if fields["param"] == "thread":
        # The client's tool runner asks for a thread by default. On this code, it goes on without one.
        fields["details"] = {"error_code": "thread_unsupported_request", "unsupported": []}
    return status, {"type": "error", "error": fields, "request_id": request_id}
