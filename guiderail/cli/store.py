"""Show, verify or prune a store. `show` and `verify` take a snapshot too.

All three are safe while an indexer is using the store.

examples:
  guiderail store show
  guiderail store verify constraints.snapshot
  guiderail store prune --data-dir /var/lib/guiderail --max-bytes 200MB --unused-days 30
"""

from __future__ import annotations

import argparse
import logging
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guiderail.cli.terminal import add_json_flag, note, print_json, write_text
from guiderail.service.escapes import printable
from guiderail.service.exits import Exit, InputError
from guiderail.service.flags import FlagParser, byte_size, whole_number

if TYPE_CHECKING:
    from guiderail.store.store import Store


def add_arguments(parser: FlagParser) -> None:
    parser.add_argument("action", choices=["show", "verify", "prune"])
    parser.add_argument("path", nargs="?", metavar="PATH", help="a store's folder or a snapshot")
    parser.add_argument(
        "--data-dir", metavar="DIR", help="the store, if no PATH (default: the indexer's default)"
    )
    parser.apply_variables()
    prune = parser.add_argument_group("prune drops damaged records and shrinks the file; with these, also")
    prune.add_argument(
        "--max-bytes", type=byte_size, metavar="SIZE", help="the least recently used, down to SIZE"
    )
    prune.add_argument(
        "--unused-days", type=whole_number(0), metavar="N", help="what has not been used for N days"
    )
    add_json_flag(parser)


def run(args: argparse.Namespace) -> Exit:
    from guiderail.store.location import default_folder
    from guiderail.store.snapshot import open_snapshot
    from guiderail.store.store import Store

    path = Path(args.path or args.data_dir or default_folder())
    if args.action != "prune" and (args.max_bytes is not None or args.unused_days is not None):
        raise InputError("--max-bytes and --unused-days go with prune")
    if not path.is_file() and not (path / "store.mdb").exists():
        raise InputError(f"there is no store or snapshot at {path}")
    if args.action == "verify":
        return _verify(path, args.json)
    if args.action == "prune" and path.is_file():
        raise InputError(f"{path} is a file; prune takes a store's folder, and a snapshot never changes")
    with closing(open_snapshot(path) if path.is_file() else Store.open(path)) as store:
        if args.action == "prune":
            _prune(store, path, args)
        else:
            _show(store, path, args.json)
    return Exit.OK


def _file_bytes(path: Path) -> int:
    return (path if path.is_file() else path / "store.mdb").stat().st_size


def _show(store: Store, path: Path, as_json: bool) -> None:
    from guiderail.store.records import FORMAT_VERSION

    indexes: list[dict[str, Any]] = [
        {
            "vocabulary": record.fingerprint,
            "automaton": record.automaton_id,
            "kind": record.kind,
            "preview": record.preview,
            "states": len(store.state_digests(name)),
            "complete": record.complete,
            "last_used": record.last_used if store.is_live else None,
        }
        for name, record in sorted(store.indexes(), key=lambda item: (-item[1].last_used, item[1].preview))
    ]
    vocabularies, size = store.fingerprints(), _file_bytes(path)
    if as_json:
        cap = store.max_bytes if store.is_live else None
        summary = {"path": str(path), "format_version": FORMAT_VERSION, "file_bytes": size, "max_bytes": cap}
        print_json(summary | {"vocabularies": vocabularies, "indexes": indexes})
        return
    of_cap = f" (cap {store.max_bytes:,})" if store.is_live else ""
    lines = [f"{path}: {size:,} bytes{of_cap}; vocabularies: {len(vocabularies)}; indexes: {len(indexes)}"]
    lines += [f"{'vocabulary':12}  {'states':>11}  {'last used':16}  {'kind':11}  constraint"] * bool(indexes)
    for row in indexes:
        states = f"{'all ' * row['complete']}{row['states']:,}"
        used = f"{datetime.fromtimestamp(row['last_used']):%Y-%m-%d %H:%M}" if row["last_used"] else "-"
        lines.append(f"{row['vocabulary'][:12]}  {states:>11}  {used:16}  {row['kind']:11}  {row['preview']}")
    write_text("".join(printable(line) + "\n" for line in lines))


def _problems(path: Path) -> tuple[int, list[str]]:
    """The number of records read, and what is wrong. A damaged file is left where it is."""
    from guiderail.store.audit import audit
    from guiderail.store.folder import Folder
    from guiderail.store.snapshot import DamagedSnapshot, open_snapshot
    from guiderail.store.store import Store

    if not path.is_file():
        with closing(Folder(path)) as folder, folder.gate():
            if problems := folder.problems():
                return 0, [f"the file is damaged: {problem}" for problem in problems]
    try:
        with closing(open_snapshot(path) if path.is_file() else Store.open(path)) as store:
            result = audit(store)
    except DamagedSnapshot as error:
        return 0, [str(error)]
    return result.checked, [f"the record {key.hex()} is damaged" for key in result.damaged]


def _verify(path: Path, as_json: bool) -> Exit:
    logging.disable(logging.WARNING)  # each finding is reported once, below
    try:
        checked, problems = _problems(path)
    finally:
        logging.disable(logging.NOTSET)
    if as_json:
        print_json({"path": str(path), "sound": not problems, "records": checked, "problems": problems})
    elif not problems:
        write_text(printable(f"{path}: all {checked:,} records are sound") + "\n")
    else:
        write_text("".join(printable(problem) + "\n" for problem in problems))
        if not path.is_file():
            note("What is damaged is rebuilt on use, never served. `guiderail store prune` drops it now.")
    return Exit.NO if problems else Exit.OK


def _prune(store: Store, path: Path, args: argparse.Namespace) -> None:
    from guiderail.store.audit import repair
    from guiderail.store.eviction import evict

    before = _file_bytes(path)
    damaged = repair(store)
    unused_since = 0.0 if args.unused_days is None else time.time() - args.unused_days * 86_400
    target = store.max_bytes if args.max_bytes is None else args.max_bytes
    dropped = evict(store.database, target, unused_since=unused_since)
    store.database.compact()
    after = _file_bytes(path)
    if args.json:
        print_json(
            {
                "indexes_dropped": dropped,
                "damaged_records": damaged,
                "bytes_before": before,
                "bytes_after": after,
            }
        )
    else:
        write_text(f"indexes dropped: {dropped}; damaged records: {damaged}; {before:,} bytes -> {after:,}\n")
