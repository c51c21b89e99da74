"""The one definition of the sampler's flags, which `guiderail-sampler` and `guiderail serve` both take."""

from __future__ import annotations

import argparse

from guiderail.service.flags import (
    add_client_flags,
    add_limit_flags,
    add_server_flags,
    add_setting_flags,
    byte_size,
    port_number,
    seconds,
    whole_number,
)
from guiderail.service.sampler_settings import ModelSettings, SamplerBounds

DEFAULT_PORT = 50051
DEFAULT_TIMEOUT_SECONDS = 30.0
DEFAULT_CACHE_BYTES = 512 * 2**20
DEFAULT_OPEN_INDEXES = 256


def add_sampler_flags(parser: argparse.ArgumentParser) -> None:
    add_setting_flags(parser, "model", ModelSettings)
    _add_http_flags(parser)
    add_server_flags(parser, DEFAULT_PORT)
    add_mask_flags(parser)
    add_setting_flags(parser, "limits on requests", SamplerBounds)
    add_limit_flags(parser)


def _add_http_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("OpenAI's and Anthropic's APIs").add_argument
    add("--http-port", type=port_number, metavar="PORT", help="serve them on this port; 0 picks one")
    add("--http-host", metavar="HOST", help="address to bind that port to (default: that of --host)")
    add(
        "--cors-origins",
        metavar="LIST",
        help="origins whose web pages may call them, with commas between, or * for all (default: none)",
    )


def add_mask_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("masks").add_argument
    add("--indexer", metavar="ADDRESS", help="host:port, several with commas, or dns:///name:port")
    add("--snapshot", metavar="FILE", help="a snapshot, which is asked before the indexer")
    add(
        "--indexer-timeout",
        type=seconds,
        default=DEFAULT_TIMEOUT_SECONDS,
        metavar="S",
        help="how long a new constraint waits for an indexer (default: %(default)s)",
    )
    add(
        "--mask-cache-bytes",
        type=byte_size,
        default=DEFAULT_CACHE_BYTES,
        metavar="SIZE",
        help="memory for open indexes, with their masks (default: 512MiB)",
    )
    add(
        "--max-open-indexes",
        type=whole_number(1),
        default=DEFAULT_OPEN_INDEXES,
        metavar="N",
        help="constraints kept ready between requests (default: %(default)s)",
    )
    add_client_flags(parser, "indexer-")
