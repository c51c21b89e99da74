"""Ask a question of each row of a CSV file, an Excel workbook (.xlsx) or a JSON Lines file.

The output has the input's rows in order, each with its `answer` or an `error`. In CSV, a record's fields are
the columns `answer.NAME`. If the command is stopped, run it again, and it goes on where it was. Replies are
greedy, and one that is cut off is an error.

examples:
  guiderail batch mail.csv --output out.csv --prompt '{text}' \\
      --question 'Which team is this for?' --choice billing --choice shipping
  guiderail batch orders.xlsx --output out.csv --prompt 'Extract the order: {mail}' \\
      --json-schema orders:Order
  guiderail batch notes.jsonl --output out.jsonl --prompt 'Extract the details: {note}' \\
      --json-schema booking.json --quote-from '{note}' --confidence
"""

from __future__ import annotations

import argparse
import dataclasses
import re
from contextlib import closing
from itertools import islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guiderail.cli import local_services
from guiderail.cli.batch.answer_columns import WHOLE, Fields, fields_of
from guiderail.cli.batch.cells import as_text
from guiderail.cli.batch.class_digest import class_digest
from guiderail.cli.batch.output import Output, check_output
from guiderail.cli.batch.progress import progress
from guiderail.cli.batch.rows import read_rows
from guiderail.cli.batch.rows.base import ErrorCell, Row, Rows
from guiderail.cli.batch.rows.header import matching
from guiderail.cli.constraint_flags import add_constraint_flags, class_of, constraint_from, tools_from
from guiderail.cli.terminal import note
from guiderail.constraints import Constraint, JsonSchema
from guiderail.constraints.schema_text import parse_json
from guiderail.errors import GuiderailError, ServiceError
from guiderail.replies.reader import Call
from guiderail.service.exits import Exit, InputError
from guiderail.service.flags import FlagParser, whole_number

if TYPE_CHECKING:
    from guiderail.client import Answer, Client
    from guiderail.client.requests import Prompt

_PLACE = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_SETTINGS = (
    *local_services.SAMPLING_FLAGS,
    *("tools", "tool_choice", "reason", "min_confidence", "question", "retries"),
)
_JOB = (
    *_SETTINGS,
    "prompt",
    "system",
    "quote_from",
    "source",
    "confidence",
    "encoding",
    "revision",
    "tool_format",
    "backend",
    "exact",
)
_TO_REVIEW = "overruled", "failed_attempts"
_ROW_FAULTS = (
    "INVALID_ARGUMENT",
    "INTERNAL",
)  # any other failure is the service's, and a later run may not meet it


def add_arguments(parser: FlagParser) -> None:
    local_services.add_sampler_flags(parser)
    add = parser.add_argument
    add("input", metavar="IN", type=Path, help="a CSV or .xlsx file with a header, or JSON Lines")
    add("--output", metavar="OUT", type=Path, required=True, help="a .csv, .tsv or .jsonl file")
    add("--prompt", metavar="P", required=True, help="the question; {name} stands for a column")
    add("--question", metavar="Q", help="decide on a label for each --prompt, which is then just the text")
    add("--system", metavar="S", help="a system message")
    add_source = parser.add_mutually_exclusive_group().add_argument
    add_source("--quote-from", metavar="P", help='the source of strings with "x-quote", such as {text}')
    add_source("--source", metavar="P", help="the same, but shown to the model, and in pieces if it is long")
    add("--reason", action="store_true", help="let the model work each answer out in its own words first")
    add("--confidence", action="store_true", help="add the answer's probability, and each field's")
    add(
        "--min-confidence",
        type=_probability,
        metavar="P",
        help="move optional fields that are less likely to the column left_out",
    )
    add(
        "--retries",
        type=whole_number(0),
        metavar="N",
        default=0,
        help="if a validator of the class refuses an answer, show the model why and ask again, up to N times",
    )
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the one with the prompt's columns)")
    add("--encoding", metavar="E", default="utf-8", help="a text input's (default: %(default)s)")
    add(
        "--concurrency",
        type=whole_number(1, 1024),
        metavar="N",
        default=64,
        help="rows asked at once (default: %(default)s)",
    )
    add_constraint_flags(parser, required=False)
    local_services.add_sampling_flags(parser, temperature=0)


