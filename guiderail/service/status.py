"""Errors to and from gRPC's rich status.

Every failure carries a `google.rpc.ErrorInfo` with the request id; a refused constraint also carries a
`ConstraintErrorDetail`. Texts are cut short, as gRPC turns trailers past 8 KiB into another error.
"""

from __future__ import annotations

from typing import Any

import grpc
from google.protobuf.any_pb2 import Any as Packed
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]
from grpc_status import rpc_status

from guiderail.errors import BudgetError, ConstraintError, GuiderailError, ServiceError, StoreError
from guiderail.v1.constraint_pb2 import ConstraintErrorDetail

_DETAILS_KEY = "grpc-status-details-bin"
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


def to_status(error: BaseException, request_id: str = "") -> grpc.Status:
    """The status for `abort_with_status`. An unexpected error's text stays in the server."""
    code = status_code(error)
    expected = isinstance(error, GuiderailError)
    text = str(error) if expected else f"internal error; the server's log has it under request {request_id}"
    reason, details = code.name, []
    if isinstance(error, ConstraintError):
        places: dict[str, Any] = {name: getattr(error, name) for name in _PLACES}
        if error.pointer is not None:
            places["pointer"] = _shorten(error.pointer)
        reason = "CONSTRAINT_REFUSED"
        if isinstance(error, BudgetError):
            reason, places["needed_tokens"] = "BUDGET_TOO_SMALL", error.needed
        details.append(_pack(ConstraintErrorDetail(**places)))
    named = {name: getattr(error, name, None) for name in ("field", "limit") if expected}
    metadata = {"request_id": request_id} | {name: value for name, value in named.items() if value}
    info = error_details_pb2.ErrorInfo(reason=reason, domain="guiderail", metadata=metadata)
    details.append(_pack(info))
    return rpc_status.to_status(
        status_pb2.Status(code=code.value[0], message=_shorten(text), details=details)
    )


def from_rpc_error(error: grpc.RpcError) -> GuiderailError:
    """The error to raise for a failed call, sync or aio: `ConstraintError` or `ServiceError`."""
    call: Any = error
    text = call.details() or call.code().name
    detail = ConstraintErrorDetail()
    for key, value in call.trailing_metadata() or ():
        if key != _DETAILS_KEY:
            continue
        try:
            found = any(packed.Unpack(detail) for packed in status_pb2.Status.FromString(value).details)
        except DecodeError:
            break
        if found and detail.HasField("needed_tokens"):
            return BudgetError(text, needed=detail.needed_tokens)
        if found:
            present = {field.name: value for field, value in detail.ListFields() if field.name in _PLACES}
            return ConstraintError(text, **present)
    return ServiceError(text, code=call.code().name)
