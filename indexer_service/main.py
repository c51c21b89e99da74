"""`guiderail-indexer`: compiles constraints, and serves and stores their masks."""

from __future__ import annotations

import argparse
import asyncio
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.metadata import version
from typing import TYPE_CHECKING

from guiderail.errors import GuiderailError, StoreError
from guiderail.service.exits import Exit, exit_for
from guiderail.service.flags import (
    FlagParser,
    add_limit_flags,
    add_server_flags,
    byte_size,
    limits_from,
    parse_flags,
    seconds,
    whole_number,
)
from guiderail.store.fill import FILL_STATES_HELP
from guiderail.store.location import default_folder

if TYPE_CHECKING:
    from guiderail.store.store import Store
    from indexer_service.tally import Tally

log = logging.getLogger("indexer_service.main")

DEFAULT_PORT = 50052

_SMALLEST_CAP = 2**20


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = FlagParser(prog="guiderail-indexer", description=__doc__)
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('guiderail')}")
    group = parser.add_argument_group("storing and compiling")
    group.add_argument(
        "--data-dir",
        metavar="DIR",
        help="the store's folder, on a local disk (default: ~/.cache/guiderail, or a temporary folder if "
        "that is remote or read-only)",
    )
    for flag, kind, default, metavar, meaning in (
        (
            "--max-store-bytes",
            byte_size,
            "1GiB",
            "SIZE",
            "the least recently used indexes go to stay under this",
        ),
        ("--max-open-indexes", whole_number(1), 64, "N", "indexes kept in memory, to compute further masks"),
        ("--compile-workers", whole_number(1), 4, "N", "most compiles at once"),
        ("--max-queued-compiles", whole_number(1), 256, "N", "most compiles waiting or running"),
        ("--max-compile-seconds", seconds, 10.0, "S", "CPU time for one compile"),
        ("--max-compile-bytes", byte_size, "1GiB", "SIZE", "memory for one compile, on Linux"),
        ("--fill-niceness", whole_number(0, 19), 19, "N", "how filling yields the CPU: 0 (never) to 19"),
    ):
        group.add_argument(
            flag, type=kind, default=default, metavar=metavar, help=f"{meaning} (default: %(default)s)"
        )
    group.add_argument("--fill-states", type=whole_number(0, 2**31), metavar="N", help=FILL_STATES_HELP)
    add_server_flags(parser, DEFAULT_PORT)
    add_limit_flags(parser)
    flags = parse_flags(parser, argv)
    if flags.max_store_bytes < _SMALLEST_CAP:
        parser.error("--max-store-bytes must be at least 1MiB")
    return flags


def _watch_store(tally: Tally, store: Store) -> None:
    database = store.database
    tally.watch_level("store_bytes", "Bytes that the store's records take up", database.used_bytes)
    tally.watch_level("store_writable", "0 while the store takes no writes", lambda: not database.fault)
    tally.watch_count("evictions", "Indexes evicted from the store", lambda: store.evictions)
    tally.watch_count("damaged_records", "Reads that met a damaged record", lambda: database.damaged_records)


async def _serve(flags: argparse.Namespace) -> None:
    # These load gRPC and numpy, which --help and a bad flag need not wait for.
    from prometheus_client import REGISTRY

    from guiderail.service.server import Server
    from indexer_service.compile_pool import CompilePool

    server, limits = Server("indexer", flags), limits_from(flags)
    with ExitStack() as parts:
        pool = CompilePool(
            limits,
            size=flags.compile_workers,
            max_seconds=flags.max_compile_seconds,
            max_bytes=flags.max_compile_bytes,
        )
        parts.callback(pool.close)

        from guiderail.store.store import Store
        from guiderail.v1.indexer_pb2_grpc import add_IndexerServiceServicer_to_server
        from indexer_service.catalog import Catalog
        from indexer_service.filler import Filler
        from indexer_service.servicer import Servicer
        from indexer_service.tally import Tally

        folder = flags.data_dir or default_folder()
        store = parts.enter_context(closing(Store.open(folder, flags.max_store_bytes)))
        tally = Tally(REGISTRY)
        _watch_store(tally, store)
        filler = Filler(store, limits, tally, fill_states=flags.fill_states, niceness=flags.fill_niceness)
        parts.callback(filler.close)
        tally.watch_level("fill_queue", "Fills that are waiting or running", lambda: filler.pending)
        catalog = Catalog(store, filler, limits, tally, flags.max_open_indexes)
        servicer = Servicer(catalog, pool, filler, tally, limits, flags.max_queued_compiles)
        parts.callback(servicer.close)
        parts.callback(pool.close)  # first, so that no thread of the servicer is left waiting for a worker
        add_IndexerServiceServicer_to_server(servicer, server.grpc)
        await server.start("guiderail.v1.IndexerService")
        try:
            await asyncio.to_thread(pool.wait_until_ready)
            await server.serve()
        finally:
            await server.stop()


def main(argv: Sequence[str] | None = None) -> int:
    flags = _parse(argv)
    try:
        asyncio.run(_serve(flags))
    except GuiderailError as error:
        log.error("cannot start: %s", error)
        return Exit.BAD_INPUT if isinstance(error, StoreError) else exit_for(error)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    return Exit.OK


if __name__ == "__main__":
    sys.exit(main())
