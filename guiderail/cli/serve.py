"""Run the whole server on this machine, until Ctrl-C or SIGTERM: gRPC, and OpenAI's and Anthropic's APIs.

The HTTP port also has a page, at /, on which to try a constraint in a browser.

The addresses go to stdout once the model has loaded. It takes every flag of `guiderail-sampler`. Unless
--indexer names one, it also runs an indexer, on loopback only, and starts that again if it dies. The
indexer's other settings are given by their variables: GUIDERAIL_MAX_STORE_BYTES=4GiB, say.

example:
  guiderail serve --model HuggingFaceTB/SmolLM2-135M-Instruct --threads 4
"""

from __future__ import annotations

import argparse
import json
import secrets
import signal
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from guiderail.cli.local_services import add_data_dir_flag
from guiderail.cli.terminal import add_json_flag, note, print_json
from guiderail.errors import ServiceError
from guiderail.service.exits import Exit, InputError
from guiderail.service.extras import require_sampler_extra
from guiderail.service.flags import FlagParser, limits_from, port_number, server_access_from
from guiderail.service.processes import POLL_SECONDS, ServiceProcess, load_sampler, spell_flags, start_indexer
from guiderail.service.sampler_flags import DEFAULT_PORT, add_sampler_flags

_USUAL_HTTP_PORT = 8000
_LOOPBACK = "127.0.0.1"
_RESTART_PAUSE_SECONDS = 1.0
_SHARED_FLAGS = ("log_level", "log_format", "drain_seconds")
# This process acts on these itself. A token's file may be a pipe, so it is read once, and here.
_NOT_PASSED_ON = ("port_file", "parent_pid", "token_file", "indexer_token_file")


def add_arguments(parser: FlagParser) -> None:
    add_sampler_flags(parser)
    parser.set_defaults(sampler_flags=[action.dest for action in parser.flags.values()])
    parser.set_defaults(port=None, log_format="text")
    for flag, meaning in {
        "--port": f"gRPC port (default: {DEFAULT_PORT}, or a free one if that is taken)",
        "--http-port": f"their port (default: {_USUAL_HTTP_PORT}, or a free one if that is taken)",
        "--http-host": f"address to bind it to (default: that of --host with --http-port, else {_LOOPBACK})",
        "--indexer": "use the indexer at this address, and start none",
    }.items():
        parser.flags[flag].help = meaning
    parser.add_argument("--no-http", action="store_true", help="serve gRPC only")
    parser.add_argument("--indexer-port", type=port_number, metavar="Q", help="default: a free one")
    add_data_dir_flag(parser)
    parser.apply_variables()
    add_json_flag(parser)


def _usual_port_if_free(host: str) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), DEFAULT_PORT), family=family).close()
    except OSError:
        note(f"Port {DEFAULT_PORT} is taken, so gRPC will use another. Choose one with --port.")
        return 0
    return DEFAULT_PORT


def _sampler_flags(args: argparse.Namespace) -> dict[str, Any]:
    flags = {name: getattr(args, name) for name in args.sampler_flags if name not in _NOT_PASSED_ON}
    if args.port is None:
        flags["port"] = _usual_port_if_free(args.host)
    if args.no_http:
        flags["http_port"] = None
    elif args.http_port is None:
        # A port that nobody asked for must not open to the network, nor keep the server from starting.
        flags |= {"http_port": _USUAL_HTTP_PORT, "http_port_may_move": True}
        flags["http_host"] = args.http_host or _LOOPBACK
    if args.indexer is None:  # our own indexer has no TLS
        flags = {name: value for name, value in flags.items() if not name.startswith("indexer_tls")}
    return flags


def _start_indexer(args: argparse.Namespace, token: str | None) -> ServiceProcess:
    flags = {name: getattr(args, name) for name in (*_SHARED_FLAGS, "data_dir")} | asdict(limits_from(args))
    return start_indexer(spell_flags(flags | {"port": args.indexer_port or 0}), token)


def _indexer_token(args: argparse.Namespace, token: str | None) -> str | None:
    from guiderail.service.access import read_token  # --help need not load gRPC

    if args.indexer is not None:
        return read_token(args.indexer_token_file, "GUIDERAIL_INDEXER_TOKEN") or token
    # Our own indexer's port is plaintext. It is open only if the user named it and protects nothing else.
    is_private = args.indexer_port is None or args.tls_cert is not None
    return token or (secrets.token_urlsafe() if is_private else None)


def _to_paste(host: str, port: int) -> str:
    """Return the address at which a program on this machine reaches a port that is bound to `host`."""
    host = host.strip("[]")
    host = {"0.0.0.0": _LOOPBACK, "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _announce(
    args: argparse.Namespace, flags: dict[str, Any], sampler: ServiceProcess, indexer: ServiceProcess | None
) -> None:
    ports = sampler.ports | ({} if indexer is None else {"indexer_port": indexer.ports["port"]})
    addresses = {
        "address": _to_paste(args.host, ports["port"]),
        "indexer_address": args.indexer if indexer is None else indexer.address,
    }
    lines = [f"Serving gRPC at {addresses['address']}"]
    if "http_port" in ports:
        if flags["http_port"] not in (0, ports["http_port"]):
            note(f"Port {flags['http_port']} is taken, so HTTP uses another. Choose one with --http-port.")
        scheme = "https" if args.tls_cert else "http"
        url = f"{scheme}://{_to_paste(flags['http_host'] or args.host, ports['http_port'])}"
        addresses |= {"http_url": f"{url}/v1", "anthropic_url": url, "page_url": f"{url}/"}
        lines += [f"Serving OpenAI's API at {url}/v1", f"Serving Anthropic's API at {url}"]
        lines.append(f"Try it in a browser at {url}/")
    if args.port_file is not None:
        partial = Path(f"{args.port_file}.partial")
        partial.write_text(json.dumps(ports))
        partial.replace(args.port_file)
    if args.json:
        print_json(addresses)
    else:
        print("\n".join(lines), flush=True)


def _supervise(sampler: ServiceProcess, indexer: ServiceProcess | None) -> None:
    """Return when the sampler has been told to stop, and raise if it fails."""
    while sampler.is_running:
        if indexer is not None and not indexer.is_running:
            note("The indexer stopped; starting it again.")
            with suppress(ServiceError):  # it has said why, and the sampler still serves what it holds
                indexer.start()
            time.sleep(_RESTART_PAUSE_SECONDS)
        time.sleep(4 * POLL_SECONDS)
    if sampler.process.returncode:
        sampler.require_running()


def run(args: argparse.Namespace) -> Exit:
    from guiderail.service.parent import exit_with_parent

    require_sampler_extra()
    if args.indexer is not None and args.indexer_port is not None:
        raise InputError(
            "--indexer-port is for the indexer that serve starts, and with --indexer it starts none"
        )
    token = server_access_from(args).token
    indexer_token, flags = _indexer_token(args, token), _sampler_flags(args)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    if args.parent_pid is not None:
        exit_with_parent(args.parent_pid)
    with suppress(KeyboardInterrupt), ExitStack() as children:
        indexer = None
        if args.indexer is None:
            indexer = children.enter_context(_start_indexer(args, indexer_token))
        sampler = load_sampler(spell_flags(flags), token, indexer, indexer_token)
        children.callback(sampler.stop, args.drain_seconds + 5)  # first, as its streams need the indexer
        _announce(args, flags, sampler, indexer)
        _supervise(sampler, indexer)
    return Exit.OK
