"""What is recorded of every HTTP request: its id, its one log line, its metrics, and the headers on these."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import get_args, get_origin

from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from guiderail.service.logs import begin_request
from guiderail.service.summary import begin_summary
from sampler_service.api.http.body import Fields

log = logging.getLogger(__name__)

REQUESTS = Counter("guiderail_http_requests", "Finished HTTP requests", ["route", "status"])
REQUEST_SECONDS = Histogram(
    "guiderail_http_seconds",
    "Time from an HTTP request's start to its end",
    ["route"],
    buckets=(0.002, 0.01, 0.05, 0.25, 1, 5, 20, 120),
)
IGNORED_HEADER = "x-guiderail-ignored"

_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_-]{0,39}")
_INDEX = re.compile(r"[0-9]{1,5}")


class Observer:
    """ASGI middleware, outside all others. The inner layers add to the request's summary."""

    def __init__(self, app: ASGIApp, id_headers_at: Callable[[str], Iterable[str]]) -> None:
        """`id_headers_at` gives, for a path, the response headers that are to have the request's id."""
        self._app, self._id_headers_at = app, id_headers_at

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id, summary = begin_request(Headers(scope=scope).get("x-request-id")), begin_summary()
        fields = summary.fields

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                fields["status"] = message["status"]
                headers = MutableHeaders(scope=message)
                for name in self._id_headers_at(scope["path"]):
                    headers[name] = request_id
                if "ignored" in fields:
                    headers[IGNORED_HEADER] = ", ".join(fields["ignored"])
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            # The route's own pattern, as the path is the caller's text.
            route, status = getattr(scope.get("route"), "path", "other"), fields.pop("status", 0)
            REQUESTS.labels(route, status).inc()
            REQUEST_SECONDS.labels(route).observe(summary.seconds)
            if "field" in fields:
                fields["field"] = _without_text(fields["field"], free_step=0)
            if "ignored" in fields:
                fields["ignored"] = [_without_text(path, free_step=-1) for path in fields["ignored"]]
            summary.write(log, "request", route=route, status=status)


def _without_text(path: str, free_step: int) -> str:
    """Return a field's dotted path with `*` for each step that could be a user's text.

    The keys of a map are the user's to choose, and a faulty value's path goes through them. So only the
    names of our own fields and the indexes of lists are kept. The step at `free_step` is the name of a
    field that we may not know, and it is kept if it looks like one.
    """
    steps = path.split(".")
    kept: list[str] = []
    in_list = in_map = False
    for step in steps:
        is_ours = step in _declared_names() or (in_list and _INDEX.fullmatch(step))
        kept.append(step if is_ours and not in_map else "*")
        # A number is an index only after one of our lists. Anywhere else it may be a key.
        in_list = step in _names_of(list) and "*" not in kept
        in_map = in_map or (step in _names_of(dict) and step not in _names_of(list))
    if _NAME.fullmatch(steps[free_step]):
        kept[free_step] = steps[free_step]
    return ".".join(kept)


def _models() -> list[type[Fields]]:
    kinds = [Fields]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return kinds


@cache
def _declared_names() -> frozenset[str]:
    """Return the name of every field of every body, at any depth."""
    names = {field.alias or name for kind in _models() for name, field in kind.model_fields.items()}
    return frozenset(names.union(*(kind.unsupported for kind in _models())))


@cache
def _names_of(container: type) -> frozenset[str]:
    """Return the names of the fields that are lists, or that are maps, in any body."""
    return frozenset(
        field.alias or name
        for kind in _models()
        for name, field in kind.model_fields.items()
        if container in map(get_origin, [field.annotation, *get_args(field.annotation)])
    )
