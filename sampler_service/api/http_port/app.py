"""The routes, and the layers around them: `Observer`, then CORS, then `Guard`."""

from __future__ import annotations

import argparse
import asyncio
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import copy_context

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from guiderail.service.server import Server
from guiderail.service.summary import current_summary
from sampler_service.api.http.body import Fields, read_body
from sampler_service.api.http.errors import NoSuchRoute
from sampler_service.api.http.observer import IGNORED_HEADER, Observer
from sampler_service.api.http.sending import Json, json_response
from sampler_service.api.http_port.guard import BODY_KEY, HEALTH_PATH, Guard
from sampler_service.api.http_port.origins import Origins
from sampler_service.api.http_port.wire_forms import WIRE_FORMS, Answer, wire_form_at
from sampler_service.api.page.routes import page_routes
from sampler_service.core.sampler import Sampler

_STARTED = int(time.time())
_SPARE_THREADS = 4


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


def _posted_route(path: str, kind: type[Fields], answer: Answer, most_bytes: int, threads: Executor) -> Route:
    def read(data: bytes) -> Fields:
        body = read_body(data, kind)
        if ignored := body.ignored_fields:
            current_summary().fields["ignored"] = ignored
        return body

    async def endpoint(request: Request) -> Response:
        data = bytearray()
        async for piece in request.stream():
            data += piece
            if len(data) > most_bytes:
                raise HTTPException(413, f"the body is past the limit max_message_bytes = {most_bytes}")
        # Checking a large body must not hold up the streams on this loop. The loop's own few threads do
        # that, which bounds its memory. An answer may wait for a compile, so it must not hold one of those.
        body = request.scope[BODY_KEY] = await asyncio.to_thread(read, bytes(data))
        return await asyncio.get_running_loop().run_in_executor(
            threads, copy_context().run, answer, request.app.state.sampler, body
        )

    return Route(path, endpoint, methods=["POST"])


async def _leave_to_guard(request: Request, error: Exception) -> Response:
    raise error


def build_app(server: Server, host: str, flags: argparse.Namespace) -> Starlette:
    """Set the app's `state.sampler` before the server is serving. `host` is where the port is bound."""
    origins = Origins(flags.cors_origins, host, has_token=server.access.token is not None)
    observer = Middleware(Observer, lambda path: wire_form_at(path).id_headers)
    middleware = [observer, Middleware(Guard, server, origins)]
    if origins.listed:
        # This goes outside the guard, as a preflight has no token, and a page must be able to read errors.
        exposed = {IGNORED_HEADER, "retry-after", "x-should-retry"}.union(*(f.id_headers for f in WIRE_FORMS))
        cors = Middleware(
            CORSMiddleware,
            allow_origins=origins.listed,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,  # a browser asks this before a public page may call a local server
            expose_headers=sorted(exposed),
        )
        middleware.insert(1, cors)
    # They are made as needed. At most `max_queue` of them wait for a prompt, so some are always free.
    threads = ThreadPoolExecutor(flags.max_queue + _SPARE_THREADS, "answer")
    routes = [
        *(
            _posted_route(*each, flags.max_message_bytes, threads)
            for form in WIRE_FORMS
            for each in form.routes
        ),
        Route("/v1/models", _list_models),
        Route("/v1/models/{name:path}", _get_model),
        Route(HEALTH_PATH, _health),
    ]
    listed = [f"{min(route.methods or ())} {route.path_format}" for route in routes]  # GET, and not HEAD
    routes += page_routes()

    async def no_such_route(*_: object) -> None:
        raise NoSuchRoute(listed)

    app = Starlette(routes=routes, middleware=middleware, exception_handlers={HTTPException: _leave_to_guard})
    app.router.default = no_such_route
    return app
