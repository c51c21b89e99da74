"""Errors to and from gRPC's rich status.

Every failure carries a `google.rpc.ErrorInfo` with its reason, the request id, and any field or limit. A
refused constraint also carries a `ConstraintErrorDetail`. Callers act on those, and never on the message.
Texts are cut short, as gRPC turns trailers past 8 KiB into another error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import grpc
from google.protobuf.any_pb2 import Any as Packed
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]
from grpc_status import rpc_status

from guiderail.errors import BudgetError, ConstraintError, GuiderailError, Reason, ServiceError, StoreError
from guiderail.v1.constraint_pb2 import ConstraintErrorDetail

_DETAILS_KEY = "grpc-status-details-bin"
_DOMAIN = "guiderail"
_PLACES = ("position", "line", "column", "pointer", "limit")
# The message travels twice, once percent-encoded (three times the size) and once in the details.
_MAX_TEXT_BYTES = 1200


def _shorten(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    if len(data) > _MAX_TEXT_BYTES:
        half = _MAX_TEXT_BYTES // 2
        data = data[:half] + b" ... " + data[-half:]
    return data.decode(errors="ignore")


def _pack(message: Message) -> Packed:
    packed = Packed()
    packed.Pack(message)
    return packed


def status_code(error: BaseException) -> grpc.StatusCode:
    """The code that a handler's error is reported with."""
    if isinstance(error, ServiceError):
        return grpc.StatusCode[error.code]
    if isinstance(error, StoreError):
        return grpc.StatusCode.FAILED_PRECONDITION
    if isinstance(error, GuiderailError) and isinstance(error, ValueError):
        return grpc.StatusCode.INVALID_ARGUMENT
    return grpc.StatusCode.INTERNAL


def facts_of(error: BaseException) -> dict[str, str]:
    """Return the `reason`, `field` and `limit` of an error, as far as it has them."""
    if not isinstance(error, GuiderailError):
        return {}  # another library's error may have attributes of these names, with any text in them
    facts = {name: getattr(error, name, None) for name in ("reason", "field", "limit")}
    if isinstance(error, ConstraintError):
        facts["reason"] = (
            Reason.BUDGET_TOO_SMALL if isinstance(error, BudgetError) else Reason.CONSTRAINT_REFUSED
        )
    return {name: str(value) for name, value in facts.items() if value}


def not_serving() -> ServiceError:
    """Return the error for a call that comes before a service has loaded, or after it began to drain."""
    message = "the service is loading or shutting down"
    return ServiceError(message, code="UNAVAILABLE", reason=Reason.NOT_SERVING)


def to_status(error: BaseException, request_id: str = "") -> grpc.Status:
    """The status for `abort_with_status`. An unexpected error's text stays in the server."""
    code = status_code(error)
    expected = isinstance(error, GuiderailError)
    text = str(error) if expected else f"internal error; the server's log has it under request {request_id}"
    details = []
    if isinstance(error, ConstraintError):
        places: dict[str, Any] = {name: getattr(error, name) for name in _PLACES}
        if error.pointer is not None:
            places["pointer"] = _shorten(error.pointer)
        if isinstance(error, BudgetError):
            places["needed_tokens"] = error.needed
        details.append(_pack(ConstraintErrorDetail(**places)))
    metadata = {"request_id": request_id} | facts_of(error)
    reason = metadata.pop("reason", code.name)
    info = error_details_pb2.ErrorInfo(reason=reason, domain=_DOMAIN, metadata=metadata)
    details.append(_pack(info))
    return rpc_status.to_status(
        status_pb2.Status(code=code.value[0], message=_shorten(text), details=details)
    )


def _details_of(call: Any) -> Sequence[Packed]:
    for key, value in call.trailing_metadata() or ():
        if key == _DETAILS_KEY:
            details: Sequence[Packed] = status_pb2.Status.FromString(value).details
            return details
    return ()


def from_rpc_error(error: grpc.RpcError) -> GuiderailError:
    """The error to raise for a failed call, sync or aio: `ConstraintError` or `ServiceError`."""
    call: Any = error
    text, code = call.details() or call.code().name, call.code().name
    detail, info = ConstraintErrorDetail(), error_details_pb2.ErrorInfo()
    try:
        details = _details_of(call)
        is_constraint = any(packed.Unpack(detail) for packed in details)
        is_ours = any(packed.Unpack(info) and info.domain == _DOMAIN for packed in details)
    except DecodeError:
        return ServiceError(text, code=code)
    if is_constraint and detail.HasField("needed_tokens"):
        return BudgetError(text, needed=detail.needed_tokens)
    if is_constraint:
        present = {field.name: value for field, value in detail.ListFields() if field.name in _PLACES}
        return ConstraintError(text, **present)
    if not is_ours:
        return ServiceError(text, code=code)
    named = {name: info.metadata.get(name) or None for name in ("field", "limit", "request_id")}
    return ServiceError(text, code=code, reason=info.reason, **named)
