"""Generate text that matches a constraint. The text goes to stdout, and all else to stderr.
If the text is cut off, the exit status is 1.

Without --address, this starts the indexer and the sampler, and stops them afterwards. To load the model
only once, run `guiderail serve` and pass its address.

examples:
  guiderail generate --regex 'The capital is [A-Z][a-z]+[.]' 'What is the capital of Portugal?'
  guiderail generate --choice yes --choice no 'Is the sea salty?'
  guiderail generate --json-schema person.json --address 127.0.0.1:50051 'Invent a person.'
  guiderail generate --tools tools.json 'What is 37 times 21?'
"""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from guiderail.cli import local_services
from guiderail.cli.constraint_flags import (
    add_constraint_flags,
    add_quote_flag,
    class_of,
    constraint_from,
    quote_source,
    require_one_stdin,
    tools_from,
)
from guiderail.cli.files import read_text
from guiderail.cli.terminal import add_json_flag, note, print_json, write_text
from guiderail.constraints import Constraint, JsonSchema
from guiderail.errors import AnswerError, ServiceError
from guiderail.service.exits import Exit, InputError
from guiderail.service.flags import FlagParser

if TYPE_CHECKING:
    from guiderail.client import Client, Model, Result


def add_arguments(parser: FlagParser) -> None:
    local_services.add_sampler_flags(parser)
    add = parser.add_argument
    add("prompt", metavar="PROMPT", help="the prompt, or - to read it from stdin")
    add("--raw", action="store_true", help="continue the prompt as it stands, without the chat template")
    add_quote_flag(parser)
    add_json_flag(parser)
    add_constraint_flags(parser, required=False)
    local_services.add_sampling_flags(parser, temperature=1)


def _generate(
    client: Client, model: Model, prompt: str, constraint: Constraint | None, args: argparse.Namespace
) -> Result:
    as_chat = not args.raw and (model.has_chat_template or args.schema_in_prompt or args.tools)
    chunks = client.stream(
        [{"role": "user", "content": prompt}] if as_chat else prompt,
        constraint,
        tools=args.tools,
        tool_choice=args.tool_choice,
        quote_from=args.quote_from,
        **{name: getattr(args, name) for name in local_services.SAMPLING_FLAGS},
    )
    result = None
    with chunks:
        for chunk in chunks:  # to the stream's end, or the sampler would count the call as cancelled
            if not args.json:
                ends_line = chunk.result is not None and (chunk.result.text or not chunk.result.tool_calls)
                write_text(chunk.text + "\n" * bool(ends_line))
            result = chunk.result
    if result is None:
        raise ServiceError("the stream ended before its last chunk")
    return result


def run(args: argparse.Namespace) -> Exit:
    require_one_stdin(args, args.prompt, "prompt")
    args.tools, constraint = tools_from(args), constraint_from(args)
    if args.tools and args.raw:
        raise InputError("--tools needs a chat, so it cannot go with --raw")
    prompt = read_text("-") if args.prompt == "-" else args.prompt
    if not prompt:
        raise InputError("the prompt is empty")
    if args.schema_in_prompt and (args.raw or not isinstance(constraint, JsonSchema)):
        raise InputError("--schema-in-prompt goes with --json-schema, and not with --raw")
    args.quote_from = quote_source(args)
    with local_services.sampler_client(args, constraint) as (client, model):
        result = _generate(client, model, prompt, constraint, args)
    is_cut = result.finish_reason == "length"
    calls = [] if is_cut else [{"name": call.name, "arguments": call.arguments} for call in result.calls]
    if args.json:
        names = (
            "text",
            "token_ids",
            "finish_reason",
            "cut_by",
            "prompt_tokens",
            "completion_tokens",
            "budget_narrowed",
        )
        report = {name: getattr(result, name) for name in (*names, "reasoning")} | {"calls": calls}
        report["overruled"] = [*map(vars, result.overruled)]
        if args.quote_from is not None:
            report["quotes"] = [
                {"text": each, "start": each.start, "end": each.end} for each in result.quotes
            ]
        print_json(report)
    else:
        for call in calls:
            print_json(call)
    for place in result.overruled:
        where = f" at {json.dumps(place.path, ensure_ascii=False)}" if place.path else ""
        note(f"The model was overruled{where}: it wanted {json.dumps(place.wanted, ensure_ascii=False)}.")
    if result.budget_narrowed:
        note("The text was changed to fit; --max-tokens allows more.")
    try:
        result.require_finished()
    except AnswerError as error:
        note(f"No whole answer: {error}.")
        return Exit.NO
    if class_of(constraint) and not calls:
        try:
            _ = result.parsed
        except Exception as error:  # a validator may raise anything
            from guiderail.client.asking.retrying import problems_in, summary

            note(f"The class refuses the reply: {summary(problems_in(error)) or repr(error)}")
            return Exit.NO
    return Exit.OK