def _probability(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 1")
    return float(text)


def _columns_in(template: str | None) -> list[str]:
    return [found[1] for found in _PLACE.finditer(template or "") if found[1] is not None]


def _shown_columns(args: argparse.Namespace) -> list[str]:
    return _columns_in(args.prompt) + _columns_in(args.source)


def _named_columns(args: argparse.Namespace) -> list[str]:
    return _shown_columns(args) + _columns_in(args.quote_from)


def _filled(template: str, texts: dict[str, str]) -> str:
    return _PLACE.sub(lambda found: found[0][0] if found[1] is None else texts[found[1]], template)


def _prompt(texts: dict[str, str], args: argparse.Namespace, columns: dict[str, str]) -> Prompt | InputError:
    """A row's `texts` and the input's `columns` are both keyed by their names in the templates."""
    for name, text in texts.items():
        if isinstance(text, ErrorCell):
            return InputError(f"the row has the spreadsheet's error {text} in {columns[name]}")
    if not any(texts[name].strip() for name in _shown_columns(args)):
        return InputError(f"the row has nothing in {' or '.join(dict.fromkeys(columns.values()))}")
    messages = [{"role": "system", "content": args.system}] * bool(args.system)
    return [*messages, {"role": "user", "content": _filled(args.prompt, texts)}]


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _SETTINGS}


def _objections(error: GuiderailError) -> str:
    """Return what a class's validators said, if they are the cause of the error."""
    from guiderail.client.asking.retrying import problems_in, summary

    return summary(problems_in(error.__cause__))


def _added(answer: Answer[Any] | GuiderailError, model: Any) -> Row:
    """Return every column that a row could gain. The output takes those that it has."""
    if isinstance(answer, ServiceError) and answer.code not in _ROW_FAULTS:
        raise answer
    if isinstance(answer, GuiderailError):
        if objections := _objections(answer):
            reply = re.sub(r"\n\s*", " ", getattr(answer, "text", ""))
            return {"error": f"{objections.rstrip('.')}. The reply was {reply}"}
        return {"error": str(answer)}
    value = answer.value
    if isinstance(value, list) and value and isinstance(value[0], Call):
        value = [{"name": call.name, "arguments": call.arguments} for call in value]
    elif model is not None:
        try:
            value = value.model_dump(mode="json", by_alias=True)
        except Exception as error:  # a serializer may raise anything
            return {"error": f"the answer {answer.result.text[:300]!r} cannot be written: {error}"}
    remarks = {
        "overruled": [vars(each) | {"probability": round(each.probability, 4)} for each in answer.overruled],
        "failed_attempts": [_objections(each) or str(each) for each in answer.failed_attempts],
    }
    return {
        "answer": value,
        "confidence": round(answer.confidence, 4),
        "field_confidence": {path: round(chance, 4) for path, chance in answer.field_confidence.items()},
        "left_out": {
            path: {"value": each.value, "confidence": round(each.confidence, 4)}
            for path, each in answer.left_out.items()
        },
        "budget_narrowed": answer.result.budget_narrowed,
    } | {name: entries for name, entries in remarks.items() if entries}


def _answer(client: Client, wanted: Any, rows: Rows, output: Output, args: argparse.Namespace) -> None:
    columns = {name: matching(name, rows.columns)[0] for name in _named_columns(args)}

    def texts_of(row: Row) -> dict[str, str]:
        return {name: as_text(row.get(column)) for name, column in columns.items()}

    asked, written = tee(islice(rows, output.done, None))
    settings = _settings(args)
    if source := args.source or args.quote_from:  # a copy that nothing read would keep every row in memory
        asked, quoted = tee(asked)
        settings["source" if args.source else "quote_from"] = (
            _filled(source, texts_of(row)) for row in quoted
        )
    answers = client.ask_each(
        (_prompt(texts_of(row), args, columns) for row in asked),
        wanted,
        confidence=args.confidence,
        concurrency=args.concurrency,
        detailed=True,
        **settings,
    )
    with closing(answers), progress(output.done, rows.total) as advance:
        for answer, row in zip(answers, written, strict=True):
            output.write(row, _added(answer, class_of(wanted)))
            advance()


