"""The routes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from guiderail.service.server import Server
from sampler_service.api.http.body import read_body
from sampler_service.api.http.guard import HEALTH_PATH, Guard
from sampler_service.api.http.sending import Json, json_response
from sampler_service.api.openai.bodies import CallerBody, ChatBody, CompletionBody
from sampler_service.api.openai.chat import chat
from sampler_service.api.openai.completions import complete
from sampler_service.api.openai.decisions import DecisionsBody, decide
from sampler_service.api.openai.responses import respond
from sampler_service.api.openai.responses_body import ResponsesBody
from sampler_service.core.sampler import Sampler

_STARTED = int(time.time())


def _describe(sampler: Sampler) -> Json:
    return {
        "id": sampler.model.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "guiderail",
        "max_model_len": sampler.model.context_length,  # vLLM's name for it
    }


async def _list_models(request: Request) -> Response:
    return json_response({"object": "list", "data": [_describe(request.app.state.sampler)]})


async def _get_model(request: Request) -> Response:
    model = _describe(request.app.state.sampler)
    if request.path_params["name"] != model["id"]:
        raise HTTPException(404, f"the one model served here is {model['id']}")
    return json_response(model)


async def _health(request: Request) -> Response:
    """The guard has answered 503 already, unless the service is serving."""
    return json_response({"status": "ok"})


def _generating_route(
    path: str, kind: type[CallerBody], answer: Callable[[Sampler, Any], Response], most: int
) -> Route:
    async def endpoint(request: Request) -> Response:
        data = bytearray()
        async for piece in request.stream():
            data += piece
            if len(data) > most:
                raise HTTPException(413, f"the body is past the limit max_message_bytes = {most}")
        # Checking a large body must not hold up the streams on this loop.
        return await asyncio.to_thread(
            lambda: answer(request.app.state.sampler, read_body(bytes(data), kind))
        )

    return Route(path, endpoint, methods=["POST"])


async def _leave_to_guard(request: Request, error: Exception) -> Response:
    raise error


def build_app(server: Server, max_body_bytes: int, cors_origins: str | None) -> Starlette:
    """Set the app's `state.sampler` before the server is serving."""
    middleware = [Middleware(Guard, server)]
    if cors_origins:  # outermost, as a browser's preflight has no token, and it must be able to read errors
        origins = [origin.strip().rstrip("/") for origin in cors_origins.split(",")]
        allowed: dict[str, Any] = {
            "allow_methods": ["GET", "POST"],
            "allow_headers": ["*"],
            "expose_headers": ["x-request-id"],
        }
        middleware.insert(0, Middleware(CORSMiddleware, allow_origins=origins, **allowed))
    return Starlette(
        routes=[
            _generating_route("/v1/chat/completions", ChatBody, chat, max_body_bytes),
            _generating_route("/v1/completions", CompletionBody, complete, max_body_bytes),
            _generating_route("/v1/responses", ResponsesBody, respond, max_body_bytes),
            _generating_route("/v1/decisions", DecisionsBody, decide, max_body_bytes),
            Route(HEALTH_PATH, _health),
            Route("/v1/models", _list_models),
            Route("/v1/models/{name:path}", _get_model),
        ],
        middleware=middleware,
        exception_handlers={HTTPException: _leave_to_guard},
    )
