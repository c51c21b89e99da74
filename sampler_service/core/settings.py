"""The operator's settings as the sampler uses them. Their fields are shared with `guiderail serve`."""

from __future__ import annotations

from guiderail.service.sampler_settings import ModelSettings, SamplerBounds
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Request

__all__ = ["MAX_LISTED_OBJECTS", "ModelSettings", "SamplerLimits"]

MAX_LISTED_OBJECTS = 40_000  # a request's messages, their parts and calls, and tools, all together


class SamplerLimits(SamplerBounds):
    """The bounds, with the checks that hold a request to them."""

    def check(self, request: Request) -> None:
        """Refuse what is too large, before any work is spent on it."""
        self.require("max_prompt_size", request.prompt_size, "the prompt's size", "prompt")
        self.require("max_samples", request.n, "n", "n")
        if request.reasoning is not None:
            name = "reasoning.max_tokens"
            self.require("max_output_tokens", request.reasoning.max_tokens or 0, name, name)
        count = len(request.scored_options)
        self.require("max_scored_options", count, "the number of options", "choice_probabilities")

    def require(self, limit: str, value: int, what: str, field: str) -> None:
        """Refuse the request if `value`, which `what` describes, is past the setting named `limit`."""
        bound = getattr(self, limit)
        if value > bound:
            message = f"{what} is {value}, past the limit {limit} = {bound}"
            raise RequestError(message, field=field, limit=limit)
