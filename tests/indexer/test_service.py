"""The indexer's RPCs, on one real process."""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_status import rpc_status

import guiderail
from guiderail import Choice, ConstraintError, Grammar, JsonSchema, Regex, Vocabulary
from guiderail.cli import main
from guiderail.compiler import build_automaton
from guiderail.service.masks import batch_from_proto
from guiderail.service.status import from_rpc_error
from guiderail.store.local import load_index
from guiderail.store.records import decode_words
from guiderail.v1 import constraint_pb2
from guiderail.v1 import indexer_pb2 as pb
from harness.stored import true_masks
from tests.indexers import Indexer
from tests.matching import BYTES, accepts


@pytest.fixture(scope="module")
def indexer(tmp_path_factory, gpt2):
    with Indexer(tmp_path_factory.mktemp("indexer")) as running:
        assert running.register(gpt2) == gpt2.fingerprint
        running.register(BYTES)
        yield running


def failure(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        result = call(*arguments)
        list(result)
    return caught.value


def never():
    raise AssertionError("it was compiled again")


@pytest.mark.parametrize(
    "constraint",
    [
        Regex(r"\s*19[0-9]{2}é?"),
        Choice(["C++", "in", "inky"]),
        JsonSchema(
            {"properties": {"a": {"type": "integer"}}, "required": ["a"]}, any_order=True, compact=True
        ),
        Grammar('start: "(" start* ")"'),
    ],
    ids=lambda constraint: type(constraint).__name__,
)
def test_masks_equal_those_computed_in_process(indexer, gpt2, constraint):
    reply, index = indexer.compile(constraint, gpt2), guiderail.compile(constraint, gpt2)
    assert (reply.automaton, reply.min_tokens, reply.cached) == (
        index.automaton.to_bytes(),
        index.min_tokens,
        False,
    )
    truth = true_masks(constraint, gpt2, 40)
    assert indexer.masks(reply, list(truth), gpt2) == truth
    [start] = batch_from_proto(reply.start)
    assert decode_words(start.encoded, len(gpt2)).tobytes() == truth[index.start_key]
    assert indexer.compile(constraint, gpt2).cached


def test_a_second_vocabulary_reuses_the_automaton_and_gets_its_own_masks(indexer, gpt2):
    constraint, before = Regex("[a-z]+ two"), indexer.describe().compiles
    for vocabulary in (gpt2, BYTES):
        truth = true_masks(constraint, vocabulary)
        assert indexer.masks(indexer.compile(constraint, vocabulary), list(truth), vocabulary) == truth
    assert indexer.describe().compiles == before + 1


def test_identical_concurrent_compiles_run_once(indexer):
    constraint, before = Choice([f"option {number}" for number in range(20_000)]), indexer.describe().compiles
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: indexer.compile(constraint, BYTES), range(8)))
    assert len({reply.index.automaton_id for reply in replies}) == 1
    assert indexer.describe().compiles == before + 1


@pytest.mark.parametrize(
    "constraint",
    [
        Regex("ab(c"),
        Regex("(" * 5000 + ")" * 5000),
        Regex("a" * 3_000_000),
        Regex("((a{1000}){1000}){1000}"),
        JsonSchema({"properties": {"a": {"minLength": "three"}}}),
        JsonSchema('{"type": "object",}'),
        Grammar("start: missing"),
    ],
    ids=["unclosed", "nested", "3 MB", "repeats", "keyword", "not JSON", "undefined"],
)
def test_a_refusal_is_the_librarys_own_and_fails_alone(indexer, constraint):
    """Reported faults: bad_regex_kills_server, bad_schema_kills_server."""
    with pytest.raises(ConstraintError) as local:
        guiderail.compile(constraint, BYTES)
    error = failure(indexer.compile, constraint, BYTES)
    remote = from_rpc_error(error)
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert (type(remote), vars(remote)) == (ConstraintError, vars(local.value))
    assert remote.limit in str(remote) if remote.limit else str(remote) == str(local.value)
    assert indexer.compile(Regex("fine"), BYTES).min_tokens == 4


def test_what_a_vocabulary_cannot_spell_is_refused(indexer):
    toy = Vocabulary.from_tokens([b"a", None], eos_ids=[1])
    indexer.register(toy)
    assert isinstance(from_rpc_error(failure(indexer.compile, Regex("b"), toy)), ConstraintError)


