"""The `guiderail` command.

Each subcommand is a module of this package with `add_arguments(parser)` and `run(args) -> Exit`, and its
docstring is its help. Only the chosen one is imported, and it imports numpy and gRPC inside `run`, so
that `--help` is quick. Errors are reported here, once, for all of them.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from guiderail.cli.report import report_error
from guiderail.errors import GuiderailError
from guiderail.service.escapes import printable
from guiderail.service.exits import EXIT_HELP, Exit, exit_for
from guiderail.service.flags import FlagParser

COMMANDS = {
    "generate": "generate text that matches a constraint",
    "batch": "ask a question of each row of a CSV, Excel or JSON Lines file",
    "serve": "run the indexer and the sampler on this machine",
    "check": "show whether a text matches a constraint, and where it fails",
    "explain": "show a constraint's allowed tokens and sample matches, without a model",
    "snapshot": "precompile a file of constraints into a snapshot",
    "store": "show, verify or prune a store",
}


class _Parser(FlagParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(Exit.BAD_INPUT, f"{self.prog}: error: {printable(message)}\nTry '{self.prog} --help'.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"guiderail {version('guiderail')}")
        parser.exit()


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="guiderail",
        description="Make a language model's output match a regex, choices, a JSON Schema or a grammar.",
        epilog=f"example:\n  guiderail generate --regex '[0-9]{{4}}' 'The year is '\n\n{EXIT_HELP}",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, epilog=EXIT_HELP)
        if argv and argv[0] == name:
            module = import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            command.set_defaults(run=module.run, json=False, constraint_source=None, quote_from=None)
            module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if sys.platform == "win32":  # pip refuses to install it there, but a checkout can still be run.
        print("guiderail does not run on Windows. Use WSL 2.", file=sys.stderr)
        return Exit.BAD_INPUT
    argv = sys.argv[1:] if argv is None else argv
    args = _parser(argv).parse_args(argv or ["--help"])
    try:
        status = int(args.run(args))
        sys.stdout.flush()
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return Exit.INTERRUPTED
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.READER_LEFT
    except (GuiderailError, OSError) as error:
        report_error(error, args.constraint_source, as_json=args.json)
        return exit_for(error)
    return status
