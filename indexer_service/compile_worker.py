"""A compile worker: constraints in, automata out, under caps on memory and CPU time. It loads no numpy.

A request is one frame, the constraint's source. An answer is two: a JSON header, and the automaton's bytes.
At the cap on time there is no answer: the system ends the process with SIGPROF, even inside compiled code.
"""

from __future__ import annotations

import json
import logging
import os
import resource
import signal
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from guiderail.compiler import build_automaton
from guiderail.constraints import Constraint, Grammar, JsonSchema, Regex, ShapedReply, StructuralTag
from guiderail.constraints.serialization import constraint_of
from guiderail.errors import ConstraintError
from guiderail.limits import Limits
from indexer_service.worker import connect

# Front ends load their parsers and tables on first use, which no request should wait for.
_WARM_UP: tuple[Constraint, ...] = (
    Regex(r"\w\d\s"),
    JsonSchema({"type": "object"}),
    Grammar('start: "a"'),
    StructuralTag({"type": "any_text"}),
    ShapedReply("{}"),
)
_NICENESS = 5  # running streams come before new constraints
_RETIRE_AFTER_GROWTH = 256 * 2**20  # Python keeps much of what a large compile frees


def _address_space() -> int | None:
    try:
        return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    except OSError:
        return None


def _answer(request: bytes, limits: Limits) -> tuple[dict[str, Any], bytes]:
    try:
        return {}, build_automaton(constraint_of(json.loads(request)), limits).to_bytes()
    except ConstraintError as error:
        places = {name: getattr(error, name) for name in ("position", "line", "column", "pointer", "limit")}
        return {"refusal": str(error), "places": places}, b""
    except MemoryError:
        pass  # the answer is made below, once the traceback has let go of the memory
    except Exception:
        return {"traceback": traceback.format_exc()}, b""
    return {"out_of_memory": True, "retiring": True}, b""


def main() -> None:
    connection, (limit_values, max_bytes, max_seconds) = connect()
    logging.disable()  # this process shares the indexer's stderr, whose lines are all in the log's format
    limits = Limits(**json.loads(limit_values))
    for constraint in _WARM_UP:
        with suppress(Exception):  # a fault here shows when a request meets it
            build_automaton(constraint)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    baseline = _address_space()
    if baseline is not None:
        with suppress(ValueError):  # a lower cap is already in force
            resource.setrlimit(resource.RLIMIT_AS, (baseline + int(max_bytes),) * 2)
    with suppress(EOFError, OSError):
        connection.send_bytes(b"ready")
        while True:
            request = connection.recv_bytes()
            signal.setitimer(signal.ITIMER_PROF, min(max(float(max_seconds), 1e-6), 1e6))  # 0 would be no cap
            header, data = _answer(request, limits)
            signal.setitimer(signal.ITIMER_PROF, 0)
            if (_address_space() or 0) - (baseline or 0) > _RETIRE_AFTER_GROWTH:
                header["retiring"] = True
            connection.send_bytes(json.dumps(header).encode())
            connection.send_bytes(data)


if __name__ == "__main__":
    main()
