"""The command line of `guiderail-sampler`."""

from __future__ import annotations

import argparse
import dataclasses
from importlib.metadata import version
from typing import TypeVar

from guiderail.service.flags import (
    FlagParser,
    add_cors_flag,
    add_limit_flags,
    add_server_flags,
    port_number,
    whole_number,
)
from sampler_service.core.settings import ModelSettings, SamplerLimits
from sampler_service.masks.flags import add_mask_flags

DEFAULT_PORT = 50051

_Settings = TypeVar("_Settings", ModelSettings, SamplerLimits)


def _add_settings(parser: argparse.ArgumentParser, title: str, kind: type[_Settings]) -> None:
    group = parser.add_argument_group(title)
    for setting in dataclasses.fields(kind):
        is_text = isinstance(setting.default, str)
        group.add_argument(
            "--" + setting.name.replace("_", "-"),
            type=str if is_text else whole_number(1 if setting.default else 0),
            default=setting.default,
            metavar=None if is_text else "N",
            help=setting.metadata["help"] + (" (default: %(default)s)" if setting.default != "" else ""),
        )


def settings_from(flags: argparse.Namespace, kind: type[_Settings]) -> _Settings:
    return kind(**{setting.name: getattr(flags, setting.name) for setting in dataclasses.fields(kind)})


def build_parser(description: str | None) -> FlagParser:
    parser = FlagParser(prog="guiderail-sampler", description=description)
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('guiderail')}")
    parser.add_argument("--http-port", type=port_number, metavar="PORT", help="serve OpenAI's API too")
    add_cors_flag(parser)
    parser.add_argument("--ready-fd", type=int, help=argparse.SUPPRESS)  # between us and `guiderail serve`
    _add_settings(parser, "model", ModelSettings)
    add_mask_flags(parser)
    add_server_flags(parser, DEFAULT_PORT)
    _add_settings(parser, "limits on requests", SamplerLimits)
    add_limit_flags(parser)
    return parser
