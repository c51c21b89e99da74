"""The flags that say where a model runs and how it samples, and the client that they describe."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from typing import TYPE_CHECKING

from guiderail.cli.terminal import note
from guiderail.constraints import Constraint
from guiderail.service.exits import InputError
from guiderail.service.extras import require_sampler_extra
from guiderail.service.flags import (
    FlagParser,
    add_client_flags,
    add_limit_flags,
    add_setting_flags,
    client_access_from,
    limits_from,
    whole_number,
)
from guiderail.service.sampler_settings import ModelSettings

if TYPE_CHECKING:
    from guiderail.client import Client, Model

SAMPLING_FLAGS = (
    *("max_tokens", "finish_in_budget", "stop_loops", "search", "schema_in_prompt"),
    *("seed", "temperature", "top_k", "top_p"),
)
_MODEL_FLAGS = tuple(setting.name for setting in fields(ModelSettings))


def add_data_dir_flag(parser: argparse.ArgumentParser) -> None:
    meaning = "where compiled constraints are kept (default: your cache folder)"
    parser.add_argument("--data-dir", metavar="D", help=meaning)


def add_sampler_flags(parser: FlagParser) -> None:
    """Add these first: they alone, which say where the model is, can be set by variables."""
    parser.add_argument("--address", metavar="A", help="use the sampler at this host:port, and start none")
    add_setting_flags(parser, "model", ModelSettings)
    parser.set_defaults(**dict.fromkeys(_MODEL_FLAGS))  # a running sampler or a begun batch may have others
    add_data_dir_flag(parser)
    add_client_flags(parser)
    parser.apply_variables()


def add_sampling_flags(parser: argparse.ArgumentParser, *, temperature: int) -> None:
    """`temperature` is the default, for the help. A flag that is not given is None."""
    add = parser.add_argument_group("generation").add_argument
    add(
        "--max-tokens",
        type=whole_number(1),
        metavar="N",
        help="cut a reply off here (default: the rest of the context)",
    )
    add(
        "--finish-in-budget",
        action="store_const",
        const=True,
        help="squeeze a whole match into --max-tokens, which can change its values",
    )
    switch = argparse.BooleanOptionalAction
    add("--stop-loops", action=switch, help="cut off a reply that only repeats itself (default: on)")
    add("--search", action=switch, help="search for a value that the mask overruled (default: on)")
    add("--schema-in-prompt", action=switch, help="show the model the schema (default: on, in a chat)")
    add("--seed", type=int, metavar="S", help="the same seed gives the same text")
    add(
        "--temperature", type=float, metavar="T", help=f"0 takes the likeliest token (default: {temperature})"
    )
    add("--top-k", type=whole_number(0), metavar="K", help="sample from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest tokens that reach probability P")


def _refuse_early(constraint: Constraint | None) -> None:
    """Find a faulty constraint in milliseconds, where loading the model first could take minutes."""
    from guiderail.compiler import build_automaton

    if constraint is not None:
        variables = FlagParser(prog="guiderail")
        add_limit_flags(variables)
        variables.apply_variables()
        build_automaton(constraint, limits_from(variables.parse_args([])))


@contextmanager
def sampler_client(args: argparse.Namespace, constraint: Constraint | None) -> Iterator[tuple[Client, Model]]:
    """Connect to `--address`, or else start the services for the length of the block."""
    from guiderail.client import Client
    from guiderail.client.local import local

    if args.address:
        client = Client(args.address, timeout=None, **asdict(client_access_from(args)))
    else:
        require_sampler_extra()
        _refuse_early(constraint)
        note(f"Loading {args.model or 'the default model'}...")
        client = local(**{name: getattr(args, name) for name in (*_MODEL_FLAGS, "data_dir")})
    with client:
        model = client.model()
        if args.address and args.model not in (None, model.name):
            raise InputError(f"the sampler at {args.address} serves {model.name}, not {args.model}")
        yield client, model
