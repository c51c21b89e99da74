"""The flags that name a constraint, for every command that takes one."""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import Any

from guiderail.cli.files import read_text
from guiderail.cli.model_class import class_from
from guiderail.cli.report import Source
from guiderail.constraints import Choice, Constraint, Grammar, JsonSchema, Regex, StructuralTag
from guiderail.constraints.schema_text import parse_json
from guiderail.replies.tools import read_offer
from guiderail.service.exits import InputError


class _Once(argparse.Action):
    """By default argparse keeps a repeated flag's last value, which would drop a constraint in silence."""

    def __call__(self, parser: argparse.ArgumentParser, args: Any, value: Any, flag: Any = None) -> None:
        if getattr(args, self.dest) is not None:
            parser.error(f"{flag} is given twice; a command takes one constraint")
        setattr(args, self.dest, value)


def add_constraint_flags(parser: argparse.ArgumentParser, *, required: bool) -> None:
    group = parser.add_argument_group("constraint")
    kinds = group.add_mutually_exclusive_group(required=required)
    kinds.add_argument(
        "--regex", action=_Once, metavar="R", help="a regex, as Python's re.fullmatch reads it"
    )
    kinds.add_argument(
        "--choice", action="append", metavar="C", help="a literal text; repeat for each option"
    )
    kinds.add_argument(
        "--json-schema",
        action=_Once,
        metavar="FILE",
        help="a JSON Schema: a file, - for stdin, the JSON, or a Pydantic class as module:Class",
    )
    kinds.add_argument("--grammar", action=_Once, metavar="FILE", help="a Lark or GBNF file, or - for stdin")
    kinds.add_argument(
        "--structural-tag", action=_Once, metavar="FILE", help="a structural tag: a file, - or the JSON"
    )
    # A sampler takes tools beside a constraint. Without one, they are the constraint.
    (kinds if required else group).add_argument(
        "--tools", action=_Once, metavar="FILE", help="a list of OpenAI's tools: a file, - or the JSON"
    )
    group.add_argument("--tool-choice", metavar="C", help="auto (the default), required, or a tool's name")
    group.add_argument("--any-order", action="store_true", help="let required properties come in any order")
    group.add_argument(
        "--exact", action="store_true", help="allow keys that a schema does not mention, and ignore nullable"
    )
    group.add_argument("--compact", action="store_true", help="allow no whitespace between JSON's tokens")
    group.add_argument(
        "--longest-match", action="store_true", help="make a grammar's terminals take all that they can"
    )


def add_quote_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quote-from", metavar="FILE", help='the text that strings with "x-quote" are pieces of'
    )


def quote_source(args: argparse.Namespace) -> str | None:
    return None if args.quote_from is None else read_text(args.quote_from, keep_line_ends=True)


def require_one_stdin(args: argparse.Namespace, other: str | None, name: str) -> None:
    if [other, args.json_schema, args.grammar, args.structural_tag, args.tools, args.quote_from].count(
        "-"
    ) > 1:
        raise InputError(f"stdin can hold the {name} or the constraint, not both")


def _read_json_text(value: str, openers: str) -> Source:
    is_inline = value.lstrip().startswith(tuple(openers))
    return Source(value) if is_inline else Source(read_text(value), value)


def tools_from(args: argparse.Namespace) -> list[Any]:
    """Read the tools, as a list or as a request that has them."""
    if args.tools is None:
        if args.tool_choice is not None:
            raise InputError("--tool-choice goes with --tools")
        return []
    args.constraint_source = _read_json_text(args.tools, "[{")
    tools: Any = parse_json(args.constraint_source.text, "list of tools")
    if isinstance(tools, dict) and "tools" in tools:
        tools = tools["tools"]
    else:
        args.constraint_source = replace(args.constraint_source, root="/tools")
    read_offer(tools, args.tool_choice or "auto")
    return list(tools)


def _schema_from(args: argparse.Namespace) -> str | type:
    if (model := class_from(args.json_schema)) is not None:
        args.constraint_source = None  # the schema's text is not the user's, so a caret in it would not help
        return model
    source = args.constraint_source = _read_json_text(args.json_schema, "{")
    return source.text


def class_of(constraint: Constraint | None) -> Any:
    """Return the constraint's Pydantic class, or None if it has none."""
    schema = constraint.schema if isinstance(constraint, JsonSchema) else None
    return schema if isinstance(schema, type) else None


def constraint_from(args: argparse.Namespace) -> Constraint | None:
    """Read the constraint, and keep its text in `args.constraint_source` for the caret under an error."""
    if args.longest_match and args.grammar is None:
        raise InputError("--longest-match goes with --grammar")
    if args.json_schema is not None:
        return JsonSchema(
            _schema_from(args), any_order=args.any_order, compact=args.compact, exact=args.exact
        )
    if args.any_order or args.compact or args.exact:
        raise InputError("--any-order, --compact and --exact go with --json-schema")
    if args.structural_tag is not None:
        args.constraint_source = _read_json_text(args.structural_tag, "{")
        return StructuralTag(args.constraint_source.text)
    if args.grammar is not None:
        args.constraint_source = Source(read_text(args.grammar), args.grammar)
        return Grammar(args.constraint_source.text, longest_match=args.longest_match)
    if args.regex is not None:
        args.constraint_source = Source(args.regex)
        return Regex(args.regex)
    return None if args.choice is None else Choice(args.choice)
