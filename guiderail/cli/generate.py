"""Generate text that matches a constraint. The text goes to stdout, and all else to stderr.

Without --address, this starts the indexer and the sampler, and stops them afterwards. To load the model
only once, run `guiderail serve` and pass its address.

examples:
  guiderail generate --regex '[0-9]{4}' 'In what year did the Berlin Wall fall?'
  guiderail generate --choice yes --choice no 'Is the sea salty?'
  guiderail generate --json-schema person.json --address 127.0.0.1:50051 'Invent a person.'
  guiderail generate --tools tools.json --model ibm-granite/granite-4.0-350m 'What is 37 times 21?'
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from guiderail.cli import local_services
from guiderail.cli.constraint_flags import (
    add_constraint_flags,
    constraint_from,
    require_one_stdin,
    tools_from,
)
from guiderail.cli.files import read_text
from guiderail.cli.terminal import add_json_flag, note, print_json, write_text
from guiderail.constraints import Constraint, JsonSchema
from guiderail.errors import ServiceError
from guiderail.service.exits import Exit, InputError
from guiderail.service.extras import require_sampler_extra
from guiderail.service.flags import (
    FlagParser,
    add_client_flags,
    add_limit_flags,
    client_access_from,
    limits_from,
    whole_number,
)
from guiderail.service.processes import start_indexer

if TYPE_CHECKING:
    from guiderail.client import Client, Result


def add_arguments(parser: FlagParser) -> None:
    parser.add_argument("--address", metavar="A", help="use the sampler at this host:port, and start none")
    local_services.add_model_flags(parser)
    add_client_flags(parser)
    parser.apply_variables()  # to the flags above, which say where the model is
    parser.add_argument("prompt", metavar="PROMPT", help="the prompt, or - to read it from stdin")
    add_json_flag(parser)
    add_constraint_flags(parser, required=False)
    add = parser.add_argument_group("generation").add_argument
    add("--raw", action="store_true", help="continue the prompt as it stands, without the chat template")
    add("--max-tokens", type=whole_number(1), metavar="N", help="default: 256, or what the constraint needs")
    add("--seed", type=int, metavar="S", help="the same seed gives the same text")
    add("--temperature", type=float, metavar="T", help="0 takes the likeliest token (default: 1)")
    add("--top-k", type=whole_number(0), metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw from the likeliest tokens that reach probability P")
    add("--schema-in-prompt", action="store_true", help="show the model the schema and its descriptions")


def _refuse_early(constraint: Constraint | None) -> None:
    """Find a faulty constraint in milliseconds, where loading the model first could take minutes."""
    from guiderail.compiler import build_automaton

    if constraint is not None:
        variables = FlagParser(prog="guiderail generate")
        add_limit_flags(variables)
        variables.apply_variables()
        build_automaton(constraint, limits_from(variables.parse_args([])))


@contextmanager
def _local_client(args: argparse.Namespace) -> Iterator[Client]:
    from guiderail.client import Client

    token = secrets.token_urlsafe()  # these services are this command's alone
    level = os.environ.get("GUIDERAIL_LOG_LEVEL") or "warning"
    shared = ["--log-format=text", f"--log-level={level}", "--drain-seconds=0"]
    indexer_flags = [*shared, *local_services.pass_on(args, ["data_dir"])]
    sampler_flags = [*shared, *local_services.pass_on(args, local_services.MODEL_FLAGS)]
    note(f"Loading {args.model or 'the default model'}...")
    with start_indexer(indexer_flags, token) as indexer:
        sampler = local_services.load_sampler(sampler_flags, token, indexer, token)
        try:
            with Client(sampler.address, token=token, timeout=None) as client:
                yield client
        except ServiceError:
            sampler.require_running()  # its death, if that is the cause, says more
            raise
        finally:
            sampler.kill()  # it has nothing to save, and torch takes seconds to unload


def _generate(client: Client, prompt: str, constraint: Constraint | None, args: argparse.Namespace) -> Result:
    model = client.model()
    if args.address and args.model not in (None, model.name):
        raise InputError(f"the sampler at {args.address} serves {model.name}, not {args.model}")
    as_chat = not args.raw and (model.has_chat_template or args.schema_in_prompt or args.tools)
    chunks = client.stream(
        [{"role": "user", "content": prompt}] if as_chat else prompt,
        constraint,
        max_tokens=args.max_tokens,
        seed=args.seed,
        temperature=args.temperature,
        top_k=args.top_k,
        top_p=args.top_p,
        schema_in_prompt=args.schema_in_prompt,
        tools=args.tools,
        tool_choice=args.tool_choice,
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
    if args.address:
        from guiderail.client import Client

        with Client(args.address, timeout=None, **dataclasses.asdict(client_access_from(args))) as client:
            result = _generate(client, prompt, constraint, args)
    else:
        require_sampler_extra()
        _refuse_early(constraint)
        with _local_client(args) as client:
            result = _generate(client, prompt, constraint, args)
    calls = [{"name": call.name, "arguments": call.arguments} for call in result.calls]
    if args.json:
        names = (
            "text",
            "token_ids",
            "finish_reason",
            "prompt_tokens",
            "completion_tokens",
            "budget_narrowed",
        )
        print_json(
            {name: getattr(result, name) for name in names} | {"reasoning": result.reasoning, "calls": calls}
        )
    else:
        for call in calls:
            print_json(call)
    if result.finish_reason == "length":
        note(f"The text was cut off after {result.completion_tokens} tokens; --max-tokens allows more.")
    return Exit.OK
