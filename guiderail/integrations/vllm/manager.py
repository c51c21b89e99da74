"""Takes over one of vLLM's `StructuredOutputManager`s, which makes the masks of its engine's whole batch.

We give the manager its grammars, edit the masks of thoughts, and fill its empty drafts with forced text.

The manager's own loop over a batch costs a good part of a step. So once `proof` has seen
how that loop lays out its rows, we fill the same layout ourselves. Only requests that are still in a thought
go through the manager's loop, since it knows where in a draft a thought ends.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from guiderail.index.mask import MaskWords, word_count
from guiderail.integrations.vllm.hooks import NAME

_DRAFT_FILTERS = ("validate_tokens", "trim_spec_tokens")  # It was renamed in 0.34.
_THREADS = 64  # They are made as needed, and mostly wait for a compile in another process.


class Takeover:
    """To the manager, this is its one back end.

    Attributes:
        make: Returns a request's grammar. It runs on a thread of its own, and may block.
        close: Releases what `make` uses.

    The caller sets both. `make` is set twice: first for the proof, and then for real requests.
    """

    make: Callable[[Any], Any]
    close: Callable[[], None]

    def __init__(self, manager: Any, vllm_config: Any) -> None:
        self._manager, self._config = manager, vllm_config
        self._own_bitmask, self._own_accept = manager.grammar_bitmask, manager.accept_tokens
        self._stride = 0
        self._rows: list[MaskWords] = []
        manager.backend, manager.backends = self, {NAME: self}  # The name changed in 0.35.
        manager.executor = ThreadPoolExecutor(_THREADS, "guiderail")
        manager.grammar_init, manager.grammar_bitmask = self._grammar_init, self._grammar_bitmask
        # Above this many requests, vLLM fills masks on other threads. Ours take less time than handing over.
        manager.fill_bitmask_parallel_threshold = 2**31
        for name in _DRAFT_FILTERS:
            if hasattr(manager, name):
                self._own_filter = getattr(manager, name)
                setattr(manager, name, self._filter_draft)

    def allocate_token_bitmask(self, rows: int) -> Any:
        torch = import_module("torch")
        words = word_count(self._config.model_config.get_vocab_size())
        return torch.full((rows, words), -1, dtype=torch.int32)

    def destroy(self) -> None:
        self.close()

    def _grammar_init(self, request: Any) -> None:
        if request.structured_output_request is None:
            return
        grammar = self._manager.executor.submit(self._make_registered, request)
        if not self._manager._use_async_grammar_compilation:  # Several schedulers must keep in step.
            grammar.exception()
        request.structured_output_request.grammar = grammar

    def _make_registered(self, request: Any) -> Any:
        grammar = self.make(request)
        import_module("vllm.v1.structured_output").StructuredOutputGrammar.register(type(grammar))
        return grammar

    def fill_directly(self, stride: int) -> None:
        """Leave the manager's loop. Each request has a block of `stride` rows, in the batch's order."""
        self._stride = stride
        self._bitmask = self.allocate_token_bitmask(
            self._config.scheduler_config.max_num_seqs * stride
        ).numpy()
        self._rows = list(self._bitmask)
        self._manager.accept_tokens = self._accept_tokens

    def _grammar_bitmask(self, requests: dict[str, Any], ids: list[str], drafts: dict[str, list[int]]) -> Any:
        stride, rows, thoughts = self._stride, self._rows, {}
        if not (stride and ids):
            return self._own_bitmask(requests, ids, drafts)
        for position, request_id in enumerate(ids):
            grammar = requests[request_id].structured_output_request.grammar
            if grammar.thought is not None and (thought := _open_thought(grammar)):
                thoughts[position] = thought
            else:
                grammar.fill_block(rows, position * stride, drafts.get(request_id, ()))
        if thoughts:
            theirs = self._own_bitmask(requests, [ids[position] for position in thoughts], drafts)
            for number, (position, thought) in enumerate(thoughts.items()):
                first = number * stride
                thought.edit(theirs, range(first, first + stride))
                self._bitmask[position * stride : (position + 1) * stride] = theirs[first : first + stride]
        return self._bitmask[: len(ids) * stride]

    def _accept_tokens(self, request: Any, tokens: list[int]) -> bool:
        state = request.structured_output_request
        if state is None or not tokens:
            return True
        grammar = state.grammar
        if grammar.thought is None:
            return bool(grammar.accept_tokens(request.request_id, tokens))
        # vLLM shows a grammar no token of a thought. One that stops the reply must not be a success.
        return bool(self._own_accept(request, tokens)) and not grammar.cuts_off(tokens[-1])

    def _filter_draft(self, request: Any, draft: list[int], *others: Any, **named: Any) -> Any:
        if (state := request.structured_output_request) is not None:
            if thought := _open_thought(state.grammar):
                draft = thought.fit(draft)
            elif not draft:
                draft = state.grammar.draft_jump()[: self._config.num_speculative_tokens]
        return self._own_filter(request, draft, *others, **named)


def _open_thought(grammar: Any) -> Any:
    """Bring a grammar's thought up to date, and return it unless it has ended."""
    if grammar.thought is not None and not grammar.thought.observe():
        grammar.thought = None
    return grammar.thought
