"""How the sampler refuses or fails a request. Constraints fail with the library's own errors."""

from __future__ import annotations

from guiderail.errors import GuiderailError, Reason, ServiceError


class RequestError(GuiderailError, ValueError):
    """A request is malformed or past a limit.

    Attributes:
        field: The request's field at fault.
        limit: Name of the `SamplerLimits` field that was exceeded.
        pointer: JSON pointer of the place in the request.
        reason: One of `Reason`, if a caller must be able to tell this refusal from others of the field.
    """

    def __init__(
        self,
        message: str,
        *,
        field: str,
        limit: str | None = None,
        pointer: str | None = None,
        reason: Reason | None = None,
    ) -> None:
        super().__init__(message)
        self.field = field
        self.pointer = pointer
        self.limit = limit
        self.reason = reason


class QueueFullError(ServiceError):
    """`max_queue` samples are waiting already. The same request may succeed later."""

    def __init__(self, max_queue: int) -> None:
        message = f"the queue is at its limit max_queue = {max_queue}: try again later"
        super().__init__(message, code="RESOURCE_EXHAUSTED", reason=Reason.QUEUE_FULL, limit="max_queue")


class DrainingError(ServiceError):
    """The sampler is shutting down. Another replica can take the request."""

    def __init__(self) -> None:
        super().__init__("the sampler is shutting down", code="UNAVAILABLE", reason=Reason.NOT_SERVING)


class NoIndexerError(ServiceError):
    """The sampler has retried until its deadline, so its caller should not."""

    def __init__(self, seconds: float, cause: str) -> None:
        message = f"no indexer answered within {seconds:g} s: {cause}"
        super().__init__(message, code="UNAVAILABLE", reason=Reason.NO_INDEXER)


class GenerationError(ServiceError):
    """The model failed while it ran this request."""


class ModelError(GuiderailError):
    """A model cannot be found, loaded or served."""
