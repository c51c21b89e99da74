"""SGLang's grammar back end. It makes each request's grammar on a thread, with the request in view.

SGLang's cache of grammars is not used. It would keep indexes outside our bound on memory, and it knows
nothing of a request's own settings. So every request waits in SGLang's queue, however briefly, and that is
also where ranks agree on which requests are ready and which have failed.

`_PerRequest` does that work. It is mixed into the plain back end, `_Kinds`, or else into SGLang's wrapper for
reasoning, which holds a `_Kinds`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import BaseGrammarBackend, InvalidGrammarObject
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.parser.conversation import chat_templates, get_conv_template_by_model_path
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_device, get_disagg, get_model, get_parallel, get_serving
from sglang.srt.sampling.grammar_mask import build_grammar_mask

from guiderail.compiler import build_automaton
from guiderail.constraints import Constraint, Regex
from guiderail.errors import ConstraintError
from guiderail.index.index import Index
from guiderail.integrations.budget import start_cursor
from guiderail.integrations.matcher import allow, bar
from guiderail.integrations.options import Options
from guiderail.integrations.sglang.grammar import Bitmasks, Grammar
from guiderail.integrations.sglang.hooks import MissingHook
from guiderail.integrations.sglang.requests import Asked, read_request, stop_ids_of, whitespace_of
from guiderail.integrations.sglang.thoughts import watch_thoughts
from guiderail.limits import Limits
from guiderail.vocabulary.vocabulary import Vocabulary

_THREADS = 64  # They are made as needed, and mostly wait for a compile in another process.
_KIMI_K3_TOOLS_END = "<|close|>tools<|sep|>"

Open = Callable[[Constraint], Index]


def make_backend(tokenizer: Any, vocabulary: Vocabulary, open_index: Open, limits: Limits) -> Any:
    """Return the back end that the server's flags describe. `open_index` may block."""
    _prove_masks(vocabulary)
    serving = get_serving()
    backend: _PerRequest = _Plain()
    if serving.reasoning_parser:
        parser = ReasoningParser(serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
        if parser.detector.get_think_end_token_ids(tokenizer):
            is_strict = serving.enable_strict_thinking
            backend = _Reasoning(_Kinds(), parser, tokenizer, enable_strict_thinking=is_strict)
    backend.connect(tokenizer, vocabulary, open_index, limits)
    return backend


def _own_stops() -> set[str]:
    """Return the stop strings that SGLang adds to requests: a built-in chat template's, and Kimi K3's."""
    name = get_serving().chat_template or get_conv_template_by_model_path(get_model().model_path)
    stops = (name in chat_templates and chat_templates[name].stop_str) or ()
    return {_KIMI_K3_TOOLS_END, *([stops] if isinstance(stops, str) else stops)}


def _prove_masks(vocabulary: Vocabulary) -> None:
    """Mask some logits on the model's device, by SGLang's own path, and check what is left of them."""
    device = get_device().device
    index = Index(build_automaton(Regex("[a-z]+")), vocabulary)
    cursor = index.cursor()
    grammar = Grammar(Asked("regex", "[a-z]+"))
    grammar.begin(index, cursor, vocabulary.eos_ids, None)
    logits = torch.zeros(1, len(vocabulary), device=device)
    build_grammar_mask([grammar], vocab_size=len(vocabulary), device=device).apply(logits)
    if logits[0].isfinite().nonzero().flatten().tolist() != cursor.allowed_ids():
        raise MissingHook("guiderail cannot run in this SGLang, whose build_grammar_mask loses our masks")


class _Kinds(Bitmasks, BaseGrammarBackend):  # type: ignore[misc]
    """The calls that a back end gets without the request. They only note what is asked for."""

    is_support_token_filter = True

    def dispatch_json(self, key_string: str) -> Grammar:
        return Grammar(Asked("json", key_string))

    def dispatch_regex(self, key_string: str) -> Grammar:
        return Grammar(Asked("regex", key_string))

    def dispatch_ebnf(self, key_string: str) -> Grammar:
        return Grammar(Asked("ebnf", key_string))

    def dispatch_structural_tag(self, key_string: str) -> Grammar:
        return Grammar(Asked("structural_tag", key_string))

    def compile_framed_grammar(self, grammar: Grammar, frame: Any) -> Grammar:
        return Grammar(replace(grammar.asked, frame=frame))

    @staticmethod
    def set_token_filter(
        vocab_mask: torch.Tensor,
        token_ids: Sequence[int],
        batch_idx: int,
        is_allowed: bool = True,
        reset_vocab_mask: bool = True,
    ) -> None:
        """Allow or bar some tokens. With `reset_vocab_mask`, all others get the opposite."""
        row = vocab_mask.numpy()[batch_idx]
        if reset_vocab_mask:
            row.fill(0 if is_allowed else -1)
        (allow if is_allowed else bar)(row, token_ids)


class _PerRequest(BaseGrammarBackend):  # type: ignore[misc]
    """The calls that SGLang's manager makes, on the scheduler's thread."""

    def connect(self, tokenizer: Any, vocabulary: Vocabulary, open_index: Open, limits: Limits) -> None:
        self._tokenizer, self._vocabulary, self._open_index = tokenizer, vocabulary, open_index
        self._limits, self._whitespace = limits, whitespace_of(get_serving())
        self._special_ids = {
            text: token
            for text, token in tokenizer.get_added_vocab().items()
            if token < len(vocabulary) and vocabulary.texts[token] is None
        }
        self._own_stops = _own_stops()
        self._is_prefill_server = get_disagg().disaggregation_mode == "prefill"
        self._is_pipeline, self._is_later_stage = get_parallel().pp_size > 1, get_parallel().pp_rank > 0
        self._threads = ThreadPoolExecutor(_THREADS, "guiderail")
        self._received: tuple[Any, Options] | None = None

    def receive_request(self, req: Any) -> bool:
        """Note the request whose grammar is asked for next, or else refuse it and return False."""
        try:
            self._received = req, read_request(req, self._special_ids, self._own_stops)
        except ConstraintError as error:
            req.set_finish_with_abort(str(error))
            return False
        return True

    def get_cached_or_future_value(self, key: tuple[str, str], require_reasoning: bool) -> tuple[Any, bool]:
        """Return a future, and False for a miss in the cache."""
        received, self._received = self._received, None
        if received is None:
            return InvalidGrammarObject("this SGLang did not call process_req_with_grammar first"), True
        make = partial(self._make, key, require_reasoning, *received)
        future = self._threads.submit(make, self._open_index)
        if self._is_later_stage:
            future = _Admitted(future, partial(make, self._compile_here))
        return future, False

    def set_cache(self, key: tuple[str, str], value: Any) -> None:
        pass

    def _compile_here(self, constraint: Constraint) -> Index:
        return Index(build_automaton(constraint, self._limits), self._vocabulary, self._limits)

    def _make(self, key: tuple[str, str], reasons: bool, req: Any, options: Options, open_index: Open) -> Any:
        """Return the grammar, or a refusal. If this raises, SGLang ends the request with that error."""
        made = self._init_value_dispatch(key, reasons)
        if isinstance(made, InvalidGrammarObject):
            return made
        is_wrapped = not isinstance(made, Grammar)
        grammar, stop_ids = made.grammar if is_wrapped else made, stop_ids_of(req, self._tokenizer)
        closing = made.think_end_ids if is_wrapped and made._is_thinking() else ()
        most = req.sampling_params.max_new_tokens
        # These limits are SGLang's own. For several samples, it first caches the prompt by a request for no
        # tokens. A prefill server writes one token, and its decode server has the real limit.
        if most == 0 or self._is_prefill_server:
            options = replace(options, finish_in_budget=False)
        try:
            if not stop_ids.isdisjoint(closing):
                raise ConstraintError("the end of the thought is a stop, so the match could never start")
            index = open_index(grammar.asked.constraint(options, self._whitespace))
            if options.quote_from is not None:
                index = index.quoting(options.quote_from)
            cursor = start_cursor(index, options, most, "max_new_tokens (max_tokens)", len(closing))
        except ConstraintError as error:
            if self._is_pipeline:  # The first stage tells the others only of what was raised.
                raise
            return InvalidGrammarObject(str(error))
        grammar.begin(index, cursor, stop_ids, most if options.finish_in_budget else None)
        if is_wrapped:
            watch_thoughts(made)
        return made


class _Plain(_PerRequest, _Kinds):
    pass


class _Reasoning(_PerRequest, ReasonerGrammarBackend):  # type: ignore[misc]
    pass


class _Admitted(Future[Any]):
    """A grammar for a pipeline's later stage, which must not fail where the first stage succeeded.

    SGLang takes the result only once the first stage has admitted the request, and does not tell that stage
    of a failure here. The constraint is by then known to compile, so if no indexer answered, it is compiled
    in place.
    """

    def __init__(self, first_try: Future[Any], second_try: Callable[[], Any]) -> None:
        super().__init__()
        self._first_try, self._second_try = first_try, second_try

    def result(self, timeout: float | None = None) -> Any:
        try:
            return self._first_try.result(timeout)
        except Exception:
            return self._second_try()

    def done(self) -> bool:
        return self._first_try.done()

    def cancel(self) -> bool:
        return self._first_try.cancel()