def _fields(constraint: Constraint | None, args: argparse.Namespace) -> Fields:
    """Return the columns that an answer takes in a table."""
    if model := class_of(constraint):
        try:  # this schema has the computed fields, and the names under which all are written
            schema = model.model_json_schema(mode="serialization", by_alias=True)
        except Exception as error:  # a class's own hooks may raise anything
            raise InputError(f"Pydantic cannot say how {model.__name__} is written: {error}") from None
        return fields_of(schema, is_exact=False, has_tools=bool(args.tools))
    if isinstance(constraint, JsonSchema):
        return fields_of(parse_json(constraint.text), is_exact=args.exact, has_tools=bool(args.tools))
    return WHOLE


def _facts(constraint: Constraint | None, rows: Rows, args: argparse.Namespace) -> dict[str, Any]:
    """Return what the answers depend on, other than the model. A resumed run must have the same."""
    facts = {"input": rows.digest()}
    fields = dataclasses.asdict(constraint) if constraint else {}
    fields.pop("exact", None)  # it is among the flags
    if model := class_of(constraint):
        fields["schema"], facts["version of the class"] = model.__qualname__, class_digest(model)
    facts["constraint"] = as_text(constraint and [type(constraint).__name__, *fields.values()])
    return facts | {f"--{name.replace('_', '-')}": getattr(args, name) for name in _JOB}


def _counts(output: Output) -> str:
    """Say how many rows have an error, and how many have an answer that should be checked."""
    text = f"{output.filled['error']:,} of them with an error"
    doubts = [f"{output.filled[name]:,} with {name}" for name in _TO_REVIEW if output.filled[name]]
    return f"{text}. Rows to review: {', '.join(doubts)}" if doubts else text


def run(args: argparse.Namespace) -> Exit:
    from guiderail.client.asking.items import question_and_sources

    check_output(args.output, args.input)
    args.tools, constraint = tools_from(args), constraint_from(args)
    if not _shown_columns(args):
        raise InputError("--prompt names no column, so every row would get one answer: write it as {name}")
    for flag, template in ("--quote-from", args.quote_from), ("--source", args.source):
        if template is not None and not _columns_in(template):
            raise InputError(f"{flag} names no column: write it as {{name}}")
    if args.reason and not (constraint or args.tools):
        raise InputError("--reason goes with a constraint")
    if args.retries and not class_of(constraint):
        raise InputError("--retries is for a class's validators, so it goes with --json-schema module:Class")
    # This refuses settings that do not go together, before a model is loaded or the output is touched.
    wanted = constraint or str
    sources = {"source": args.source, "quote_from": args.quote_from}
    question_and_sources(wanted, _settings(args) | sources, is_scored=args.confidence)
    rows = read_rows(args.input, _named_columns(args), encoding=args.encoding, sheet=args.sheet)
    optional = {
        "confidence": args.confidence,
        "field_confidence": args.confidence,
        "left_out": args.min_confidence,
        "budget_narrowed": args.finish_in_budget,
        "failed_attempts": args.retries,
    }
    others = [name for name, is_wanted in optional.items() if is_wanted]
    others += ["overruled"] * bool((constraint or args.tools) and not args.question) + ["error"]
    fields, facts = _fields(constraint, args), _facts(constraint, rows, args)

    with Output(args.output, rows, fields, others, facts) as output:
        output.job.require_same({"model": args.model} if args.model else {})
        if not args.address:  # a batch keeps its model, whatever the default has become
            args.model = output.job.begun.get("model", args.model)
        if output.done:
            note(f"{args.output} has {output.done:,} of the {rows.total:,} rows already.")
        if output.done < rows.total:
            with local_services.sampler_client(args, constraint) as (client, model):
                output.job.require_same({"model": model.name, "dtype": model.dtype})
                _answer(client, wanted, rows, output, args)
        output.begin()
    note(f"{args.output} has all {output.done:,} rows, {_counts(output)}.")
    return Exit.NO if output.filled["error"] else Exit.OK
