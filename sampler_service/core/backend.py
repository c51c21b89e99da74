"""The seam. All before `Backend.start` is the same for every engine that can run a model."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.core.metrics import Metrics
from sampler_service.core.prepared import Prepared
from sampler_service.core.settings import ModelSettings, SamplerLimits
from sampler_service.core.stream import Stream


@dataclass(frozen=True, kw_only=True)
class Model:
    """What a back end has loaded, as far as the rest of the sampler needs to know."""

    name: str
    tokenizer: Any  # transformers' own, with a `backend_tokenizer`
    vocabulary: Vocabulary  # as wide as the logits
    input_size: int  # rows of the input embedding
    context_length: int
    device: str
    dtype: str

    @property
    def has_chat_template(self) -> bool:
        return bool(self.tokenizer.chat_template)


class Backend(Protocol):
    @property
    def model(self) -> Model: ...

    @property
    def waiting(self) -> int:
        """How many samples it has been given and has not begun. They count toward `max_queue`."""

    @property
    def failure(self) -> Future[BaseException]:
        """Gets the cause if it can serve no more. The sampler then fails all requests, and exits."""

    def start(self, prepared: Prepared, stream: Stream) -> None:
        """Begin a request, or refuse it by raising. It is called off the event loop, and may block.

        Each of the request's `n` samples has a `Guide`, which says what may come next, and a `Transcript`,
        whose chunks go to `stream`. Once the stream is closed, all that the request holds is to be freed.
        """

    def close(self) -> None:
        """Stop, and wait for that. No stream is open by then."""


LoadBackend: TypeAlias = Callable[[ModelSettings, SamplerLimits, Metrics], Backend]
