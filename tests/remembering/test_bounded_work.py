"""A mask's steps are limited, and a service can stop them or make them wait."""

import json
import threading

import pytest

import guiderail
from guiderail import ConstraintError, JsonSchema, Limits
from guiderail.index.checkpoints import at_checkpoints
from guiderail.index.memory import TooSlow
from guiderail.index.remembering import filters
from tests.matching import BYTES
from tests.remembering.walks import AWKWARD

FRACTIONS = JsonSchema({"type": "array", "items": {"type": "number", "maximum": 1}, "uniqueItems": True})
SET = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}


def cursor_after(constraint, text, vocabulary=AWKWARD):
    cursor = guiderail.compile(constraint, vocabulary).cursor()
    for byte in text:
        cursor.advance(byte)
    return cursor


def test_a_mask_that_runs_out_of_steps_still_has_a_way_on(monkeypatch):
    cursor, text = cursor_after(FRACTIONS, b"[1,0.1,1"), bytearray(b"[1,0.1,1")
    monkeypatch.setattr(filters, "_FEWEST_STEPS", 12)
    monkeypatch.setattr(filters.Filters.reader, "__defaults__", (10**9,))
    assert len(cursor.allowed_ids()) == 1
    while not cursor.is_complete:
        token = min(cursor.allowed_ids(), key=lambda each: AWKWARD.texts[each] != b"]")
        cursor.advance(token)
        text += AWKWARD.texts[token]
    assert len(set(json.loads(text))) == 3


def test_more_required_items_than_the_work_limit_covers_are_refused():
    sets = SET | {"items": SET | {"minItems": 30}, "minItems": 30}
    with pytest.raises(ConstraintError, match="a way to finish is past the limit max_step_work"):
        guiderail.compile(JsonSchema(sets), BYTES, limits=Limits(max_step_work=200_000))


def test_long_work_can_be_stopped_at_a_checkpoint_and_leaves_the_cursor_as_it_was():
    def stop():
        raise InterruptedError

    index = guiderail.compile(JsonSchema(SET | {"minItems": 30}), BYTES)
    cursor, unhindered = (index.cursor(index.min_tokens) for _ in range(2))
    for each in (cursor, unhindered):
        each.advance(ord("["))
    with at_checkpoints(stop), pytest.raises(InterruptedError):
        cursor.allowed_ids()
    with pytest.raises(TooSlow), cursor.briefly(0):
        cursor.allowed_ids()
    assert cursor.allowed_ids() == unhindered.allowed_ids()


def test_a_checkpoint_holds_no_lock():
    index = guiderail.compile(JsonSchema({"type": "string", "x-quote": True, "pattern": "b$"}), BYTES)
    lock, were_free = index._engines.current.lock, []

    def try_lock():
        were_free.append(lock.acquire(blocking=False))
        if were_free[-1]:
            lock.release()

    def from_another_thread():
        (thread := threading.Thread(target=try_lock)).start()
        thread.join()

    with at_checkpoints(from_another_thread):
        index.quoting("a" * 150_000 + "b")
    assert len(were_free) > 3 and all(were_free)


@pytest.mark.parametrize("schema", [SET | {"minItems": 5001}, {"type": "object", "minProperties": 9000}])
def test_a_huge_minimum_is_refused_before_any_search(schema):
    checkpoints = []
    with at_checkpoints(lambda: checkpoints.append(1)), pytest.raises(ConstraintError) as refusal:
        guiderail.compile(JsonSchema(schema), BYTES)
    assert (refusal.value.limit, checkpoints) == ("max_step_work", [])
