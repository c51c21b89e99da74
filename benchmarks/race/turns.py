"""Engines take turns at the same tasks, and what each turn gave is timed and judged."""

import json
import time
from contextlib import suppress
from typing import Any, NamedTuple

import jsonschema

_WARM_UP_TOKENS = 4


class Turn(NamedTuple):
    """`values` has each reply's JSON, or None if it is not valid under the task's schema."""

    seconds: float
    tasks: list
    values: list[Any]

    @property
    def size(self):
        """The bytes of the valid replies, as compact JSON."""
        return sum(len(compact(value)) for value in self.values if value is not None)


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def rate(turns):
    return sum(turn.size for turn in turns) / sum(turn.seconds for turn in turns)


def warming_tasks(sampler, jobs):
    """Return a brief task of each kind. An engine that has run them has cached what such prompts share."""
    by_kind = {job.kind: job._replace(prompt="Hello.") for job in jobs}
    return [sampler.task(job)._replace(max_tokens=_WARM_UP_TOKENS) for job in by_kind.values()]


def warm_up(engine, tasks):
    engine.run(tasks, len(tasks))


def take_turns(engines, batches, streams):
    """Return each engine's turns, by its key. The first to go changes, as a machine's speed may drift."""
    turns, keys = {key: [] for key in engines}, [*engines]
    for number, tasks in enumerate(batches):
        first = number % len(keys)
        for key in keys[first:] + keys[:first]:
            turns[key].append(_turn(key, engines[key], tasks, streams))
    return turns


def _turn(key, engine, tasks, streams):
    started = time.perf_counter()
    replies = engine.run(tasks, streams)
    seconds = time.perf_counter() - started
    read, sent = [reply.prompt_tokens for reply in replies], [len(task.prompt) for task in tasks]
    assert read == sent, f"{key} read prompts of {read} tokens, and the others of {sent}"
    return Turn(seconds, tasks, [*map(_value, tasks, replies)])


def _value(task, reply):
    with suppress(ValueError, jsonschema.ValidationError):
        jsonschema.validate(value := json.loads(reply.text), task.schema)
        return value
    return None
