"""Precompile a file of constraints into a snapshot, which a sampler can serve with no indexer.

The file has one JSON object a line (or is one JSON array of them), each with one of these keys:

  {"regex": "[0-9]{4}"}
  {"choice": ["yes", "no"]}
  {"json_schema": {"type": "object"}, "any_order": false, "compact": false, "exact": false}
  {"grammar": "start: \\"a\\"+", "longest_match": false}
  {"structural_tag": {"type": "const_string", "value": "a"}}
  {"tools": [{"name": "now"}], "tool_choice": "auto", "parallel_tool_calls": true}

Tools are given as in the request that they are to serve, and may have one of the other keys beside them.
A "name" on a line labels it in messages. In place of the file, give a store's folder or an older snapshot
to compile its constraints afresh. If any constraint is refused, all refusals are listed and nothing is
written; from a store or a snapshot, the others are written, and the status is 1. The snapshot serves the
models that have the tokenizer of --model.

examples:
  guiderail snapshot constraints.jsonl --model openai-community/gpt2 --output constraints.snapshot
  guiderail snapshot --from-indexer 127.0.0.1:50052 --output constraints.snapshot
"""

from __future__ import annotations

import argparse
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guiderail.cli.constraint_list import Entry, read_constraint_list
from guiderail.cli.terminal import add_json_flag, note, print_json
from guiderail.errors import ConstraintError, StoreError
from guiderail.replies.known import TOOL_FORMAT_HELP
from guiderail.service.exits import Exit, InputError
from guiderail.service.flags import (
    add_client_flags,
    add_limit_flags,
    client_access_from,
    limits_from,
    whole_number,
)
from guiderail.store.fill import FILL_STATES_HELP

if TYPE_CHECKING:
    from guiderail.constraints import Constraint
    from guiderail.index.index import Index
    from guiderail.store.store import Store

_EXPORT_SECONDS = 3600
_NO_CAP = 2**62


def add_arguments(parser: argparse.ArgumentParser) -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("constraints", nargs="?", metavar="FILE", help="the constraints, or - for stdin")
    given.add_argument("--from-indexer", metavar="ADDRESS", help="export what a running indexer has stored")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the snapshot to write or replace"
    )
    parser.add_argument("--model", metavar="M", help="hub id, folder or tokenizer.json; needed with FILE")
    parser.add_argument("--revision", metavar="R", help="the model's branch, tag or commit")
    parser.add_argument(
        "--fill-states",
        type=whole_number(1, 2**31),
        metavar="N",
        help=FILL_STATES_HELP,
    )
    parser.add_argument("--tool-format", metavar="F", help=TOOL_FORMAT_HELP)
    add_json_flag(parser)
    add_limit_flags(parser)
    add_client_flags(parser)


def run(args: argparse.Namespace) -> Exit:
    from guiderail.store.snapshot import is_snapshot, open_snapshot

    output = Path(args.output)
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"cannot write {output}: it must be a file, in a folder that exists")
    if output.exists() and output.stat().st_size and not is_snapshot(output):
        raise InputError(f"{output} exists and is not a snapshot, so it is not replaced")
    refusals = []
    if args.from_indexer is None:
        refusals = _build(args)
    else:
        _export(args)
    with closing(open_snapshot(output)) as snapshot:
        indexes = dict(snapshot.indexes())
        states = sum(len(snapshot.state_digests(name)) for name in indexes)
    complete, size = sum(record.complete for record in indexes.values()), output.stat().st_size
    if args.json:
        print_json(
            {
                "path": str(output),
                "indexes": len(indexes),
                "complete": complete,
                "states": states,
                "bytes": size,
            }
        )
    else:
        note(
            f"wrote {output}: {size:,} bytes; indexes: {len(indexes)} ({complete} whole); states: {states:,}"
        )
    for refusal in refusals:
        note(f"left out {refusal}")
    return Exit.NO if refusals else Exit.OK


