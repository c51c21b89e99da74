"""Flags, logs, statuses and the server's life, on servers in this process."""

import asyncio
import json
import logging
import socket

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from guiderail import BudgetError, ConstraintError, Limits
from guiderail.errors import ServiceError
from guiderail.service import flags
from guiderail.service.access import ClientAccess, ServerAccess, read_token
from guiderail.service.channels import open_aio_channel
from guiderail.service.logs import begin_request, configure_logs, request_id
from guiderail.service.server import Server, _is_loopback
from guiderail.service.status import from_rpc_error


@pytest.fixture(autouse=True)
def own_logging():
    root, packages = logging.getLogger(), ("guiderail", "indexer_service", "sampler_service")
    handlers, level = root.handlers[:], root.level
    yield
    root.handlers[:], root.level = handlers, level
    logging.captureWarnings(False)
    request_id.set("")
    for package in packages:
        logging.getLogger(package).setLevel(logging.NOTSET)


def parse(*argv):
    parser = flags.FlagParser()
    flags.add_server_flags(parser, 0)
    flags.add_limit_flags(parser)
    flags.add_client_flags(parser, "indexer-")
    return flags.parse_flags(parser, argv)


def test_a_variable_stands_for_its_flag_and_the_flag_wins(monkeypatch):
    for name, value in {
        "MAX_NESTING": "7",
        "PORT": "5",
        "INDEXER_TLS": "true",
        "HOST": "",
        "TOKEN": "t",
    }.items():
        monkeypatch.setenv(f"GUIDERAIL_{name}", value)
    parsed = parse("--port", "6", "--max-message-bytes", "1.5Mi")
    assert flags.limits_from(parsed) == Limits(max_nesting=7)
    assert (parsed.port, parsed.host, parsed.max_message_bytes) == (6, "127.0.0.1", 3 * 2**19)
    assert flags.client_access_from(parsed, "indexer-") == ClientAccess(tls=True, token="t")
    monkeypatch.setenv("GUIDERAIL_INDEXER_TOKEN", "own")
    assert flags.client_access_from(parsed, "indexer-").token == "own"


@pytest.mark.parametrize(
    ("name", "value"),
    [("PORT", "tcp://x:1"), ("LOG_LEVEL", "loud"), ("INDEXER_TLS", "maybe"), ("DRAIN_SECONDS", "nan")],
)
def test_a_bad_variable_is_named(monkeypatch, capsys, name, value):
    monkeypatch.setenv(f"GUIDERAIL_{name}", value)
    with pytest.raises(SystemExit):
        parse()
    assert f"GUIDERAIL_{name}: {value!r}" in capsys.readouterr().err


def test_access_that_would_guard_nothing_is_refused(tmp_path, monkeypatch):
    (tmp_path / "empty").write_text("\n")
    monkeypatch.setenv("GUIDERAIL_TOKEN", "")
    for attempt, words in [
        (lambda: read_token(tmp_path / "empty"), "not empty"),
        (read_token, "not empty"),
        (lambda: read_token(tmp_path / "absent"), "cannot read the token file"),
        (lambda: ServerAccess(tls_key="key"), "together"),
        (lambda: ServerAccess(tls_client_ca="ca"), "server's own certificate"),
        (lambda: ServerAccess(tls_cert=tmp_path / "empty", tls_key=tmp_path / "empty"), "cannot load"),
    ]:
        with pytest.raises(ServiceError, match=words):
            attempt()


def test_only_the_bearer_token_itself_is_admitted():
    headers = ["Bearer abc", b"bearer abc", "abc", "Basic abc", "Bearer ab", "Bearer abcé", "Bearer ", None]
    assert [ServerAccess(token="abc").admits(header) for header in headers] == [True, True] + [False] * 6


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_a_users_text_cannot_forge_a_log_line(capsys, log_format):
    configure_logs("test", "info", log_format)
    chosen = begin_request("two\nlines")
    logging.getLogger("guiderail.test").info("a %s", "\x1b[2J\nb", extra={"value": "\r\u202e"})
    line = capsys.readouterr().err.removesuffix("\n")
    assert line.isprintable()
    assert chosen in line
    assert log_format == "text" or json.loads(line)["message"] == "a \x1b[2J\nb"


