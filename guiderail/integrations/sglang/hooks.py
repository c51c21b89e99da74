"""Everything in SGLang that guiderail depends on, checked by name when guiderail is chosen.

SGLang has a public registry of grammar back ends, but a back end never sees the request. So one method is
patched, `GrammarManager.process_req_with_grammar`, and only in a scheduler that has chosen guiderail.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from inspect import signature
from pkgutil import resolve_name
from typing import Any

from guiderail.errors import GuiderailError

log = logging.getLogger(__name__)

NAME = "guiderail"

_BASE = "sglang.srt.constrained.base_grammar_backend"
_REASONER = "sglang.srt.constrained.reasoner_grammar_backend"
_MANAGER = "sglang.srt.constrained.grammar_manager:GrammarManager"
_SAMPLING = "sglang.srt.sampling.sampling_params:SamplingParams"

# Each hook, with the parameters that guiderail passes to it, takes from it, or reads as attributes.
HOOKS: dict[str, str] = {
    f"{_MANAGER}.process_req_with_grammar": "req",
    f"{_BASE}:BaseGrammarBackend.get_cached_or_future_value": "key require_reasoning",
    f"{_BASE}:BaseGrammarBackend.set_cache": "key value",
    f"{_BASE}:BaseGrammarBackend._init_value_dispatch": "key require_reasoning",
    f"{_BASE}:BaseGrammarObject.accept_token": "token",
    f"{_BASE}:BaseGrammarObject.rollback": "k",
    f"{_BASE}:BaseGrammarObject.is_terminated": "",
    f"{_BASE}:BaseGrammarObject.allocate_vocab_mask": "vocab_size batch_size device",
    f"{_BASE}:BaseGrammarObject.fill_vocab_mask": "vocab_mask idx",
    f"{_BASE}:BaseGrammarObject.move_vocab_mask": "vocab_mask device",
    f"{_BASE}:BaseGrammarObject.apply_vocab_mask": "logits vocab_mask",
    f"{_BASE}:InvalidGrammarObject": "error_message",
    f"{_REASONER}:ReasonerGrammarBackend": "enable_strict_thinking",
    f"{_REASONER}:ReasonerGrammarObject": "grammar think_end_ids tool_start_ids",
    f"{_REASONER}:ReasonerGrammarObject._is_thinking": "",
    f"{_REASONER}:ReasonerGrammarObject._grammar_active": "",
    f"{_REASONER}:ReasonerGrammarObject.set_reasoning_in_grammar": "",
    f"{_SAMPLING}": "max_new_tokens min_new_tokens ignore_eos custom_params stop_token_ids stop_strs "
    "stop_regex_strs json_schema regex ebnf structural_tag",
    "sglang.srt.managers.req:Req": "sampling_params eos_token_ids dllm_config",
    "sglang.srt.managers.req:Req.set_finish_with_abort": "error_msg",
    "sglang.srt.parser.conversation:chat_templates": "",
    "sglang.srt.parser.conversation:get_conv_template_by_model_path": "model_path",
    "sglang.srt.parser.reasoning_parser:ReasoningParser": "model_type stream_reasoning tokenizer",
    "sglang.srt.sampling.grammar_mask:build_grammar_mask": "grammars vocab_size device",
    **{
        f"sglang.srt.runtime_context:get_{part}": ""
        for part in ("device", "disagg", "model", "parallel", "serving")
    },
}


class MissingHook(GuiderailError):
    """This SGLang lacks something that guiderail needs, or has it in another form."""


def find(name: str, parameters: str = "") -> Any:
    """Return what `name` refers to, if it takes these parameters. Raises `MissingHook`."""
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise MissingHook(f"guiderail cannot run in this SGLang, which lacks {name} ({error})") from None
    for parameter in parameters.split():
        if parameter not in signature(found).parameters:
            raise MissingHook(f"guiderail cannot run in this SGLang, whose {name} takes no {parameter}")
    return found


def install(start: Callable[[Any, int], Any]) -> None:
    """Offer guiderail to SGLang. If it is chosen, `start` takes the tokenizer and the logits' width."""

    def make_backend(server_args: Any, tokenizer: Any, vocab_size: int, *_: Any, **__: Any) -> Any:
        for name, parameters in HOOKS.items():
            find(name, parameters)
        backend = start(tokenizer, vocab_size)
        _show_requests()
        return backend

    try:
        find(f"{_BASE}:register_grammar_backend")(NAME, make_backend)
        find("sglang.srt.server_args:add_grammar_backend_choices")([NAME])
    except MissingHook as error:
        # SGLang would log an exception and go on, to refuse the name later without saying why.
        if f"--grammar-backend {NAME}" in " ".join(sys.argv).replace("=", " "):
            raise SystemExit(str(error)) from None
        log.warning("%s", error)


def _show_requests() -> None:
    """Make SGLang's manager show each request to our back end, which may refuse it at once."""
    manager = find(_MANAGER)
    original = manager.process_req_with_grammar

    def process_req_with_grammar(self: Any, req: Any, *others: Any, **named: Any) -> Any:
        receive = getattr(self.grammar_backend, "receive_request", None)
        if receive is not None and not receive(req):
            return False  # It does not wait for a grammar.
        return original(self, req, *others, **named)

    if original.__module__ != __name__:
        manager.process_req_with_grammar = process_req_with_grammar
