"""Each gRPC call leaves one log line, and one with too many parts is refused before they are read."""

from secrets import token_hex

import grpc
import pytest

from guiderail.v1 import sampler_pb2 as wire
from tests.http.raw import line_of

TURN = {"role": "user", "content": "hush"}


def line_for(sampler, method, request):
    """Send a message, or any bytes, and return the call's log line."""
    name, data = token_hex(8), request if isinstance(request, bytes) else request.SerializeToString()
    with grpc.insecure_channel(sampler.address) as channel:
        call = channel.unary_stream(f"/guiderail.v1.SamplerService/{method}")
        try:
            list(call(data, metadata=[("x-request-id", name)]))
        except grpc.RpcError as error:
            assert error.code() != grpc.StatusCode.UNKNOWN
    line = line_of(sampler, name, "call")
    assert "hush" not in str(line)
    return line


@pytest.mark.parametrize("method", ["Generate", "GenerateStream"])
def test_a_replys_line_has_its_counts(tiny_sampler, method):
    request = wire.GenerateRequest(prompt="Ice", n=2, max_tokens=3, sampling={"temperature": 0})
    line = line_for(tiny_sampler, method, request)
    counts = {"prompt_tokens": 1, "completion_tokens": 6, "finish_reason": "length", "overruled": 0}
    assert (counts | {"code": "OK", "method": method}).items() <= line.items()


@pytest.mark.parametrize(
    ("method", "make", "facts"),
    [
        (
            "Generate",
            lambda: wire.GenerateRequest(prompt="hush", n=999),
            {"field": "n", "limit": "max_samples"},
        ),
        (
            "GenerateStream",
            lambda: wire.GenerateRequest(prompt="a", constraint={"regex": "hush("}),
            {"reason": "CONSTRAINT_REFUSED"},
        ),
        ("Generate", lambda: b"\xffhush", {"field": "request"}),
        ("Generate", lambda: bytes(17 * 2**20), {"code": "NOT_RECEIVED"}),
        ("hush", lambda: b"", {"code": "UNIMPLEMENTED", "method": "other"}),
        ("Generate", lambda: wire.GenerateRequest(messages=[TURN] * 50_000), {"field": "request"}),
        (
            "Decide",
            lambda: wire.DecideRequest(messages=[TURN] * 50_000, questions=[{}]),
            {"field": "request"},
        ),
        (
            "Generate",
            lambda: wire.GenerateRequest(messages=[TURN | {"tool_calls": [{}] * 50_000}]),
            {"field": "request"},
        ),
        (
            "Generate",
            lambda: wire.GenerateRequest(messages=[TURN], tools=[{}] * 50_000),
            {"field": "request"},
        ),
        ("Generate", lambda: wire.GenerateRequest(prompt="a", stop=["a"] * 50_000), {"field": "stop"}),
        ("Decide", lambda: wire.DecideRequest(messages=[TURN], questions=[{}] * 401), {"field": "questions"}),
    ],
)
def test_a_refusals_line_has_its_code_and_field(tiny_sampler, method, make, facts):
    assert ({"code": "INVALID_ARGUMENT"} | facts).items() <= line_for(tiny_sampler, method, make()).items()
