"""The wire contract, as a client in any language meets it."""

import json
import re
import subprocess
from pathlib import Path

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from guiderail.v1.constraint_pb2 import Constraint, ConstraintErrorDetail, JsonSchema
from guiderail.v1.sampler_pb2 import GenerateRequest
from guiderail.v1.sampler_pb2_grpc import SamplerServiceStub
from harness.services import wait_until
from tests.programs import lacking, require_program

NODE_EXAMPLE = Path(__file__).parents[2] / "examples" / "node"
PATTERN = "[0-9]{3}(-[a-z]{2}){2}"


@pytest.fixture
def stub(tiny_sampler):
    with grpc.insecure_channel(tiny_sampler.address) as channel:
        yield SamplerServiceStub(channel)


def refusal(stub, request, **options):
    with pytest.raises(grpc.RpcError) as caught:
        stub.Generate(request, **options)
    assert "Traceback" not in caught.value.details()
    return caught.value


def detail(error, kind):
    found = kind()
    assert any(packed.Unpack(found) for packed in rpc_status.from_call(error).details)
    return found


def test_a_bad_regex_is_an_invalid_argument_with_details(stub):
    request = GenerateRequest(prompt="p", constraint=Constraint(regex="ab(c"))
    error = refusal(stub, request, metadata=[("x-request-id", "mine-1")])
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert detail(error, ConstraintErrorDetail).position == 2
    assert detail(error, ErrorInfo).metadata["request_id"] == "mine-1"


def test_a_limit_is_named_in_the_details(stub):
    error = refusal(stub, GenerateRequest(prompt="p", n=100_000))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert {"field": "n", "limit": "max_samples"}.items() <= dict(detail(error, ErrorInfo).metadata).items()


@pytest.mark.parametrize(
    "constraint",
    [
        Constraint(),
        Constraint(json_schema=JsonSchema()),
        Constraint(json_schema=JsonSchema(text='{"type": ')),
        Constraint(grammar=""),
        Constraint(choice={}),
        Constraint(regex="(" * 5000 + ")" * 5000),
        Constraint(regex="a" * 3_000_000),
        Constraint.FromString(b"\xfa\x01\x01x"),  # field 31: a newer client's kind
    ],
    ids=["no kind", "no schema", "broken schema", "no grammar", "no options", "deep", "long", "unknown kind"],
)
def test_a_constraint_that_cannot_be_applied_fails_alone(stub, constraint):
    error = refusal(stub, GenerateRequest(prompt="p", constraint=constraint))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert (
        stub.Generate(GenerateRequest(prompt="p", constraint=Constraint(regex="ok"))).samples[0].text == "ok"
    )


def test_a_newer_clients_setting_is_not_ignored(stub):
    request = GenerateRequest(prompt="p", max_tokens=1)
    request.sampling.MergeFromString(b"\xf8\x01\x01")  # field 31
    assert "does not know" in refusal(stub, request).details()


def test_a_message_past_the_size_limit_is_refused(stub):
    error = refusal(stub, GenerateRequest(prompt="x" * 17 * 2**20))
    assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_users_text_stays_out_of_the_logs(stub, tiny_sampler, shared_indexer):
    stub.Generate(GenerateRequest(prompt="secret-prompt", constraint=Constraint(regex="secret-output")))
    request = GenerateRequest(prompt="secret-prompt", constraint=Constraint(regex="(?P<secret-name>a)"))
    assert "secret" in refusal(stub, request, metadata=[("x-request-id", "mine-2")]).details()
    wait_until(lambda: any(event.get("request_id") == "mine-2" for event in tiny_sampler.events("call")))
    assert "secret" not in tiny_sampler.log() + shared_indexer.log()


def test_grpcurl_streams_through_reflection(tiny_sampler):
    require_program("grpcurl")
    # A search would hold so short a text back, and send it as one chunk.
    request = json.dumps({"prompt": "Code: ", "constraint": {"regex": PATTERN}, "search": False})
    method = "guiderail.v1.SamplerService/GenerateStream"
    command = ["grpcurl", "-plaintext", "-d", request, tiny_sampler.address, method]
    shown = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    chunks = [message["chunk"] for message in json.loads("[" + shown.replace("}\n{", "},{") + "]")]
    assert len(chunks) > 1 and chunks[-1]["finish"]["reason"] == "FINISH_REASON_STOP"
    assert re.fullmatch(PATTERN, "".join(chunk.get("text", "") for chunk in chunks))


def test_a_node_client_streams_from_the_protos_alone(tiny_sampler):
    require_program("node")
    if not (NODE_EXAMPLE / "node_modules").is_dir():
        lacking("`npm install --prefix examples/node`")
    command = ["node", NODE_EXAMPLE / "generate.js", tiny_sampler.address, PATTERN, "Code: "]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert re.fullmatch(PATTERN + "\n", done.stdout)
    assert "FINISH_REASON_STOP" in done.stderr
