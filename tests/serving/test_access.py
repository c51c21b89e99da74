"""Mutual TLS and a token, on the sampler's ports and between the services, and which origins get in."""

import ssl
import urllib.error
import urllib.request
from types import SimpleNamespace

import openai
import pytest
import trustme

from guiderail import Client, Regex, ServiceError
from guiderail.cli import main
from harness.services import start_indexer, start_sampler

TOKEN = "a-token-for-tests"
ORIGIN = "https://app.example"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("access"), trustme.CA()
    paths = SimpleNamespace(**{name: str(folder / name) for name in ("ca", "ours", "foreign", "token")})
    authority.cert_pem.write_to_path(paths.ca)
    for signer, path in ((authority, paths.ours), (trustme.CA(), paths.foreign)):
        signer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
    (folder / "token").write_text(TOKEN + "\n")
    return paths


@pytest.fixture(scope="module")
def sampler(files, tiny_model, tmp_path_factory):
    serving = [f"--tls-cert={files.ours}", f"--tls-key={files.ours}", f"--tls-client-ca={files.ca}"]
    calling = [f"--indexer-tls-{name}={files.ours}" for name in ("cert", "key")] + [
        f"--indexer-tls-ca={files.ca}"
    ]
    with (
        start_indexer(
            tmp_path_factory.mktemp("store"), *serving, environment={"GUIDERAIL_TOKEN": TOKEN}
        ) as indexer,
        start_sampler(
            f"--indexer={indexer.address}",
            *serving,
            *calling,
            f"--token-file={files.token}",
            f"--cors-origins={ORIGIN}",
            model=tiny_model,
        ) as sampler,
    ):
        yield sampler
        assert TOKEN not in sampler.log() + indexer.log()


@pytest.fixture
def credentials(files):
    return {"tls_ca": files.ca, "tls_cert": files.ours, "tls_key": files.ours, "token": TOKEN}


def tls(files, certificate):
    context = ssl.create_default_context(cafile=files.ca)
    if certificate:
        context.load_cert_chain(certificate)
    return context


def test_grpc_serves_a_caller_with_both(sampler, credentials, monkeypatch):
    monkeypatch.setenv("GUIDERAIL_TOKEN", credentials.pop("token"))
    with sampler.client(**credentials) as client:
        assert "".join(chunk.text for chunk in client.stream("Year: ", Regex("19[0-9]{2}"))).startswith("19")


def test_the_command_line_presents_them(sampler, files, capsys):
    access = [f"--tls-ca={files.ca}", f"--tls-cert={files.ours}", f"--tls-key={files.ours}"]
    flags = ["generate", f"--address={sampler.address}", *access, "--choice=yes", "Well?"]
    assert main(flags) == 2
    assert main([*flags, f"--token-file={files.token}"]) == 0
    assert capsys.readouterr().out == "yes\n"


def test_grpc_refuses_a_caller_without_either(sampler, credentials, files):
    for changes, code in [
        ({"token": None}, "UNAUTHENTICATED"),
        ({"token": TOKEN[:-1]}, "UNAUTHENTICATED"),
        ({"tls_cert": None, "tls_key": None}, "UNAVAILABLE"),
        ({"tls_cert": files.foreign, "tls_key": files.foreign}, "UNAVAILABLE"),
        ({"tls_ca": None, "tls_cert": None, "tls_key": None}, "UNAVAILABLE"),
    ]:
        with (
            sampler.client(**credentials | changes, retries=0) as client,
            pytest.raises(ServiceError) as refusal,
        ):
            next(client.stream("p", max_tokens=1))
        assert refusal.value.code == code


def test_https_takes_the_token_as_the_api_key(sampler, files):
    url, transport = (
        sampler.http_url.replace("http:", "https:"),
        openai.DefaultHttpxClient(verify=tls(files, files.ours)),
    )
    with openai.OpenAI(base_url=url, api_key=TOKEN, http_client=transport) as client:
        answer = client.completions.create(model="any", prompt="Well?", extra_body={"guided_choice": ["yes"]})
        assert answer.choices[0].text == "yes"
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize(("port", "path"), [("http_port", "/v1/models"), ("metrics_port", "/metrics")])
def test_the_http_ports_need_both(sampler, files, port, path):
    def get(scheme="https", certificate=files.ours, token=TOKEN):
        url = f"{scheme}://127.0.0.1:{sampler.ports[port]}{path}"
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
        with urllib.request.urlopen(request, context=tls(files, certificate), timeout=30) as response:
            return response.status

    assert get() == 200
    with pytest.raises(urllib.error.HTTPError, match="401"):
        get(token=None)
    for lacking in ({"certificate": None}, {"certificate": files.foreign}, {"scheme": "http"}):
        with pytest.raises(OSError) as refusal:
            get(**lacking)
        assert not isinstance(refusal.value, urllib.error.HTTPError)


def test_the_plaintext_port_serves_health_alone(sampler):
    assert sampler.is_serving()
    with (
        Client(f"127.0.0.1:{sampler.ports['health_port']}") as client,
        pytest.raises(ServiceError) as refusal,
    ):
        client.model()
    assert refusal.value.code == "UNIMPLEMENTED"


def test_only_a_listed_origin_is_let_in(sampler, files, tiny_sampler):
    def allowed(service, origin, scheme="https"):
        url = f"{scheme}://127.0.0.1:{service.ports['http_port']}/health"
        request = urllib.request.Request(url, None, {"Origin": origin, "Authorization": f"Bearer {TOKEN}"})
        with urllib.request.urlopen(request, context=tls(files, files.ours)) as response:
            return response.headers["access-control-allow-origin"]

    assert allowed(sampler, ORIGIN) == ORIGIN
    assert allowed(sampler, "https://other.example") is allowed(tiny_sampler, ORIGIN, "http") is None