def test_malformed_and_unknown_requests_get_the_right_codes(indexer):
    known = indexer.compile(Regex("codes"), BYTES).index
    unknown = pb.IndexId(vocabulary_fingerprint=BYTES.fingerprint, automaton_id="0" * 64)
    regex = constraint_pb2.Constraint(regex="a")
    for code, method, request in [
        ("NOT_FOUND", "Compile", pb.CompileRequest(vocabulary_fingerprint="0" * 64, constraint=regex)),
        ("NOT_FOUND", "GetAutomaton", pb.GetAutomatonRequest(automaton_id="0" * 64)),
        ("NOT_FOUND", "GetMasks", pb.GetMasksRequest(index=unknown, state_keys=[b"key"])),
        ("NOT_FOUND", "ListMasks", pb.ListMasksRequest(index=unknown)),
        ("NOT_FOUND", "ExportSnapshot", pb.ExportSnapshotRequest(vocabulary_fingerprint="0" * 64)),
        ("INVALID_ARGUMENT", "Compile", pb.CompileRequest(vocabulary_fingerprint=BYTES.fingerprint)),
        ("INVALID_ARGUMENT", "Compile", pb.CompileRequest(vocabulary_fingerprint="gpt2", constraint=regex)),
        ("INVALID_ARGUMENT", "GetAutomaton", pb.GetAutomatonRequest(automaton_id="0" * 5000)),
        ("INVALID_ARGUMENT", "GetMasks", pb.GetMasksRequest(index=known, state_keys=[b"\xff" * 24])),
        ("INVALID_ARGUMENT", "ListMasks", pb.ListMasksRequest(index=known, page_token=b"?")),
        ("INVALID_ARGUMENT", "RegisterVocabulary", iter([pb.RegisterVocabularyRequest(data=b"junk")])),
    ]:
        error = failure(indexer.call, method, request)
        assert error.code().name == code, (method, error.details())
        assert rpc_status.from_call(error).details
    assert "Traceback" not in indexer.log()


def test_pages_list_every_stored_state_once(indexer):
    constraint = Regex("[a-f]{70}")
    reply, truth = indexer.compile(constraint, BYTES), true_masks(constraint, BYTES)
    indexer.masks(reply, list(truth), BYTES)
    request, keys = pb.ListMasksRequest(index=reply.index, page_size=16), []
    while not keys or request.page_token:
        page = indexer.call("ListMasks", request)
        keys += [state.state_key for state in page.batch.states]
        request.page_token = page.next_page_token
    assert sorted(keys) == sorted(truth)
    [row] = [row for row in indexer.listing() if row.index == reply.index]
    assert (row.kind, row.preview, row.state_count) == ("regex", "[a-f]{70}", 71)


def test_the_store_is_shared_with_in_process_compiles_both_ways(indexer):
    indexer.compile(Regex("from the indexer"), BYTES)
    index = load_index(indexer.data_dir, Regex("from the indexer"), BYTES, guiderail.Limits(), never)
    assert accepts(index, "from the indexer")
    cursor, keys = guiderail.compile(Regex("local"), BYTES, store=indexer.data_dir).cursor(), []
    for byte in b"local":
        assert cursor.allowed_ids() == [byte]
        keys.append(cursor.state_key)
        cursor.advance(byte)
    before = indexer.describe()
    indexer.masks(indexer.compile(Regex("local"), BYTES), keys, BYTES)
    after = indexer.describe()
    assert (after.compiles, after.masks_computed) == (before.compiles, before.masks_computed)


def test_transfers_past_4_mib_work_with_grpcs_default_limit(indexer, tmp_path):
    rng = random.Random(1)
    tokens = [*BYTES.tokens, *(rng.randbytes(100) for _ in range(45_000))]
    vocabulary = Vocabulary.from_tokens(tokens, BYTES.eos_ids)
    constraint = Choice([rng.randbytes(250).hex() for _ in range(2400)])
    automaton = build_automaton(constraint)
    assert min(len(vocabulary.to_bytes()), len(automaton.to_bytes())) > 4 * 2**20
    with grpc.insecure_channel(indexer.address) as channel:
        tuned, indexer.stub = indexer.stub, type(indexer.stub)(channel)
        try:
            indexer.register(vocabulary)
            assert indexer.compile(constraint, vocabulary).index.automaton_id == automaton.id
            pieces = indexer.call("GetAutomaton", pb.GetAutomatonRequest(automaton_id=automaton.id))
            assert b"".join(piece.data for piece in pieces) == automaton.to_bytes()
            exported = b"".join(
                piece.data for piece in indexer.call("ExportSnapshot", pb.ExportSnapshotRequest())
            )
        finally:
            indexer.stub = tuned
    assert len(exported) > 4 * 2**20
    assert main(["snapshot", "--from-indexer", indexer.address, "-o", str(tmp_path / "all")]) == 0
    assert (tmp_path / "all").read_bytes() == exported


def test_reflection_lists_the_service(indexer):
    assert "guiderail.v1.IndexerService" in ProtoReflectionDescriptorDatabase(indexer.channel).get_services()


def test_logs_are_json_with_the_request_id_and_none_of_the_users_text(indexer):
    error = failure(lambda: indexer.compile(Regex("private("), BYTES, metadata=[("x-request-id", "abc-1")]))
    assert b"abc-1" in rpc_status.from_call(error).SerializeToString()
    indexer.describe()
    [line] = [row for row in map(json.loads, indexer.log().splitlines()) if row.get("request_id") == "abc-1"]
    assert (line["method"], line["code"]) == ("Compile", "INVALID_ARGUMENT")
    assert "private" not in indexer.log()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a process's memory maps")
def test_neither_it_nor_its_workers_load_what_they_do_not_need(indexer):
    [worker] = indexer.workers()

    def libraries(process):
        return " ".join(region.path for region in process.memory_maps())

    assert "_kernels.abi3" in libraries(worker.parent())
    assert "_kernels.abi3" not in libraries(worker)
    assert "torch" not in libraries(worker.parent())
