"""Channels that take their replicas in turn, and pass over those that they cannot reach.

They have no retry policy: whoever makes a call owns its retries and its deadline. gRPC still sends again
a call that no server saw, as when a connection closes under it.
"""

from __future__ import annotations

import re
import socket
from collections.abc import Sequence

import grpc

from guiderail.errors import ServiceError
from guiderail.service.access import ClientAccess

_OPTIONS: list[tuple[str, str | int]] = [
    ("grpc.service_config", '{"loadBalancingConfig": [{"round_robin": {}}]}'),
    ("grpc.max_receive_message_length", -1),  # an answer is never too large once its work is done
    ("grpc.per_rpc_retry_buffer_size", 16 * 2**20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.use_local_subchannel_pool", 1),  # a new channel does not inherit an old one's backoff
]
_SCHEMES = ("dns:", "ipv4:", "ipv6:", "unix:", "unix-abstract:")
_LOOPBACK = re.compile(r"(dns:/*|ipv[46]:)?(localhost|127(\.[0-9]+){3}|\[::1\])(:|$)")


def _numeric_target(addresses: list[str]) -> str:
    """gRPC takes a list of addresses only as numbers of one family, so names are looked up here, once."""
    reason = "they mix IPv4 and IPv6"
    for family, scheme, spelling in ((socket.AF_INET, "ipv4", "{}:{}"), (socket.AF_INET6, "ipv6", "[{}]:{}")):
        found = []
        try:
            for address in addresses:
                host, _, port = address.rpartition(":")
                entry = socket.getaddrinfo(host.strip("[]"), port, family, socket.SOCK_STREAM)[0]
                found.append(spelling.format(*entry[4][:2]))
        except (OSError, UnicodeError) as error:
            reason = f"{address}: {error}"
            continue
        return f"{scheme}:{','.join(found)}"
    raise ServiceError(f"cannot resolve {', '.join(addresses)} ({reason})", code="UNAVAILABLE")


def replica_count(address: str) -> int:
    """How many replicas an address lists. A `dns:` target does not say, and counts as two."""
    return 2 if address.startswith("dns:") else address.strip(", ").count(",") + 1


def _settings(address: str | Sequence[str], access: ClientAccess) -> tuple[str, list[tuple[str, str | int]]]:
    target = address if isinstance(address, str) else ",".join(address)
    parts = [part.strip() for part in target.split(",") if part.strip()]
    if not parts:
        raise ServiceError("the address is empty; give host:port", code="INVALID_ARGUMENT")
    options, server_name = list(_OPTIONS), access.tls_server_name
    if len(parts) == 1:
        target = parts[0]
    elif not target.startswith(_SCHEMES):
        target = _numeric_target(parts)
        options.append(("grpc.default_authority", server_name or parts[0]))
    if _LOOPBACK.match(target):
        options.append(("grpc.enable_http_proxy", 0))  # gRPC would send even these through $http_proxy
    if server_name:
        options.append(("grpc.ssl_target_name_override", server_name))
    return target, options


def open_channel(address: str | Sequence[str], access: ClientAccess) -> grpc.Channel:
    """`address` is `host:port`, several of them (a list, or with commas), or a gRPC target (`dns:///...`)."""
    target, options = _settings(address, access)
    credentials = access.grpc_credentials()
    if credentials is None:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, credentials, options)


def open_aio_channel(address: str | Sequence[str], access: ClientAccess) -> grpc.aio.Channel:
    """The asyncio twin of `open_channel`."""
    target, options = _settings(address, access)
    credentials = access.grpc_credentials()
    if credentials is None:
        return grpc.aio.insecure_channel(target, options)
    return grpc.aio.secure_channel(target, credentials, options)
