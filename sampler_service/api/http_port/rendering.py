"""The routes that show a body's prompt as the model would read it, and generate nothing."""

from __future__ import annotations

from starlette.responses import Response

from sampler_service.api.http.sending import Json, json_response
from sampler_service.api.openai import chat, completions, responses
from sampler_service.api.openai.bodies import ChatBody, CompletionBody
from sampler_service.api.openai.responses_body import ResponsesBody
from sampler_service.core.request import Request
from sampler_service.core.sampler import Sampler


def _shown(sampler: Sampler, request: Request) -> Json:
    rendered = sampler.render(request)
    return {
        "prompt": rendered.text,
        "token_count": rendered.token_count,
        "token_ids": rendered.token_ids,
        "max_model_len": sampler.model.context_length,
    }


def render_chat(sampler: Sampler, body: ChatBody) -> Response:
    return json_response(_shown(sampler, chat.request_of(body)))


def render_response(sampler: Sampler, body: ResponsesBody) -> Response:
    return json_response(_shown(sampler, responses.request_of(body)))


def render_completions(sampler: Sampler, body: CompletionBody) -> Response:
    """A body may have several prompts, so the answer is a list."""
    sampler.limits.require("max_samples", len(body.prompt), "the number of prompts", "prompt")
    return json_response([_shown(sampler, request) for request in completions.requests_of(body)])


def count_input_tokens(sampler: Sampler, body: ResponsesBody) -> Response:
    """Answer as OpenAI's `responses.input_tokens.count` expects."""
    count = sampler.render(responses.request_of(body)).token_count
    return json_response({"object": "response.input_tokens", "input_tokens": count})