def _build(args: argparse.Namespace) -> list[str]:
    """A refused constraint stops a list, which its author can mend. A migration returns it, and goes on."""
    from tqdm import tqdm

    from guiderail.compiler import build_automaton
    from guiderail.index.index import Index
    from guiderail.replies.derive import Derived
    from guiderail.replies.offered import calls_or_answer
    from guiderail.replies.template import Template
    from guiderail.store.snapshot import publish, snapshot_pieces
    from guiderail.store.store import Store
    from guiderail.vocabulary.vocabulary import Vocabulary

    if args.model is None:
        raise InputError("--model is needed: a snapshot is for one tokenizer")
    entries, limits = _read(args.constraints), limits_from(args)
    vocabulary = Vocabulary.from_pretrained(args.model, revision=args.revision)
    derived = cache(lambda: Derived(Template.load(args.model, args.revision), args.tool_format))

    def indexed(constraint: Constraint) -> tuple[Constraint, Index]:
        return constraint, Index(build_automaton(constraint, limits), vocabulary, limits)

    def indexes_of(entry: Entry) -> list[tuple[Constraint, Index]]:
        """A sampler opens a request's own constraint first, and then the one that has its tools too."""
        own = [] if entry.constraint is None else [indexed(entry.constraint)]
        if not entry.offer.names:
            return own
        derived().require_calls("--tool-format")
        return [*own, indexed(calls_or_answer(derived().format, entry.offer, next(iter(own), None)))]

    refusals: list[str] = []
    is_migration = _is_stored(args.constraints)
    with (
        tempfile.TemporaryDirectory(prefix="guiderail-") as folder,
        closing(Store.open(folder, _NO_CAP)) as store,
        tqdm(entries, desc="compiling", unit="constraint", disable=args.json) as progress,
    ):
        for entry in progress:
            try:
                found = indexes_of(entry)
            except ConstraintError as error:
                refusals.append(f"{entry.place}: {error}")
                continue
            if is_migration or not refusals:  # or else nothing will be written, so only look for more
                for constraint, index in found:
                    for count in _save(store, constraint, index, args.fill_states):
                        progress.set_postfix(states=count, refresh=count % 1024 == 0)
        if len(refusals) == len(entries) or (refusals and not is_migration):
            raise InputError(
                "\n".join([f"{len(refusals)} of {len(entries)} constraints are refused:", *refusals])
            )
        publish(snapshot_pieces(store), args.output)
    return refusals


def _save(store: Store, constraint: Constraint, index: Index, most_states: int | None) -> Iterator[int]:
    """Yield how many states are saved so far."""
    from guiderail.store.fill import Fill, fill_limit, needs_fill
    from guiderail.store.records import index_name

    record = store.save_index(constraint, index)
    name = index_name(index.vocabulary.fingerprint, index.automaton.id)
    limit = fill_limit(record.kind, most_states)
    if needs_fill(record, limit):
        fill, count = Fill(index, limit), 0
        for states in fill:
            store.save_states(name, states)
            count += len(states)
            yield count
        store.mark_filled(name, limit, fill.result)
    if store.database.fault:
        raise StoreError(store.database.fault)


def _is_stored(path: str) -> bool:
    from guiderail.store.snapshot import is_snapshot

    return is_snapshot(path) or (Path(path) / "store.mdb").exists()


def _read(path: str) -> list[Entry]:
    from guiderail.constraints.serialization import preview_of
    from guiderail.store.migration import current_sources
    from guiderail.store.snapshot import is_snapshot, open_snapshot
    from guiderail.store.store import Store

    if _is_stored(path):
        with closing(open_snapshot(path) if is_snapshot(path) else Store.open(path)) as store:
            found = [Entry(f"{path}: {preview_of(each)}", each) for each in current_sources(store)]
    else:
        found = read_constraint_list(path)
    if not found:
        raise InputError(f"{path} has no constraints")
    return found


def _export(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from guiderail.client.attempts import Attempts, Peer
    from guiderail.client.blocking import call_with_retries
    from guiderail.service.channels import open_channel
    from guiderail.store.snapshot import publish
    from guiderail.v1 import indexer_pb2, indexer_pb2_grpc

    indexer, fingerprint = Peer("indexer", args.from_indexer, client_access_from(args)), ""
    if args.model is not None:
        from guiderail.vocabulary.vocabulary import Vocabulary

        fingerprint = Vocabulary.from_pretrained(args.model, revision=args.revision).fingerprint

    def export(**options: Any) -> None:
        request = indexer_pb2.ExportSnapshotRequest(vocabulary_fingerprint=fingerprint)
        replies = tqdm(stub.ExportSnapshot(request, **options), "exporting", unit="MiB", disable=args.json)
        publish((reply.data for reply in replies), args.output)

    with open_channel(indexer.address, indexer.access) as channel:
        stub = indexer_pb2_grpc.IndexerServiceStub(channel)
        call_with_retries(export, Attempts(indexer, threading.Event(), _EXPORT_SECONDS))
