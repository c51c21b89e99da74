"""Sending a generation over HTTP, whole or as server-sent events, for as long as the caller listens."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sampler_service.core.tasks import run_together

Json = dict[str, Any]
SendEvent = Callable[[Json], Awaitable[None]]


def json_response(
    body: Json | list[Json], status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # ASCII, so that a lone surrogate echoed in an error can be sent.
    return Response(json.dumps(body), status, headers, "application/json")


def event(body: Json) -> bytes:
    name = f"event: {body['type']}\n" if "type" in body else ""
    return f"{name}data: {json.dumps(body)}\n\n".encode()


class GeneratedResponse(Response):
    """Runs `produce`, which either sends events and returns None, or returns the whole body.

    Starlette's streaming response sends its status before the first event, and its plain one does not
    notice a caller that has left. Here a refusal keeps its status, and leaving cancels either kind.
    """

    def __init__(
        self, produce: Callable[[SendEvent], Awaitable[Json | None]], ending: bytes = b"data: [DONE]\n\n"
    ) -> None:
        self._produce, self._ending = produce, ending

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = is_done = False

        async def send_event(body: Json) -> None:
            nonlocal has_begun
            async with in_turn:
                if not has_begun:
                    has_begun = True
                    headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
                    await send({"type": "http.response.start", "status": 200, "headers": headers})
                await send({"type": "http.response.body", "body": event(body), "more_body": True})

        async def answer() -> None:
            nonlocal is_done
            body = await self._produce(send_event)
            is_done = True
            if body is None:
                await send({"type": "http.response.body", "body": self._ending})
            else:
                await json_response(body)(scope, receive, send)

        async def listen() -> None:
            await receive()  # the body has been read, so this is a disconnect or the response's end
            if not is_done:
                raise ClientDisconnect

        in_turn = asyncio.Lock()
        await run_together([answer(), listen()])
