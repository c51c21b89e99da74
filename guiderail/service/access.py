"""Who may call: TLS, mutual TLS and a bearer token, for a server's ports and for a client."""

from __future__ import annotations

import hashlib
import hmac
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from guiderail.errors import ServiceError

FilePath = str | os.PathLike[str]


def _bad_setting(message: str) -> ServiceError:
    return ServiceError(message, code="INVALID_ARGUMENT")


def _read(path: FilePath | None, what: str) -> bytes | None:
    if path is None:
        return None
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise _bad_setting(f"cannot read the {what} {os.fspath(path)}: {error.strerror}") from None


def _check_token(token: str | None) -> None:
    if token is not None and not (token and all("!" <= character <= "~" for character in token)):
        raise _bad_setting("a token must be printable ASCII with no spaces, and not empty")


def _check_pair(cert: FilePath | None, key: FilePath | None) -> None:
    if (cert is None) != (key is None):
        raise _bad_setting("a TLS certificate and its key must be given together")


def read_token(path: FilePath | None = None, variable: str = "GUIDERAIL_TOKEN") -> str | None:
    """The token in a file, else in an environment variable, else None. An empty one is an error."""
    data = _read(path, "token file")
    token = os.environ.get(variable) if data is None else data.decode("utf-8-sig", errors="replace")
    token = None if token is None else token.strip()
    _check_token(token)
    return token


@dataclass(frozen=True, kw_only=True)
class ServerAccess:
    """What a server asks of callers. With `tls_client_ca`, they need a certificate that it signed."""

    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_client_ca: FilePath | None = None
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        _check_token(self.token)
        _check_pair(self.tls_cert, self.tls_key)
        if self.tls_client_ca is not None and self.tls_cert is None:
            raise _bad_setting("mutual TLS needs the server's own certificate and key too")
        self.ssl_context()  # gRPC reports a bad certificate as a port that cannot be bound

    @property
    def is_open(self) -> bool:
        return self.tls_cert is None and self.token is None

    def admits(self, authorization: str | bytes | None) -> bool:
        """Whether an `Authorization` header passes. Comparing digests hides the token's length too."""
        if self.token is None:
            return True
        if isinstance(authorization, str):
            authorization = authorization.encode(errors="replace")
        scheme, _, offered = (authorization or b"").partition(b" ")
        digests = (hashlib.sha256(token).digest() for token in (offered.strip(), self.token.encode()))
        return hmac.compare_digest(*digests) and scheme.lower() == b"bearer"

    def grpc_credentials(self) -> grpc.ServerCredentials | None:
        key, cert = _read(self.tls_key, "TLS key"), _read(self.tls_cert, "TLS certificate")
        if key is None or cert is None:
            return None
        roots = _read(self.tls_client_ca, "client CA")
        return grpc.ssl_server_credentials([(key, cert)], roots, require_client_auth=roots is not None)

    def ssl_context(self) -> ssl.SSLContext | None:
        """The same TLS settings, for an HTTP port."""
        if self.tls_cert is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        what = f"the TLS certificate {self.tls_cert} with the key {self.tls_key}"
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
            if self.tls_client_ca is not None:
                what = f"the client CA {self.tls_client_ca}"
                context.load_verify_locations(self.tls_client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            raise _bad_setting(f"cannot load {what}: {error.strerror}") from None
        return context


@dataclass(frozen=True, kw_only=True)
class ClientAccess:
    """What a client presents. Any `tls_` setting turns TLS on; `tls` alone trusts the system's roots."""

    tls: bool = False
    tls_ca: FilePath | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_server_name: str | None = None
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        _check_token(self.token)
        _check_pair(self.tls_cert, self.tls_key)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """Pass this with every call: gRPC's own call credentials do not work without TLS."""
        return () if self.token is None else (("authorization", f"Bearer {self.token}"),)

    def grpc_credentials(self) -> grpc.ChannelCredentials | None:
        if not (self.tls or self.tls_ca or self.tls_cert or self.tls_server_name):
            return None
        return grpc.ssl_channel_credentials(
            _read(self.tls_ca, "TLS CA"),
            _read(self.tls_key, "TLS key"),
            _read(self.tls_cert, "TLS certificate"),
        )