def with_server(scenario, handler, *argv):
    """Run `scenario(server, channel)` against a server whose one method, Call, is `handler`."""

    async def run():
        server = Server("test", parse(*argv))
        methods = {"Call": grpc.unary_stream_rpc_method_handler(handler)}
        server.grpc.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("guiderail.Test", methods)]
        )
        await server.start("guiderail.Test")
        try:
            async with open_aio_channel(f"127.0.0.1:{server.ports['port']}", ClientAccess()) as channel:
                return await scenario(server, channel)
        finally:
            await server.stop()

    return asyncio.run(run())


def call(channel):
    return channel.unary_stream("/guiderail.Test/Call")(b"")


def error_at_the_client(error):
    async def handler(request, context):
        raise error
        yield

    async def scenario(server, channel):
        server.is_serving = True
        with pytest.raises(grpc.RpcError) as caught:
            await call(channel).read()
        return from_rpc_error(caught.value)

    return with_server(scenario, handler)


@pytest.mark.parametrize(
    "error",
    [
        ConstraintError("at 0", position=0, line=1, column=1),
        ConstraintError("é at the root", pointer="", limit="max_nesting"),
        BudgetError("too few", needed=9),
        ServiceError("full", code="RESOURCE_EXHAUSTED", reason="QUEUE_FULL", field="n", limit="max_queue"),
    ],
    ids=str,
)
def test_an_error_reaches_the_client_as_itself(error):
    found = error_at_the_client(error)
    if isinstance(error, ServiceError):
        assert found.request_id
        found.request_id = None
    assert (type(found), str(found), vars(found)) == (type(error), str(error), vars(error))


def test_a_huge_message_is_shortened_and_keeps_its_code():
    found = error_at_the_client(
        ConstraintError("start" + "漢" * 50_000 + "\ud800end", pointer="/漢" * 50_000)
    )
    assert isinstance(found, ConstraintError)
    assert (str(found)[:5], str(found)[-3:]) == ("start", "end")


def test_an_unexpected_error_is_logged_with_its_place_and_without_its_message(capsys):
    error = KeyError("a user's text")
    error.__cause__, error.field = ValueError("a user's text"), "a user's text"
    found, logged = error_at_the_client(error), capsys.readouterr().err
    assert (found.code, "user" in str(found), "a user's" in logged) == ("INTERNAL", False, False)
    [line] = [row for row in map(json.loads, logged.splitlines()) if "request_id" in row]
    assert (line["message"], line["level"], line["code"]) == ("call", "error", "INTERNAL")
    assert all(word in line["traceback"] for word in ("in handler", "KeyError", "ValueError"))
    assert line["request_id"] in str(found)


def test_it_does_not_serve_while_loading_and_does_not_share_its_port():
    async def handler(request, context):
        yield b""

    async def scenario(server, channel):
        health = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.NOT_SERVING
        assert await call(channel).code() == grpc.StatusCode.UNAVAILABLE
        with pytest.raises(ServiceError, match="in use"):
            await Server("second", parse("--port", str(server.ports["port"]))).start()

    with_server(scenario, handler)


def test_a_call_to_loopback_passes_by_the_http_proxy(monkeypatch):
    async def scenario(server, channel):
        request = health_pb2.HealthCheckRequest()
        return await health_pb2_grpc.HealthStub(channel).Check(request, timeout=30)

    with socket.socket() as refusing:  # bound, and not listening
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "other.test")
        assert with_server(scenario, None).status == health_pb2.HealthCheckResponse.NOT_SERVING


def test_a_cancelled_stream_closes_its_handler():
    closed = asyncio.Event()

    async def handler(request, context):
        try:
            while True:
                yield bytes(100_000)
        finally:
            closed.set()

    async def scenario(server, channel):
        server.is_serving = True
        stream = call(channel)
        assert len(await stream.read()) == 100_000
        stream.cancel()
        await asyncio.wait_for(closed.wait(), 30)

    with_server(scenario, handler)


@pytest.mark.parametrize(("token", "warns"), [(None, True), ("t", False)])
def test_an_open_port_beyond_loopback_is_warned_of(capsys, monkeypatch, token, warns):
    """The port stays on loopback: only the judgement of the address is replaced."""
    monkeypatch.setattr("guiderail.service.server._is_loopback", lambda host: False)
    if token:
        monkeypatch.setenv("GUIDERAIL_TOKEN", token)
    with_server(lambda *_: asyncio.sleep(0), None)
    assert ("beyond loopback" in capsys.readouterr().err) == warns


def test_which_addresses_are_loopback():
    hosts = ["127.0.0.1", "127.1.2.3", "::1", "localhost", "0.0.0.0", "::", "192.0.2.1", "indexer", ""]
    assert [_is_loopback(host) for host in hosts] == [True] * 4 + [False] * 5
