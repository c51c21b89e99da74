"""Putting constraints into stores and snapshots, and the masks that should come out."""

from contextlib import closing
from tempfile import TemporaryDirectory

import guiderail
from guiderail.store.fill import Fill, NearestStates
from guiderail.store.records import decode_words, index_name
from guiderail.store.snapshot import publish, snapshot_pieces
from guiderail.store.store import Store

# No slice fits this pattern, so its masks are walked. Many are costly with a vocabulary of GPT-2's size.
SYLLABLES = guiderail.Regex("( ?[b-df-hj-np-tv-z]*[aeiou]){1,20}")


def true_masks(constraint, vocabulary, limit=200):
    """The first states' masks by key, from an index that has seen no store."""
    index = guiderail.compile(constraint, vocabulary)
    return {key: index.mask_for(key).words.tobytes() for key in NearestStates(index, limit)}


def save(store, constraint, vocabulary, limit=200):
    """Compile and fill a constraint, and return its index's name. With no limit, store only costly masks."""
    index = guiderail.compile(constraint, vocabulary)
    name, fill = index_name(vocabulary.fingerprint, index.automaton.id), Fill(index, limit)
    store.save_index(constraint, index)
    for states in fill:
        store.save_states(name, states)
    store.mark_filled(name, limit, fill.result)
    return name


def stored_masks(store, name, vocabulary):
    states, _ = store.state_page(name, b"", 1_000_000)
    return {state.key: decode_words(state.encoded, len(vocabulary)).tobytes() for state in states}


def write_snapshot(path, constraints, vocabulary, limit=200):
    with TemporaryDirectory() as folder, closing(Store.open(folder)) as store:
        for constraint in constraints:
            save(store, constraint, vocabulary, limit)
        publish(snapshot_pieces(store), path)
    return path


def flip(path, offset, bit=0):
    """Flip one bit of a file, in place."""
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))
