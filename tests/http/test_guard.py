"""Which pages and keys get past the HTTP port, and the shape of its own refusals under /v1/messages."""

import http.client
import json
from contextlib import closing

import pytest
from starlette.datastructures import Headers

from guiderail import ServiceError
from harness.services import start_sampler
from sampler_service.api.http_port.origins import Origins
from tests.http.raw import line_of, logged, send

TOKEN = "a-token-for-tests"
KEY = {"x-api-key": TOKEN}
PRIVATE = "Access-Control-Request-Private-Network"
LISTED = "https://app.example"
MESSAGE = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
BROWSER = {"User-Agent": "Mozilla/5.0"}


@pytest.fixture(scope="module")
def guarded(shared_indexer, tiny_model):
    flags = [f"--cors-origins={LISTED.upper()}:443/", "--max-message-bytes=5000", "--drain-seconds=0"]
    flags.append(f"--indexer={shared_indexer.address}")
    environment = {"GUIDERAIL_TOKEN": TOKEN}
    with start_sampler(*flags, model=tiny_model, environment=environment, wait=False) as sampler:
        sampler.while_loading = send(sampler, "/v1/messages", MESSAGE, KEY)
        sampler.page_while_loading = send(sampler, "/")
        yield sampler.wait_until_serving()


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example", "Content-Type": "text/plain"},
        {"Origin": "http://other.example", "Content-Type": "application/x-www-form-urlencoded"},
        {"Origin": "null"},
        {"Origin": ""},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://localhost:PORT"},
        {"Origin": "https://127.0.0.1:PORT"},
        {"Sec-Fetch-Site": "cross-site"},
        BROWSER | {"Referer": "http://other.example/form"},
        # With DNS rebinding, the page's own name leads here.
        {
            "Origin": "http://other.example:PORT",
            "Host": "other.example:PORT",
            "Sec-Fetch-Site": "same-origin",
        },
        {"Origin": "http://localhost.example:PORT", "Host": "localhost.example:PORT"},
        {"Origin": "http://127.0.0.1.example", "Host": "127.0.0.1.example", "X-Forwarded-Proto": "https"},
        BROWSER | {"Referer": "http://other.example:PORT/", "Host": "other.example:PORT"},
    ],
    ids=str,
)
def test_a_page_from_another_origin_cannot_make_it_generate(tiny_sampler, headers):
    headers = {
        name: each.replace("PORT", str(tiny_sampler.ports["http_port"])) for name, each in headers.items()
    }
    for path in ("/v1/chat/completions", "/v1/messages"):
        reply, line = logged(tiny_sampler, path, MESSAGE, headers)
        assert (reply.status, reply.body["error"]["type"]) == (403, "permission_error")
        assert "--cors-origins" in reply.body["error"]["message"]
        assert (line["field"], "completion_tokens" in line) == ("origin", False)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "guiderail.internal:8000"},
        {"Referer": "https://an-app.example", "Sec-Fetch-Mode": "cors"},
        {"Origin": "http://127.0.0.1:PORT"},
        {"Origin": "http://localhost:PORT", "Host": "LocalHost:PORT"},
        {"Origin": "http://[::1]:PORT", "Host": "[::1]:PORT"},
        {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "https://proxy.example", "Host": "proxy.example", "X-Forwarded-Proto": "https"},
    ],
    ids=str,
)
def test_a_page_of_the_same_origin_and_other_clients_are_served(tiny_sampler, headers):
    headers = {
        name: each.replace("PORT", str(tiny_sampler.ports["http_port"])) for name, each in headers.items()
    }
    assert send(tiny_sampler, "/v1/chat/completions", MESSAGE, headers).status == 200


