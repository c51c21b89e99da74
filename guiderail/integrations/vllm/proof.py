"""Proves at start that this vLLM masks what we tell it to, by running requests through its own manager.

`hooks` checks only that names exist. This catches a release in which they mean something else: a new layout
of masks, a field that has gone, or a manager that no longer asks our grammars.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from inspect import signature
from typing import Any

from guiderail.compiler import build_automaton
from guiderail.constraints import Constraint, Regex
from guiderail.index.cursor import Cursor
from guiderail.index.index import Index
from guiderail.index.mask import unpack
from guiderail.integrations.vllm.grammar import VllmGrammar
from guiderail.integrations.vllm.grammars import Grammars
from guiderail.integrations.vllm.hooks import cannot_run
from guiderail.integrations.vllm.manager import Takeover
from guiderail.replies.thought import Frame
from guiderail.vocabulary.vocabulary import Vocabulary

# Two requests show where each one's rows are. No token is allowed by both.
_CONSTRAINTS = (Regex("[ab][cd]"), Regex("[12][34]"))
_PARAMETER_COUNTS = {"grammar_bitmask": 4, "accept_tokens": 3}  # We replace these, so they must take no more.
_COMPILE_SECONDS = 120
_MANAGER = "StructuredOutputManager"


class _Compiler:
    """Compiles here, as an indexer may not be up yet and a snapshot would lack these constraints."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def open(self, constraint: Constraint) -> Index:
        return Index(build_automaton(constraint), self._vocabulary)

    def framed(self, answer: Index, frame: Frame) -> Index:
        raise RuntimeError("reasoning_ended is ignored")


def proven_takeover(manager: Any, vllm_config: Any, vocabulary: Vocabulary) -> Takeover:
    """Take over a manager. Raise `RuntimeError`, with the name of the hook at fault, if any mask is wrong."""
    with _hook("StructuredOutputGrammar"):
        wanted = import_module("vllm.v1.structured_output").StructuredOutputGrammar.__abstractmethods__
        _require(all(hasattr(VllmGrammar, name) for name in wanted), f"it has {', '.join(sorted(wanted))}")
    compiler = _Compiler(vocabulary)
    with _hook(_MANAGER):
        takeover = Takeover(manager, vllm_config)
        takeover.make = Grammars(manager, vllm_config, compiler).make
    with _hook("Request"):
        constraints = _CONSTRAINTS[: vllm_config.scheduler_config.max_num_seqs]
        requests = {each.pattern: _request(each, vocabulary) for each in constraints}
    with _hook(f"{_MANAGER}.grammar_init"):
        for request in requests.values():
            _start(manager, request)

    cursors = [compiler.open(each).cursor() for each in constraints]
    # The first step goes through the manager's own loop, and the others through ours.
    stride = _check_step(manager, requests, cursors, vocabulary)
    for name, count in _PARAMETER_COUNTS.items():
        with _hook(f"{_MANAGER}.{name}"):
            parameters = signature(getattr(type(manager), name)).parameters
            _require(len(parameters) == count, f"it takes {', '.join(parameters)}")
    takeover.fill_directly(stride)
    while not all(cursor.is_finished for cursor in cursors):
        _check_step(manager, requests, cursors, vocabulary)
    return takeover


def _check_step(manager: Any, requests: dict[str, Any], cursors: list[Cursor], vocabulary: Vocabulary) -> int:
    """Check each request's masks and give it a token. Return how many rows of the bitmask it has."""
    with _hook(f"{_MANAGER}.grammar_bitmask"):
        stride = _check_masks(manager, requests, cursors)
    with _hook(f"{_MANAGER}.accept_tokens"):
        for request, cursor in zip(requests.values(), cursors, strict=True):
            if not cursor.is_complete:
                is_taken = manager.accept_tokens(request, [vocabulary.eos_ids[0]])
                _require(not is_taken, "it took a token that is not allowed")
            token = _next_token(cursor, vocabulary)
            request.append_output_token_ids(token)
            _require(manager.accept_tokens(request, [token]), "it refused a token that is allowed")
            cursor.advance(token)
    return stride


def _request(constraint: Regex, vocabulary: Vocabulary) -> Any:
    params = import_module("vllm.sampling_params")
    sampling = params.SamplingParams(
        max_tokens=8,
        stop_token_ids=list(vocabulary.eos_ids),
        structured_outputs=params.StructuredOutputsParams(regex=constraint.pattern),
    )
    return import_module("vllm.v1.request").Request(
        request_id=constraint.pattern,
        prompt_token_ids=[0],
        sampling_params=sampling,
        pooling_params=None,
        reasoning_ended=True,
    )


def _start(manager: Any, request: Any) -> None:
    manager.grammar_init(request)
    deadline = time.monotonic() + _COMPILE_SECONDS
    while (grammar := request.structured_output_request.grammar) is None and time.monotonic() < deadline:
        time.sleep(0.001)
    if isinstance(grammar, Exception):
        raise grammar
    _require(isinstance(grammar, VllmGrammar), "the request did not get our grammar")


def _next_token(cursor: Cursor, vocabulary: Vocabulary) -> int:
    """Return the shortest token that is allowed, so that both requests take as many steps."""
    return min(cursor.allowed_ids(), key=lambda token: len(vocabulary.texts[token] or b""))


def _check_masks(manager: Any, requests: dict[str, Any], cursors: list[Cursor]) -> int:
    """Each request must have a block of rows, with its own mask and then the one after its draft.

    Return the number of rows in a block.
    """
    stride = len(manager.grammar_bitmask(requests, list(requests), {})) // len(requests)
    drafts = {
        request_id: cursor.allowed_ids()[:1]
        for request_id, cursor in zip(requests, cursors, strict=True)
        if stride > 1 and not cursor.is_complete
    }
    bitmask = manager.grammar_bitmask(requests, list(requests), drafts)
    for position, (request_id, cursor) in enumerate(zip(requests, cursors, strict=True)):
        rows, ahead = bitmask[position * stride : (position + 1) * stride], cursor.copy()
        _require(unpack(rows[0]).tolist() == ahead.allowed_ids(), "a mask is wrong")
        for token in drafts.get(request_id, ()):
            ahead.advance(token)
            _require(unpack(rows[1]).tolist() == ahead.allowed_ids(), "the mask after a draft is wrong")
    return stride


def _require(holds: bool, trouble: str) -> None:
    if not holds:
        raise RuntimeError(trouble)


@contextmanager
def _hook(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RuntimeError(cannot_run(name, f"does not work as it did: {error}")) from error
