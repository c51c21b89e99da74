"""HTTP requests with exactly the headers that a test gives, and the log lines that they leave."""

import http.client
import json
from contextlib import closing
from secrets import token_hex
from typing import Any, NamedTuple

from harness.services import wait_until


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def body(self) -> Any:
        return json.loads(self.text)


def send(sampler, path, body=None, headers=(), method=None):
    """POST the body to the sampler's own port, whatever `Host` says. With no body, GET."""
    with closing(http.client.HTTPConnection("127.0.0.1", sampler.ports["http_port"], timeout=60)) as link:
        data = None if body is None else json.dumps(body)
        link.request(method or ("POST" if data else "GET"), path, data, dict(headers))
        response = link.getresponse()
        return Reply(response.status, response.headers, response.read().decode())


def line_of(sampler, request_id, message="request"):
    """Return a request's log line, of which there must be exactly one."""
    [line] = wait_until(lambda: [e for e in sampler.events(message) if e.get("request_id") == request_id])
    return line


def logged(sampler, path, body=None, headers=(), method=None):
    """Return the reply to a request, and its log line."""
    name = token_hex(8)
    return send(sampler, path, body, {**dict(headers), "x-request-id": name}, method), line_of(sampler, name)
