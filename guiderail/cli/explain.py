"""Show what a constraint allows, token by token. Only the model's tokenizer is loaded.

It gives sample matches, the automaton of a regex or of choices with each state's tokens, and, for a
text, the tokens allowed at each step. The text is cut into the longest tokens that are allowed.

examples:
  guiderail explain --regex '[0-9]{4}-[0-9]{2}' 2024-10
  guiderail explain --regex '([0-9]*)?\\.?[0-9]*' --token A --token . --token 42 --token .2 --token 1
  guiderail explain --choice yes --choice no --dot | dot -Tsvg > automaton.svg
"""

from __future__ import annotations

import argparse
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from guiderail.cli.check import (
    add_model_details,
    add_text_arguments,
    describe_mismatch,
    finder,
    judge,
    read_constraint,
)
from guiderail.cli.constraint_flags import add_constraint_flags, quote_source
from guiderail.cli.terminal import add_json_flag, note, print_json, write_text
from guiderail.constraints import Choice, Constraint, Regex
from guiderail.errors import ConstraintError
from guiderail.explain.notation import describe_token
from guiderail.limits import Limits
from guiderail.service.escapes import printable
from guiderail.service.exits import Exit, InputError
from guiderail.service.flags import add_limit_flags, limits_from, whole_number
from guiderail.service.sampler_settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from guiderail.explain.figure import Figure
    from guiderail.explain.tokens import Allowed, Explorer, Step
    from guiderail.vocabulary.vocabulary import Vocabulary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_text_arguments(parser, required=False)
    vocabulary = parser.add_mutually_exclusive_group()
    vocabulary.add_argument(
        "--model", default=DEFAULT_MODEL, metavar="M", help="hub id, folder or tokenizer.json (%(default)s)"
    )
    vocabulary.add_argument(
        "--token", action="append", metavar="T", help="a toy vocabulary; repeat for each token"
    )
    add_model_details(parser)
    count = partial(parser.add_argument, type=whole_number(0, 1_000_000), metavar="N")
    count("--samples", default=5, help="sample matches to draw (%(default)s)")
    count("--show-tokens", default=6, help="tokens to show of each state (%(default)s)")
    count("--show-states", default=20, help="states of the automaton to show (%(default)s)")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="seed of the samples (%(default)s)")
    parser.add_argument("--dot", action="store_true", help="write only the automaton, for Graphviz")
    add_json_flag(parser)
    add_constraint_flags(parser, required=True)
    add_limit_flags(parser)


def _vocabulary(args: argparse.Namespace) -> Vocabulary:
    from guiderail.vocabulary.vocabulary import Vocabulary

    if args.token is None:
        return Vocabulary.from_pretrained(args.model, revision=args.revision)
    tokens = [token.encode(errors="surrogateescape") for token in args.token]
    return Vocabulary.from_tokens([*tokens, None], eos_ids=[len(tokens)])


def _describe(vocabulary: Vocabulary, allowed: Allowed | None) -> str:
    if allowed is None:
        return "not reached by these tokens"
    if not allowed.count:
        return "EOS only"
    shown = [describe_token(vocabulary.spelling(token_id)) for token_id in allowed.examples]
    shown += ["..."] * (0 < len(shown) < allowed.count)
    count = f"{allowed.count:,} token{'s' * (allowed.count > 1)}{' and EOS' * allowed.eos}"
    return f"{count}: {' '.join(shown)}" if shown else count


def _figure(constraint: Constraint, explorer: Explorer, most_states: int, limits: Limits) -> Figure | None:
    from guiderail.explain.figure import figure_of

    if not isinstance(constraint, Regex | Choice) or not most_states:
        return None
    try:
        return figure_of(constraint, explorer, most_states, limits)
    except ConstraintError:
        note(f"guiderail: the automaton is too large to draw (max_fsm_states = {limits.max_fsm_states})")
        return None


def _step_lines(steps: list[Step], vocabulary: Vocabulary) -> list[str]:
    taken = [
        "" if step.token_id is None else describe_token(vocabulary.spelling(step.token_id)) for step in steps
    ]
    widest = max(map(len, ["takes", *taken]))
    rows = zip(taken, [_describe(vocabulary, step.allowed) for step in steps], strict=True)
    lines = [f"{number:>6}  {token:<{widest}}  {allowed}" for number, (token, allowed) in enumerate(rows, 1)]
    return [f"  step  {'takes':<{widest}}  out of", *lines]


def _token_texts(report: dict[str, Any], vocabulary: Vocabulary) -> dict[int, str]:
    """Return the text of each token that a JSON report names."""
    rows = (report["steps"] or []) + (report["automaton"]["states"] if report["automaton"] else [])
    named = {
        one for row in rows if row["allowed"] for one in (*row["allowed"]["examples"], row.get("token_id"))
    }
    return {one: vocabulary.spelling(one).decode(errors="backslashreplace") for one in sorted(named - {None})}


def run(args: argparse.Namespace) -> Exit:
    from guiderail.compiler import build_automaton
    from guiderail.explain.figure import as_dot, as_text
    from guiderail.explain.mismatch import with_source
    from guiderail.explain.tokens import Explorer
    from guiderail.index.index import Index

    constraint, limits = read_constraint(args), limits_from(args)
    has_text = args.text is not None or args.file is not None
    if args.dot and (args.json or has_text or not isinstance(constraint, Regex | Choice)):
        raise InputError("--dot draws a regex or choices, with no text and no --json")
    automaton = build_automaton(constraint, limits)  # a bad constraint fails before any download
    vocabulary = _vocabulary(args)
    source = quote_source(args)
    explorer = Explorer(with_source(Index(automaton, vocabulary, limits), source), args.show_tokens)
    describe = partial(_describe, vocabulary)
    figure = _figure(constraint, explorer, args.show_states, limits)
    if args.dot:
        if figure is None:
            raise InputError("there is no automaton to draw")
        write_text("\n".join(as_dot(figure, describe)) + "\n")
        return Exit.OK

    samples = explorer.samples(args.samples, args.seed)
    find = finder(constraint, limits, lambda: vocabulary, source)
    text, mismatch = judge(args, find) if has_text else ("", None)
    data = text.encode(errors="surrogatepass")
    steps = explorer.steps(data) if has_text else []
    is_spelled = not has_text or steps[-1].offset == len(data)
    if args.json:
        report = {
            "min_tokens": explorer.index.min_tokens,
            "samples": samples,
            "automaton": figure and asdict(figure),
            "steps": list(map(asdict, steps)) if has_text else None,
            "matches": mismatch is None if has_text else None,
            "mismatch": mismatch and asdict(mismatch),
        }
        print_json({**report, "tokens": _token_texts(report, vocabulary)})
    else:
        lines = [f"smallest max_tokens: {explorer.index.min_tokens}"]
        if samples:
            lines += ["", "sample matches:", *(f"  {printable(sample) or '(empty)'}" for sample in samples)]
        if figure:
            lines += ["", "automaton, where ((n)) accepts:", *as_text(figure, describe)]
        if has_text:
            verdict = "match" if is_spelled else "match, but these tokens do not spell the rest of the text"
            lines += ["", "along the text:", *_step_lines(steps, vocabulary), ""]
            lines += describe_mismatch(text, mismatch) if mismatch else [verdict]
        write_text("\n".join(lines) + "\n")
    return Exit.NO if mismatch else Exit.OK
