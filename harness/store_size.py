"""Fills a store with the regex workload, as `--fill-states` would, and measures its files."""

import json
from contextlib import closing
from pathlib import Path

import guiderail
from guiderail.store import records
from guiderail.store.fill import Fill
from guiderail.store.snapshot import publish, snapshot_pieces
from guiderail.store.store import Store

WORKLOAD = Path(__file__).parents[1] / "benchmarks" / "regex_workload.jsonl"


def measure(vocabulary, folder, fill_states):
    """Return the counts, and each file's bytes with and without the vocabulary."""
    data_file, snapshot = folder / "store.mdb", folder / "all.snapshot"
    states = {}
    with closing(Store.open(folder)) as store:
        store.save_vocabulary(vocabulary)
        empty_store = data_file.stat().st_size
        vocabulary_bytes = store.database.get(records.VOCABULARY + bytes.fromhex(vocabulary.fingerprint), len)
        for row in map(json.loads, WORKLOAD.read_text().splitlines()):
            if row["name"] == "blowup":
                continue
            constraint = guiderail.Regex(row["regex"])
            index = guiderail.compile(constraint, vocabulary)
            name, fill = (
                records.index_name(vocabulary.fingerprint, index.automaton.id),
                Fill(index, fill_states),
            )
            store.save_index(constraint, index)
            for batch in fill:
                store.save_states(name, batch)
            states[row["name"]] = len(store.state_digests(name)), fill.result.complete
        masks = sum(1 for _ in store.database.keys(records.MASK))
        publish(snapshot_pieces(store), snapshot)
    store_bytes, snapshot_bytes = data_file.stat().st_size, snapshot.stat().st_size
    sizes = {
        "store": (store_bytes, store_bytes - empty_store),
        "snapshot": (snapshot_bytes, snapshot_bytes - vocabulary_bytes),
    }
    return states, masks, sizes
