"""The fill worker's life, with a real store."""

from contextlib import closing

from prometheus_client import CollectorRegistry

from guiderail import Limits, Regex, Vocabulary, compile
from guiderail.store.store import Store
from harness.services import wait_until
from indexer_service import filler as filling
from indexer_service.tally import Tally

LETTERS = Vocabulary([b"a", b"b", None], [2])


def test_the_worker_starts_with_a_fill_and_ends_when_it_is_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(filling, "IDLE_SECONDS", 0.1)
    with (
        closing(Store.open(tmp_path, 2**24)) as store,
        closing(
            filling.Filler(store, Limits(), Tally(CollectorRegistry()), fill_states=9, niceness=0)
        ) as filler,
    ):
        store.save_vocabulary(LETTERS)
        assert filler._worker is None
        for constraint in Regex("ab"), Regex("ba"):  # the second worker must be sent the vocabulary again
            record = store.save_index(constraint, compile(constraint, LETTERS))
            filler.request(record.name, record, LETTERS)
            worker = wait_until(lambda: filler._worker)
            wait_until(lambda: not filler.pending and not worker.is_alive)  # noqa: B023
            assert store.index(record.name).complete