@pytest.mark.parametrize(
    ("listed", "has_token", "page", "is_served"),
    [
        ("*", False, "null", True),
        ("null", False, "null", True),
        (LISTED, False, "null", False),
        (f"{LISTED},", False, "", False),
        (LISTED, False, f"{LISTED}.other.example", False),
        (None, False, "http://box:8000", False),
        (None, True, "http://box:8000", True),  # a rebound page would not have the token
        (None, True, "http://other:8000", False),
    ],
)
def test_what_the_list_and_a_token_allow(listed, has_token, page, is_served):
    try:
        Origins(listed, "127.0.0.1", has_token).check(
            "POST", "http", Headers({"origin": page, "host": "box:8000"})
        )
    except ServiceError:
        assert not is_served
    else:
        assert is_served


def test_a_listed_origin_is_served_and_may_read_our_headers(guarded):
    asking = {"Origin": LISTED, "Access-Control-Request-Method": "POST"}
    local = send(guarded, "/v1/messages", None, asking | {PRIVATE: "true"}, "OPTIONS")
    assert (local.status, local.headers["access-control-allow-private-network"]) == (200, "true")
    stranger = asking | {PRIVATE: "true", "Origin": "https://other.example"}
    assert send(guarded, "/v1/messages", None, stranger, "OPTIONS").status == 400
    preflight, line = logged(guarded, "/v1/messages", None, asking, "OPTIONS")
    assert (preflight.headers["access-control-allow-origin"], line["status"]) == (LISTED, 200)
    reply = send(guarded, "/v1/messages", MESSAGE, KEY | {"Origin": LISTED})
    exposed = reply.headers["access-control-expose-headers"].split(", ")
    assert reply.status == 200 and {"x-guiderail-ignored", "request-id", "x-request-id"} <= {*exposed}
    assert send(guarded, "/v1/messages", MESSAGE, KEY | {"Origin": "https://other.example"}).status == 403


def test_the_token_is_taken_from_either_header(guarded):
    bearer = {"authorization": f"Bearer {TOKEN}"}
    for headers in (KEY, bearer, bearer | {"x-api-key": "other"}, KEY | {"authorization": "Bearer other"}):
        assert send(guarded, "/v1/models", headers=headers).status == 200
    for headers in ({}, {"x-api-key": ""}, {"x-api-key": TOKEN[:-1]}):
        assert send(guarded, "/v1/models", headers=headers).status == 401


def test_the_ports_own_refusals_have_anthropics_shape(guarded):
    for reply, status, kind in [
        (send(guarded, "/v1/messages", MESSAGE), 401, "authentication_error"),
        (send(guarded, "/v1/messages/batches", MESSAGE, KEY), 404, "not_found_error"),
        (send(guarded, "/v1/messages/count_tokens", {"system": "a" * 5000}, KEY), 413, "request_too_large"),
        (guarded.while_loading, 503, "overloaded_error"),
    ]:
        assert (reply.status, reply.body["type"], reply.body["error"]["type"]) == (status, "error", kind)
        assert reply.headers["request-id"] == reply.body["request_id"]
        assert line_of(guarded, reply.body["request_id"])["code"] == reply.body["error"]["code"]


def test_only_the_pages_own_files_need_no_token_and_no_model(guarded):
    assert guarded.page_while_loading.status == 200
    for path in ("/", "/page/main.js"):
        reply = send(guarded, path)
        assert reply.status == 200 and TOKEN not in reply.text
    for path in ("/v1/models", "/page/other.js", "/page/../v1/models"):
        assert send(guarded, path).status == 401


def test_an_error_in_mid_stream_is_anthropics_last_event(guarded):
    """This stops the module's sampler, so it comes last."""
    body = MESSAGE | {"stream": True, "max_tokens": 8000, "guided_regex": "[0-9]{7000}", "stop_loops": False}
    with closing(http.client.HTTPConnection("127.0.0.1", guarded.ports["http_port"], timeout=60)) as link:
        link.request("POST", "/v1/messages", json.dumps(body), KEY)
        response = link.getresponse()
        guarded.process.terminate()
        name, data = response.read().decode().strip().split("\n")[-2:]
    assert (response.status, name) == (200, "event: error")
    assert json.loads(data.removeprefix("data: "))["error"]["type"] == "overloaded_error"
    line = line_of(guarded, response.headers["request-id"])
    assert (line["status"], line["reason"]) == (503, "NOT_SERVING")
