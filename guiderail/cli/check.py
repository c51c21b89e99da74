"""Show whether a text matches a constraint. If not, show where it fails and what was expected there.

The verdict is the one that generation enforces, so it includes the order and spelling of JSON.

examples:
  guiderail check --regex '[0-9]{4}-[0-9]{2}' 2024-1x
  guiderail check --json-schema person.json --file answer.json
  guiderail check --tools tools.json --model ibm-granite/granite-4.0-350m --file reply.txt
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from guiderail.cli.constraint_flags import (
    add_constraint_flags,
    add_quote_flag,
    constraint_from,
    quote_source,
    require_one_stdin,
    tools_from,
)
from guiderail.cli.files import read_text
from guiderail.cli.terminal import add_json_flag, excerpt, note, print_json, write_text
from guiderail.constraints import Constraint, Grammar, JsonSchema, StructuralTag
from guiderail.constraints.schema_text import parse_json
from guiderail.errors import ConstraintError
from guiderail.limits import Limits
from guiderail.replies.known import TOOL_FORMAT_HELP
from guiderail.service.escapes import printable
from guiderail.service.exits import Exit, InputError
from guiderail.service.flags import add_limit_flags, limits_from

if TYPE_CHECKING:
    from guiderail.explain.mismatch import Mismatch
    from guiderail.vocabulary.vocabulary import Vocabulary

_MOST_NOTES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_arguments(parser, required=True)
    parser.add_argument(
        "--model", metavar="M", help="for --tools, or a constraint that names tokens: whose they are"
    )
    add_model_details(parser)
    add_json_flag(parser)
    add_constraint_flags(parser, required=True)
    add_limit_flags(parser)


def add_text_arguments(parser: argparse.ArgumentParser, *, required: bool) -> None:
    texts = parser.add_mutually_exclusive_group(required=required)
    texts.add_argument("text", nargs="?", metavar="TEXT", help="the text")
    texts.add_argument("--file", help="read the text from a file, or from stdin for -")
    add_quote_flag(parser)


def add_model_details(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--revision", help="the model's branch, tag or commit")
    parser.add_argument("--tool-format", metavar="F", help=TOOL_FORMAT_HELP)


def read_constraint(args: argparse.Namespace) -> Constraint:
    require_one_stdin(args, args.file, "text")
    tools, constraint = tools_from(args), constraint_from(args)
    if isinstance(constraint, JsonSchema):
        _note_misspellings(constraint)
    if constraint is not None:
        return constraint
    if args.model is None:
        raise InputError("--tools needs --model, whose template says how a call is written")
    from guiderail.replies.calls import ToolCalls

    choice = args.tool_choice or "auto"
    return ToolCalls(tools, args.model, choice, format=args.tool_format, revision=args.revision)


def _note_misspellings(constraint: JsonSchema) -> None:
    from guiderail.syntax.schema.diagnosis import misspellings

    with suppress(ConstraintError, RecursionError):  # compiling reports those
        for line in islice(misspellings(parse_json(str(constraint.schema))), _MOST_NOTES):
            note(printable(f"guiderail: warning: {line}"))


def judge(args: argparse.Namespace, find: Callable[[str], Mismatch | None]) -> tuple[str, Mismatch | None]:
    """Return the text and where it fails.

    Editors add a line end to a file, and may write CRLF. So a file that fails as it is gets tried without
    those, and the reading that gets furthest is reported.
    """
    if args.file is None:
        return args.text, find(args.text)
    exact = read_text(args.file, keep_line_ends=True)
    plain = exact.replace("\r\n", "\n")
    failures = []
    for text in dict.fromkeys((exact, plain, plain.removesuffix("\n"), plain.rstrip("\n"))):
        mismatch = find(text)
        if mismatch is None:
            changes = ["with LF for CRLF"] * (text != exact and "\n" in text and plain != exact)
            changes += ["without its last line end"] * (text != exact and text != plain)
            if changes:
                note(f"guiderail: the file is read {' and '.join(changes)}")
            return text, None
        failures.append((text, mismatch))
    return max(reversed(failures), key=lambda failure: (failure[1].line, failure[1].column))


def describe_mismatch(text: str, mismatch: Mismatch) -> list[str]:
    found = "the text ends too soon" if mismatch.found is None else f"unexpected {mismatch.found!r}"
    pointer = "" if mismatch.pointer is None else f", at {mismatch.pointer or 'the root'}"
    *others, last = mismatch.expected
    return [
        printable(f"no match: {found} in line {mismatch.line}, column {mismatch.column}{pointer}"),
        excerpt(text, mismatch.position),
        printable(f"expected {', '.join(others)}{' or ' * bool(others)}{last}"),
        *([f"hint: {mismatch.hint}"] if mismatch.hint else []),
    ]


def finder(
    constraint: Constraint, limits: Limits, vocabulary: Callable[[], Vocabulary], quote_from: str | None
) -> Callable[[str], Mismatch | None]:
    """The vocabulary is asked for only if the verdict depends on it."""
    from guiderail.compiler import build_automaton
    from guiderail.explain.mismatch import find_mismatch, find_token_mismatch, with_source
    from guiderail.index.index import Index

    if isinstance(constraint, StructuralTag | Grammar):
        automaton = build_automaton(constraint, limits)
        if automaton.needs_tokenizer:
            return partial(
                find_token_mismatch, with_source(Index(automaton, vocabulary(), limits), quote_from)
            )
    return partial(find_mismatch, constraint, limits=limits, quote_from=quote_from)


def _vocabulary(args: argparse.Namespace) -> Vocabulary:
    from guiderail.vocabulary.vocabulary import Vocabulary

    if args.model is None:
        raise InputError("this constraint names or counts tokens, so --model must say whose")
    return Vocabulary.from_pretrained(args.model, revision=args.revision)


def run(args: argparse.Namespace) -> Exit:
    find = finder(read_constraint(args), limits_from(args), partial(_vocabulary, args), quote_source(args))
    text, mismatch = judge(args, find)
    if args.json:
        print_json({"matches": mismatch is None, "mismatch": mismatch and asdict(mismatch)})
    else:
        write_text("\n".join(describe_mismatch(text, mismatch) if mismatch else ["match"]) + "\n")
    return Exit.NO if mismatch else Exit.OK
