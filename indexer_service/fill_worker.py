"""The fill worker: computes an index's masks breadth-first, with what CPU time nobody else wants.

A job is four frames: the limit on states as JSON, the vocabulary (empty for the last job's), the automaton,
and the digests of the states already stored. The answer is a `MaskBatch` a frame, then an empty frame, then
the fill's result as JSON.
"""

from __future__ import annotations

import json
from contextlib import suppress

from indexer_service.pacing import Pacer
from indexer_service.worker import connect


def main() -> None:
    connection, (limit_values, niceness) = connect()
    pacer = Pacer(int(niceness))

    # The imports take some time, so they come after the priority is lowered.
    from guiderail.automata.automaton import Automaton
    from guiderail.index.index import Index
    from guiderail.limits import Limits
    from guiderail.service.masks import batch_to_proto
    from guiderail.store.fill import Fill
    from guiderail.store.records import DIGEST_BYTES
    from guiderail.vocabulary.vocabulary import Vocabulary

    limits = Limits(**json.loads(limit_values))
    with suppress(EOFError, OSError):
        while True:
            limit, new_vocabulary, automaton, digests = (connection.recv_bytes() for _ in range(4))
            if new_vocabulary:
                vocabulary = Vocabulary.from_bytes(new_vocabulary)
            stored = {digests[at : at + DIGEST_BYTES] for at in range(0, len(digests), DIGEST_BYTES)}
            index = Index(Automaton.from_bytes(automaton), vocabulary, limits)
            fill = Fill(index, json.loads(limit), stored, pacer.rest_if_busy)
            for states in fill:
                while states:
                    batch = batch_to_proto(states)
                    connection.send_bytes(batch.SerializeToString())
                    states = states[len(batch.states) :]
            connection.send_bytes(b"")
            connection.send_bytes(json.dumps(fill.result).encode())
            del fill, index


if __name__ == "__main__":
    main()
