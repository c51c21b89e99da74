"""How the sampler refuses or fails a request. Constraints fail with the library's own errors."""

from __future__ import annotations

from guiderail.errors import GuiderailError, ServiceError


class RequestError(GuiderailError, ValueError):
    """A request is malformed or past a limit.

    Attributes:
        field: The request's field at fault.
        limit: Name of the `SamplerLimits` field that was exceeded.
        pointer: JSON pointer of the place in the request.
    """

    def __init__(
        self, message: str, *, field: str, limit: str | None = None, pointer: str | None = None
    ) -> None:
        super().__init__(message)
        self.field = field
        self.pointer = pointer
        self.limit = limit


class QueueFullError(ServiceError):
    """`max_queue` samples are waiting already. The same request may succeed later."""

    def __init__(self, max_queue: int) -> None:
        message = f"the queue is at its limit max_queue = {max_queue}: try again later"
        super().__init__(message, code="RESOURCE_EXHAUSTED")


class DrainingError(ServiceError):
    """The sampler is shutting down. Another replica can take the request."""

    def __init__(self) -> None:
        super().__init__("the sampler is shutting down", code="UNAVAILABLE")


class NoIndexerError(ServiceError):
    """The sampler has retried until its deadline, so its caller should not."""

    def __init__(self, seconds: float, reason: str) -> None:
        super().__init__(f"no indexer answered within {seconds:g} s: {reason}", code="UNAVAILABLE")


class GenerationError(ServiceError):
    """The model failed while it ran this request."""


class ModelError(GuiderailError):
    """A model cannot be found, loaded or served."""
