"""Command-line flags that are also GUIDERAIL_* variables, and the groups of flags that services share.

`--data-dir` is `GUIDERAIL_DATA_DIR`. A flag beats its variable, and an empty variable counts as unset.
A token is never a flag's value, as other users can read a command line.
"""

from __future__ import annotations

import argparse
import dataclasses
import math
import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from guiderail.limits import Limits

if TYPE_CHECKING:
    from guiderail.service.access import ClientAccess, ServerAccess

_Settings = TypeVar("_Settings")
_TRUTH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


def whole_number(low: int, high: int | None = None) -> Callable[[str], int]:
    """An argparse type for the integers from `low` to `high`."""

    def parse(text: str) -> int:
        try:
            value = int(text)
        except ValueError:
            value = low - 1
        if value < low or (high is not None and value > high):
            span = f"of at least {low}" if high is None else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {span}")
        return value

    return parse


port_number = whole_number(0, 65535)


def seconds(text: str) -> float:
    """An argparse type for a time."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return value


def byte_size(text: str) -> int:
    """An argparse type for sizes such as 4096, 500MB, 1.5GiB and Kubernetes' 2Gi."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if found is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 500MB or 2GiB")
    number, unit, binary = found.groups()
    return int(float(number) * (1024 if binary else 1000) ** ("kmgt".index(unit) + 1 if unit else 0))


def _from_variable(action: argparse.Action, text: str) -> object:
    if action.nargs == 0:
        if text.lower() not in _TRUTH:
            raise ValueError(f"{text!r} is neither true nor false")
        if isinstance(action, argparse.BooleanOptionalAction):
            return _TRUTH[text.lower()]
        return action.const if _TRUTH[text.lower()] else action.default
    value = action.type(text) if callable(action.type) else text
    if action.choices is not None and value not in action.choices:
        raise ValueError(f"{text!r} is not one of {', '.join(map(str, action.choices))}")
    return value


class FlagParser(argparse.ArgumentParser):
    """A parser whose flags can be set by variables.

    Attributes:
        flags: By long name, those added to it or to its argument groups. argparse has no public list.
    """

    def __init__(self, **settings: Any) -> None:
        self.flags: dict[str, argparse.Action] = {}
        # An abbreviated flag in someone's script would break when a flag is added.
        super().__init__(allow_abbrev=False, **settings)

    def add_argument(self, *names: str, **settings: Any) -> argparse.Action:
        return self._listed(super().add_argument(*names, **settings))

    def add_argument_group(self, *arguments: Any, **settings: Any) -> Any:
        group: Any = super().add_argument_group(*arguments, **settings)
        add = group.add_argument
        group.add_argument = lambda *names, **settings: self._listed(add(*names, **settings))
        return group

    def _listed(self, action: argparse.Action) -> argparse.Action:
        name = next((name for name in action.option_strings if name.startswith("--")), "")
        if name not in ("", "--help", "--version"):
            self.flags[name] = action
        return action

    def apply_variables(self) -> None:
        """Make each flag's variable its default, for the flags added so far."""
        for name, action in self.flags.items():
            variable = "GUIDERAIL_" + name[2:].upper().replace("-", "_")
            if text := os.environ.get(variable):
                try:
                    action.default, action.required = _from_variable(action, text), False
                except (ValueError, argparse.ArgumentTypeError) as error:
                    self.error(f"{variable}: {error}")


def parse_flags(parser: FlagParser, argv: Sequence[str] | None = None) -> argparse.Namespace:
    """Parse a service's command line and environment."""
    parser.epilog = parser.epilog or "Every flag is also a variable: --log-level is GUIDERAIL_LOG_LEVEL."
    parser.apply_variables()
    return parser.parse_args(argv)


def add_setting_flags(parser: argparse.ArgumentParser, title: str, kind: type[Any]) -> None:
    """Add a flag for each field of a dataclass whose fields are texts and counts made with `setting`."""
    group = parser.add_argument_group(title)
    for setting in dataclasses.fields(kind):
        is_text = isinstance(setting.default, str)
        group.add_argument(
            "--" + setting.name.replace("_", "-"),
            type=str if is_text else whole_number(1 if setting.default else 0),
            default=setting.default,
            metavar=None if is_text else "N",
            # The default is spelt out, so that the help stays true if a command makes the default None.
            help=setting.metadata["help"]
            + (f" (default: {setting.default})" if setting.default != "" else ""),
        )


