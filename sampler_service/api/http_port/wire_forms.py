"""The APIs that the HTTP port speaks: each one's routes, its shape of an error, and its headers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from sampler_service.api.anthropic import errors as anthropic_errors
from sampler_service.api.anthropic import messages
from sampler_service.api.http import errors
from sampler_service.api.http.body import Fields
from sampler_service.api.http.sending import Json
from sampler_service.api.http_port import rendering
from sampler_service.api.openai.bodies import ChatBody, CompletionBody
from sampler_service.api.openai.chat import chat
from sampler_service.api.openai.completions import complete
from sampler_service.api.openai.decisions import DecisionsBody, decide
from sampler_service.api.openai.responses import respond
from sampler_service.api.openai.responses_body import ResponsesBody
from sampler_service.core.sampler import Sampler

Answer = Callable[[Sampler, Any], Response]
"""Makes the response to a body. It runs on a thread, so it may block."""


@dataclass(frozen=True)
class WireForm:
    routes: Sequence[tuple[str, type[Fields], Answer]]  # each takes a POST of such a body
    describe: Callable[
        [Exception, str], tuple[int, Json]
    ]  # an error and the request's id, as status and body
    id_headers: tuple[str, ...]  # the response headers that have the request's id


_OPENAI = WireForm(
    [
        ("/v1/chat/completions", ChatBody, chat),
        ("/v1/chat/completions/render", ChatBody, rendering.render_chat),
        ("/v1/responses", ResponsesBody, respond),
        ("/v1/responses/render", ResponsesBody, rendering.render_response),
        ("/v1/responses/input_tokens", ResponsesBody, rendering.count_input_tokens),
        ("/v1/completions", CompletionBody, complete),
        ("/v1/completions/render", CompletionBody, rendering.render_completions),
        ("/v1/decisions", DecisionsBody, decide),
    ],
    errors.describe,
    ("x-request-id",),
)
_ANTHROPIC = WireForm(messages.ROUTES, anthropic_errors.describe, ("x-request-id", "request-id"))

WIRE_FORMS = (_OPENAI, _ANTHROPIC)


def wire_form_at(path: str) -> WireForm:
    """Return the form in which a request is answered, even if its path is no route's."""
    # Anthropic's clients add /v1 to their base URL, so with OpenAI's base URL they ask for /v1/v1/messages.
    return _ANTHROPIC if "/v1/messages/" in f"{path}/" else _OPENAI
