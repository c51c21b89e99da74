"""The command line of `guiderail-sampler`. The flags that a user gives are in `sampler_flags.py`."""

from __future__ import annotations

import argparse
from importlib.metadata import version

from guiderail.service.flags import FlagParser
from guiderail.service.sampler_flags import add_sampler_flags


def build_parser(description: str | None) -> FlagParser:
    parser = FlagParser(prog="guiderail-sampler", description=description)
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('guiderail')}")
    add_sampler_flags(parser)
    # These two are between us and `guiderail serve`.
    parser.add_argument("--ready-fd", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--http-port-may-move", action="store_true", help=argparse.SUPPRESS)
    return parser
