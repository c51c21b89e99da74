"""What runs in vLLM's engine core when guiderail is chosen. It joins vLLM's requests to the mask sources.

Under `vllm serve`, a request's constraint goes to the sources that `open_masks` finds. Behind our sampler, a
request brings its automaton.
"""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from guiderail.integrations.vllm.grammar import VllmGrammar
from guiderail.integrations.vllm.grammars import Grammars
from guiderail.integrations.vllm.proof import proven_takeover
from guiderail.service.parent import exit_with_parent
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.backends.plugins.masks import open_masks
from sampler_service.backends.vllm.start import KEY, PID_VARIABLE, OneMask, Start
from sampler_service.text.tokenizer import Tokenizer

_JUMPS = "guiderail.integrations.vllm.Jumps"


def vocabulary_of(model_config: Any) -> Vocabulary:
    revision, size = model_config.tokenizer_revision, model_config.get_vocab_size()
    return Vocabulary.from_pretrained(model_config.tokenizer, revision=revision, size=size)


def take_over(manager: Any, vllm_config: Any) -> None:
    vocabulary = vocabulary_of(vllm_config.model_config)
    has_sampler = isinstance(extra := vllm_config.additional_config, dict) and KEY in extra
    if has_sampler:
        _end_with_sampler()
    takeover = proven_takeover(manager, vllm_config, vocabulary)
    indexes, encode = open_masks(vocabulary, with_sources=not has_sampler), None
    if vllm_config.speculative_config is not None and vllm_config.speculative_config.model == _JUMPS:
        encode = Tokenizer(manager.tokenizer.backend_tokenizer, vocabulary).encode

    def make_for_sampler(request: Any) -> VllmGrammar | OneMask:
        if isinstance(given := request.sampling_params.extra_args[KEY], bytes):
            return OneMask(given)
        cursor = Start(**given).open(indexes)
        return VllmGrammar(cursor, vocabulary, vocabulary.eos_ids, encode=encode, may_stop_early=True)

    takeover.make = make_for_sampler if has_sampler else Grammars(manager, vllm_config, indexes, encode).make
    takeover.close = indexes.close


def _end_with_sampler() -> None:
    """End this process when the sampler ends, unless the sampler is not its parent, as under Ray."""
    pid = int(os.environ.get(PID_VARIABLE, 0))
    if pid and (pid == os.getppid() or not import_module("psutil").pid_exists(pid)):
        exit_with_parent(pid)
