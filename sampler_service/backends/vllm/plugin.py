"""What runs in vLLM's engine core when guiderail is chosen. It joins vLLM's requests to the mask sources.

Under `vllm serve`, a request's constraint goes to the indexer or the snapshot that the GUIDERAIL_* variables
name, or else to `LocalSource`. Behind our sampler, a request brings its automaton.
"""

from __future__ import annotations

import os
from functools import partial
from importlib import import_module
from typing import Any

from guiderail.errors import ConstraintError
from guiderail.index.mask import word_count
from guiderail.integrations.vllm.budget import AMPLE, Budget
from guiderail.integrations.vllm.matcher import Matcher
from guiderail.integrations.vllm.requests import constraint_of, is_asked_for
from guiderail.service.parent import exit_with_parent
from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.backends.plugins.masks import open_masks
from sampler_service.backends.vllm.start import KEY, PID_VARIABLE, OneMask, Start
from sampler_service.text.tokenizer import Tokenizer

_JUMPS = "guiderail.integrations.vllm.Jumps"


def vocabulary_of(model_config: Any) -> Vocabulary:
    revision, size = model_config.tokenizer_revision, model_config.get_vocab_size()
    return Vocabulary.from_pretrained(model_config.tokenizer, revision=revision, size=size)


def _end_with_sampler() -> None:
    """Unless the sampler is not this process's parent, as under Ray."""
    pid = int(os.environ.get(PID_VARIABLE, 0))
    if pid and (pid == os.getppid() or not import_module("psutil").pid_exists(pid)):
        exit_with_parent(pid)


class Matchers:
    def __init__(self, vllm_config: Any, tokenizer: Any) -> None:
        self._config, self._vocabulary = vllm_config, vocabulary_of(vllm_config.model_config)
        self._has_sampler = isinstance(extra := vllm_config.additional_config, dict) and KEY in extra
        if self._has_sampler:
            _end_with_sampler()
        self._indexes = open_masks(self._vocabulary, with_sources=not self._has_sampler)
        self._encode = None
        if vllm_config.speculative_config is not None and vllm_config.speculative_config.model == _JUMPS:
            self._encode = Tokenizer(tokenizer.backend_tokenizer, self._vocabulary).encode

    def matcher(self, request: Any) -> Matcher | OneMask:
        sampling, vocabulary = request.sampling_params, self._vocabulary
        matcher = partial(Matcher, drafts=self._config.num_speculative_tokens, encode=self._encode)
        if self._has_sampler:
            if isinstance(given := sampling.extra_args[KEY], bytes):
                return OneMask(given)
            cursor = Start(**given).open(self._indexes)
            return matcher(cursor, vocabulary, vocabulary.eos_ids, may_stop_early=True)
        if request.resumable:  # vLLM would keep one turn's grammar for the next
            raise ConstraintError("a constraint cannot go with streaming input")
        index = self._indexes.open(constraint_of(sampling))
        if (source := (sampling.extra_args or {}).get("quote_from")) is not None:  # from `vllm_xargs`
            index = index.quoting(source)
        stop_ids = {sampling.eos_token_id, *(sampling.stop_token_ids or ())} - {None}
        if (request.kv_transfer_params or {}).get("do_remote_decode"):  # a prefill, with `max_tokens` 1
            return matcher(index.cursor(), vocabulary, stop_ids)
        finishes = is_asked_for(sampling, "finish_in_budget")
        # A `Budget` refuses a `max_tokens` in which no match fits.
        budget = None if finishes is False else Budget(request, self._config, index.min_tokens)
        if not finishes:
            return matcher(index.cursor(), vocabulary, stop_ids)
        return matcher(index.cursor(AMPLE), vocabulary, stop_ids, budget=budget)

    def allocate_token_bitmask(self, rows: int) -> Any:
        torch = import_module("torch")
        return torch.full((rows, word_count(len(self._vocabulary))), -1, dtype=torch.int32)

    def destroy(self) -> None:
        self._indexes.close()