def settings_from(flags: argparse.Namespace, kind: type[_Settings]) -> _Settings:
    settings = dataclasses.fields(cast(Any, kind))
    return kind(**{setting.name: getattr(flags, setting.name) for setting in settings})


def add_limit_flags(parser: argparse.ArgumentParser) -> None:
    add_setting_flags(parser, "limits on a constraint", Limits)


def limits_from(flags: argparse.Namespace) -> Limits:
    return settings_from(flags, Limits)


def add_server_flags(parser: argparse.ArgumentParser, default_port: int) -> None:
    """The flags that `guiderail.service.server.Server` reads."""
    add = parser.add_argument_group("serving").add_argument
    add("--host", default="127.0.0.1", help="address to bind (default: %(default)s)")
    add(
        "--port", type=port_number, default=default_port, help="gRPC port; 0 picks one (default: %(default)s)"
    )
    add(
        "--health-port", type=port_number, metavar="PORT", help="plaintext gRPC port that serves health alone"
    )
    add("--metrics-port", type=port_number, metavar="PORT", help="HTTP port for Prometheus' /metrics")
    add("--port-file", metavar="FILE", help="write the bound ports to this file, as JSON")
    add(
        "--parent-pid",
        type=whole_number(1),
        metavar="PID",
        help="exit when this process, the parent, is gone",
    )
    add(
        "--drain-seconds",
        type=seconds,
        default=30.0,
        metavar="S",
        help="time for running calls to finish after SIGTERM (default: %(default)s)",
    )
    add(
        "--max-message-bytes",
        type=byte_size,
        default="16MiB",
        metavar="SIZE",
        help="largest request (default: %(default)s)",
    )
    add(
        "--log-level",
        choices=["debug", "info", "warning", "error"],
        default="info",
        help="default: %(default)s",
    )
    add("--log-format", choices=["json", "text"], default="json", help="default: %(default)s")
    add = parser.add_argument_group("access, on every port but the health port").add_argument
    add("--tls-cert", metavar="FILE", help="serve TLS with this PEM certificate chain")
    add("--tls-key", metavar="FILE", help="the certificate's private key")
    add("--tls-client-ca", metavar="FILE", help="require a client certificate signed by this CA")
    add(
        "--token-file", metavar="FILE", help="require this bearer token (or set GUIDERAIL_TOKEN to the token)"
    )


def server_access_from(flags: argparse.Namespace) -> ServerAccess:
    from guiderail.service.access import ServerAccess, read_token  # --help need not load gRPC

    return ServerAccess(
        tls_cert=flags.tls_cert,
        tls_key=flags.tls_key,
        tls_client_ca=flags.tls_client_ca,
        token=read_token(flags.token_file),
    )


def add_client_flags(parser: argparse.ArgumentParser, prefix: str = "") -> None:
    """Flags for calling a service. With the prefix "indexer-" they are `--indexer-tls-ca` and so on."""
    add = parser.add_argument_group(f"access to the {prefix.rstrip('-') or 'service'}").add_argument
    add(f"--{prefix}tls", action="store_true", help="use TLS, trusting the system's roots")
    add(f"--{prefix}tls-ca", metavar="FILE", help="use TLS, trusting this PEM CA")
    add(f"--{prefix}tls-cert", metavar="FILE", help="client certificate, for mutual TLS")
    add(f"--{prefix}tls-key", metavar="FILE", help="the client certificate's private key")
    add(f"--{prefix}tls-server-name", metavar="NAME", help="name to expect in the server's certificate")
    add(f"--{prefix}token-file", metavar="FILE", help="bearer token to send (default: $GUIDERAIL_TOKEN)")


def client_access_from(flags: argparse.Namespace, prefix: str = "") -> ClientAccess:
    """With a prefix, the token is the first of the prefixed file, variable, and the server's own token."""
    from guiderail.service.access import ClientAccess, read_token

    stem = prefix.replace("-", "_")
    names = ("tls", "tls_ca", "tls_cert", "tls_key", "tls_server_name")
    token = read_token(getattr(flags, f"{stem}token_file"), f"GUIDERAIL_{stem.upper()}TOKEN")
    token = token or read_token(getattr(flags, "token_file", None))
    return ClientAccess(token=token, **{name: getattr(flags, stem + name) for name in names})
