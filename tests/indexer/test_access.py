"""Mutual TLS and a token on a real indexer's ports, set through the environment."""

import ssl
import urllib.error
import urllib.request
from dataclasses import replace

import grpc
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from guiderail import Regex
from guiderail.errors import ServiceError
from guiderail.service.access import ClientAccess
from guiderail.service.channels import open_channel
from guiderail.v1 import indexer_pb2 as pb
from guiderail.v1.indexer_pb2_grpc import IndexerServiceStub
from sampler_service.masks.indexer import IndexerSource
from tests.indexers import SERVING, Indexer, health_of
from tests.matching import BYTES

TOKEN = "s3cret-token"


def issue(authority, folder, name):
    certificate = authority.issue_cert("127.0.0.1", "indexer.test")
    certificate.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
    certificate.private_key_pem.write_to_path(folder / f"{name}.key")
    return {"tls_cert": str(folder / f"{name}.pem"), "tls_key": str(folder / f"{name}.key")}


@pytest.fixture(scope="module")
def indexer(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("access"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (folder / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    settings = issue(authority, folder, "server") | {
        "tls_client_ca": folder / "ca.pem",
        "token_file": folder / "token",
    }
    env = {f"GUIDERAIL_{name.upper()}": str(value) for name, value in settings.items()}
    access = ClientAccess(tls_ca=folder / "ca.pem", token=TOKEN, **issue(authority, folder, "client"))
    with Indexer(folder, access=access, env=env) as running:
        running.register(BYTES)
        yield running


def code_with(address, access):
    with open_channel(address, access) as channel:
        try:
            IndexerServiceStub(channel).Describe(pb.DescribeRequest(), timeout=30, metadata=access.metadata)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def scrape(indexer, access):
    context = ssl.create_default_context(cafile=access.tls_ca)
    if access.tls_cert:
        context.load_cert_chain(access.tls_cert, access.tls_key)
    url = f"https://127.0.0.1:{indexer.ports['metrics_port']}/metrics"
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with opener.open(urllib.request.Request(url, headers=dict(access.metadata)), timeout=30) as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {sample.name: sample.value for family in families for sample in family.samples}


def test_the_grpc_port_wants_tls_a_signed_certificate_and_the_token(indexer, tmp_path):
    good = indexer.access
    for code, access in [
        ("OK", good),
        ("OK", replace(good, tls_server_name="indexer.test")),
        ("UNAUTHENTICATED", replace(good, token=None)),
        ("UNAUTHENTICATED", replace(good, token=TOKEN[:-1])),
        ("UNAVAILABLE", replace(good, tls_server_name="other.test")),
        ("UNAVAILABLE", replace(good, tls_cert=None, tls_key=None)),
        ("UNAVAILABLE", replace(good, **issue(trustme.CA(), tmp_path, "stranger"))),
        ("UNAVAILABLE", ClientAccess(token=TOKEN)),
    ]:
        assert code_with(indexer.address, access) == code, access
    assert code_with([indexer.address] * 2, good) == "OK"
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        health_of(indexer.channel)
    assert TOKEN not in indexer.log()


def test_the_health_port_is_plain_and_serves_health_alone(indexer):
    address = f"127.0.0.1:{indexer.ports['health_port']}"
    with grpc.insecure_channel(address) as channel:
        assert health_of(channel) == SERVING
    assert code_with(address, ClientAccess(token=TOKEN)) == "UNIMPLEMENTED"


def test_the_metrics_port_has_the_same_guard_and_counts_the_work(indexer):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        scrape(indexer, replace(indexer.access, token="wrong"))
    with pytest.raises(OSError):
        scrape(indexer, replace(indexer.access, tls_cert=None, tls_key=None))
    before = scrape(indexer, indexer.access)
    for _ in range(3):
        indexer.compile(Regex("counted"), BYTES)
    after = scrape(indexer, indexer.access)
    names = ("compiles_total", "compile_seconds_count", "compile_cache_hits_total", "masks_read_total")
    assert [after[f"guiderail_indexer_{name}"] - before[f"guiderail_indexer_{name}"] for name in names] == [
        1,
        1,
        2,
        2,
    ]
    assert after["guiderail_indexer_store_bytes"] == indexer.describe().store_bytes > 0


def test_the_mask_source_presents_its_credentials(indexer):
    source = IndexerSource(indexer.address, BYTES, indexer.access)
    assert (
        source.open(Regex("let in")).automaton.id
        == indexer.compile(Regex("let in"), BYTES).index.automaton_id
    )
    source.close()
    source = IndexerSource(indexer.address, BYTES, replace(indexer.access, token="wrong"))
    with pytest.raises(ServiceError, match="the indexer refused the sampler: the bearer token"):
        source.open(Regex("kept out"))
    source.close()
