"""Serves the files of `static/` as they are. They hold nothing of the server's, so they need no token."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

# The system's own table is not used, as a browser refuses a module to which that gives the wrong type.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # no script can turn a string into markup
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # after an upgrade, old and new modules must not meet
}

# Each file by the path at which it is served. No path from a request ever reaches the file system.
PAGE_FILES = {
    "/" if file.name == "index.html" else f"/page/{file.name}": file
    for file in sorted(Path(__file__).with_name("static").iterdir())
    if file.suffix in _MEDIA_TYPES
}


def _route(path: str, file: Path) -> Route:
    content = file.read_bytes()

    async def endpoint(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])

    return Route(path, endpoint)


def page_routes() -> Iterator[Route]:
    return (_route(path, file) for path, file in PAGE_FILES.items())
