"""The loaded model and its engine, which the gRPC and HTTP ports share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from guiderail.errors import ServiceError
from sampler_service.core.errors import DrainingError, QueueFullError
from sampler_service.core.settings import EngineSettings

if TYPE_CHECKING:  # the ports open before torch is imported
    from sampler_service.backends.builtin.model import Model
    from sampler_service.core.sampler import Engine


@dataclass(frozen=True)
class Backend:
    model: Model
    engine: Engine
    limits: EngineSettings


@contextmanager
def as_service_errors() -> Iterator[None]:
    """Give their status codes to the engine's refusals that a caller should try again."""
    try:
        yield
    except QueueFullError as error:
        raise ServiceError(str(error), code="RESOURCE_EXHAUSTED") from None
    except DrainingError as error:
        raise ServiceError(str(error), code="UNAVAILABLE") from None
