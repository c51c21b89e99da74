"""Short trials that find a peer's best settings, for each type of weights and number of streams.

A peer's `choices` are groups of options. Its defaults and each option alone take turns at the same tasks, and
the best option of each group is kept if it beats the defaults. The rates are saved, and used again on the
same kind of CPU.
"""

import json
from contextlib import ExitStack

from benchmarks.race.course import BUILD
from benchmarks.race.report import cpu_name
from benchmarks.race.turns import rate, take_turns, warm_up

_FILE = BUILD / "trials.json"
DEFAULTS = "defaults"


def _options(peer):
    return {DEFAULTS: {}} | {name: each for group in peer.choices.values() for name, each in group.items()}


def _saved():
    return json.loads(_FILE.read_text()) if _FILE.exists() else {}


def _key(peer, course, streams):
    return f"{peer.name}, {course.model}, {course.dtype}, {streams} streams, {course.threads} of {cpu_name()}"


def gains(peer, course, streams):
    """Return the rate of each option that has been tried, as a multiple of the defaults'."""
    return _saved().get(_key(peer, course, streams), {})


def untried(peer, course, streams):
    return [name for name in _options(peer) if name not in {DEFAULTS, *gains(peer, course, streams)}]


def try_options(peer, course, streams, names, warming, batches):
    with ExitStack() as stack:
        engines = {
            name: stack.enter_context(peer.serving(course, _options(peer)[name]))
            for name in (DEFAULTS, *names)
        }
        for engine in engines.values():
            warm_up(engine, warming)
        turns = take_turns(engines, batches, streams)
    found = {name: round(rate(turns[name]) / rate(turns[DEFAULTS]), 3) for name in names}
    found = gains(peer, course, streams) | found
    _FILE.write_text(json.dumps(_saved() | {_key(peer, course, streams): found}, indent=1))


def best(peer, course, streams):
    """Return the names of the winning options, and their settings together."""
    tried = gains(peer, course, streams)
    winners = [name for group in peer.choices.values() if tried[name := max(group, key=tried.get)] > 1]
    return winners, {key: value for name in winners for key, value in _options(peer)[name].items()}
