"""Run the indexer and the sampler on this machine, until Ctrl-C or SIGTERM.

Their addresses go to stdout once the model has loaded. The indexer listens on loopback only, and is started
again if it dies. Any other setting of `guiderail-indexer` or `guiderail-sampler` is given by its variable:
GUIDERAIL_MAX_BATCH=8, say.

example:
  guiderail serve --model HuggingFaceTB/SmolLM2-135M-Instruct --http-port 8000
"""

from __future__ import annotations

import argparse
import json
import secrets
import signal
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from guiderail.cli import local_services
from guiderail.cli.terminal import add_json_flag, note, print_json
from guiderail.errors import ServiceError
from guiderail.service.exits import Exit
from guiderail.service.extras import require_sampler_extra
from guiderail.service.flags import (
    FlagParser,
    add_cors_flag,
    add_server_flags,
    port_number,
    server_access_from,
)
from guiderail.service.processes import POLL_SECONDS, ServiceProcess, load_sampler, start_indexer

_USUAL_PORT = 50051
_RESTART_PAUSE_SECONDS = 1.0
_SHARED_FLAGS = ("log_level", "log_format", "drain_seconds")
_SAMPLER_FLAGS = (
    *("host", "port", "http_port", "health_port", "metrics_port", "max_message_bytes", "cors_origins"),
    *("tls_cert", "tls_key", "tls_client_ca"),
)


def add_arguments(parser: FlagParser) -> None:
    parser.add_argument("--http-port", type=port_number, metavar="H", help="serve OpenAI's API on this port")
    parser.add_argument("--indexer-port", type=port_number, metavar="Q", help="default: a free one")
    add_cors_flag(parser)
    local_services.add_model_flags(parser)
    add_server_flags(parser, _USUAL_PORT)
    parser.set_defaults(port=None, log_format="text")
    port = parser.flags["--port"]
    port.help = f"the sampler's gRPC port (default: {_USUAL_PORT}, or a free one if that is taken)"
    parser.apply_variables()
    add_json_flag(parser)


def _usual_port_if_free(host: str) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), _USUAL_PORT), family=family).close()
    except OSError:
        note(f"Port {_USUAL_PORT} is taken, so the sampler will use another.")
        return 0
    return _USUAL_PORT


def _announce(args: argparse.Namespace, sampler: ServiceProcess, indexer: ServiceProcess) -> None:
    host = args.host.strip("[]")
    host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    addresses = {"address": f"{host}:{sampler.ports['port']}", "indexer_address": indexer.address}
    if args.http_port is not None:
        scheme = "https" if args.tls_cert else "http"
        addresses["http_url"] = f"{scheme}://{host}:{sampler.ports['http_port']}/v1"
    if args.port_file is not None:
        partial = Path(f"{args.port_file}.partial")
        partial.write_text(json.dumps({**sampler.ports, "indexer_port": indexer.ports["port"]}))
        partial.replace(args.port_file)
    if args.json:
        print_json(addresses)
    else:
        http = f", and OpenAI's API at {addresses['http_url']}" if "http_url" in addresses else ""
        print(f"Serving gRPC at {addresses['address']}{http}", flush=True)


def _supervise(sampler: ServiceProcess, indexer: ServiceProcess) -> None:
    """Return when the sampler has been told to stop, and raise if it fails."""
    while sampler.is_running:
        if not indexer.is_running:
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
    token = server_access_from(args).token
    # The indexer's port is plaintext. It is open only if the user named it and protects nothing else.
    is_private = args.indexer_port is None or args.tls_cert is not None
    indexer_token = token or (secrets.token_urlsafe() if is_private else None)
    args.port = _usual_port_if_free(args.host) if args.port is None else args.port
    indexer_flags = [
        f"--port={args.indexer_port or 0}",
        *local_services.pass_on(args, [*_SHARED_FLAGS, "data_dir"]),
    ]
    sampler_flags = local_services.pass_on(
        args, [*_SHARED_FLAGS, *_SAMPLER_FLAGS, *local_services.MODEL_FLAGS]
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    if args.parent_pid is not None:
        exit_with_parent(args.parent_pid)
    with suppress(KeyboardInterrupt), ExitStack() as children:
        indexer = children.enter_context(start_indexer(indexer_flags, indexer_token))
        sampler = load_sampler(sampler_flags, token, indexer, indexer_token)
        children.callback(sampler.stop, args.drain_seconds + 5)  # first, as its streams need the indexer
        _announce(args, sampler, indexer)
        _supervise(sampler, indexer)
    return Exit.OK
