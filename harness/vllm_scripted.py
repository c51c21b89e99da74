"""vLLM's real input processor, scheduler and structured-output manager, around a scripted worker.

It needs no kernels and no weights, so it can run what vLLM's CPU build cannot: async scheduling, drafts in
every release, and hundreds of requests at once. Import it only where vLLM is installed.
"""

import os
import time
from concurrent.futures import Future
from dataclasses import fields
from typing import NamedTuple, Protocol
from unittest import mock

from harness.vllm_environment import VARIABLES

os.environ.update(VARIABLES)  # vLLM reads these as it is imported.

import torch
from vllm.engine.arg_utils import EngineArgs
from vllm.platforms import current_platform
from vllm.v1 import kv_cache_interface
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput

BLOCK_TOKENS = 16


class Model(Protocol):
    def sample(self, request_id, output, mask, drafted):
        """Return the token after `output`. `mask` is None if vLLM gave none, and so is `drafted`."""

    def draft(self, request_id, output, count):
        """Return a guess at the next tokens."""


class Reply(NamedTuple):
    tokens: list
    finish_reason: str
    error: str | None


class ScriptedExecutor(Executor):
    """Stands for the workers. It verifies drafts as a rejection sampler does, row by row under the masks."""

    model: Model
    requests: dict

    @classmethod
    def supports_async_scheduling(cls):
        return True

    def _init_executor(self):
        self._scheduled, self._drafts = [], None

    def check_health(self):
        pass

    def collective_rpc(self, method, *args, **kwargs):
        """Answer the questions about the KV cache. No other call needs an answer."""
        shape = {"block_size": BLOCK_TOKENS, "num_kv_heads": 1, "head_size": 8, "dtype": torch.float32}
        # From 0.35, the kind of attention is not in the spec but beside it.
        spec = getattr(kv_cache_interface, "FullAttentionSpec", kv_cache_interface.AttentionSpec)(**shape)
        answers = {
            "get_kv_cache_spec": lambda: {"layer": spec},
            "get_kv_cache_layer_configs": lambda: {"layer": FullAttentionManager.layer_config(spec)},
            "get_supported_kv_cache_layouts": lambda: ["LBNHC"],
            "determine_available_memory": lambda: 2**30,
        }
        return [answers[method]()] if method in answers else []

    def execute_model(self, scheduler_output, non_block=False):
        if not scheduler_output.total_num_scheduled_tokens:
            return _done(_output({}))
        requests = [self.requests[each] for each in scheduler_output.num_scheduled_tokens]
        self._scheduled.append((scheduler_output, [(each, each.is_prefill_chunk) for each in requests]))
        return _done(None)

    def sample_tokens(self, grammar_output, non_block=False):
        scheduler_output, requests = self._scheduled.pop(0)
        masks, count = {}, self.vllm_config.num_speculative_tokens
        if grammar_output is not None:
            ids, bitmask = grammar_output.structured_output_request_ids, grammar_output.grammar_bitmask
            masks = dict(zip(ids, bitmask.reshape(len(ids), count + 1, -1), strict=True))
        sampled, drafts = {}, {}
        for request, is_prefill_chunk in requests:
            name, output = request.request_id, list(request.output_token_ids)
            sampled[name] = new = []
            if is_prefill_chunk or request.is_finished():
                continue
            for row, drafted in enumerate([*scheduler_output.scheduled_spec_decode_tokens.get(name, ()), -1]):
                mask = masks[name][row] if name in masks else None
                new.append(self.model.sample(name, output + new, mask, None if drafted < 0 else drafted))
                if new[-1] != drafted or new[-1] in request.sampling_params.all_stop_token_ids:
                    break
            drafts[name] = self.model.draft(name, output + new, count) if count else []
        self._drafts = DraftTokenIds(list(drafts), list(drafts.values()))
        return _done(_output(sampled)) if non_block else _output(sampled)

    def take_draft_token_ids(self):
        drafts, self._drafts = self._drafts, None
        return drafts


def _done(result):
    future = Future()
    future.set_result(result)
    return future


def _output(sampled):
    given = {"req_ids": list(sampled), "sampled_token_ids": list(sampled.values())}
    if "req_id_to_index" in {field.name for field in fields(ModelRunnerOutput)}:
        given["req_id_to_index"] = {name: position for position, name in enumerate(sampled)}
    return ModelRunnerOutput(**given)


class ScriptedEngine:
    """Use it in a `with` block. `folder` needs a model's config and tokenizer, and `options` are vLLM's."""

    def __init__(self, folder, model, *, backend="guiderail", is_async=True, drafts=0, **options):
        if drafts:
            options.setdefault("speculative_config", {"method": "ngram", "num_speculative_tokens": drafts})
        options = {"max_model_len": 512, "max_num_seqs": 256, "max_num_batched_tokens": 8192} | options
        arguments = EngineArgs(str(folder), block_size=BLOCK_TOKENS, enforce_eager=True, **options)
        outputs = arguments.structured_outputs_config
        arguments.structured_outputs_config = type(outputs)(backend=backend)
        # The CPU platform would look for its kernels, turn async scheduling off, and refuse drafts.
        like_a_gpu = {
            "check_and_update_config": mock.Mock(),
            "uses_standalone_cpu_model_runner": lambda *_: False,
        }
        with mock.patch.multiple(type(current_platform), create=True, **like_a_gpu):
            self.config = arguments.create_engine_config()
        self.config.scheduler_config.async_scheduling = is_async
        self.inputs = InputProcessor(self.config)
        self.core = EngineCore(self.config, ScriptedExecutor, False)
        self.core.model_executor.model, self.core.model_executor.requests = (
            model,
            self.core.scheduler.requests,
        )
        self.manager, self.tokenizer = self.core.structured_output_manager, self.inputs.tokenizer
        self.requests, self.replies, self._tokens = {}, {}, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.manager.clear_backend()

    def add(self, name, prompt, sampling, **request_fields):
        """Validate a request as the front end does, and queue it. `prompt` is a list of tokens."""
        tokens = {"type": "token", "prompt_token_ids": prompt}
        request = self.inputs.process_inputs(name, tokens, sampling, ("generate",))
        for field, value in request_fields.items():
            setattr(request, field, value)
        self.requests[name], wave = self.core.preprocess_add_request(request)
        self.core.add_request(self.requests[name], wave)

    def wait_for_grammars(self, names=None):
        for request in map(self.requests.get, names or self.requests):
            while request.use_structured_output and request.structured_output_request.grammar is None:
                time.sleep(0.002)

    @property
    def is_busy(self):
        return bool(self.core.scheduler.has_requests() or self.core.batch_queue)

    def step(self):
        outputs, has_run = self.core.step_fn()
        self.core.post_step(has_run)
        for output in (each for batch in (outputs or {}).values() for each in batch.outputs):
            tokens = self._tokens.setdefault(output.request_id, [])
            tokens += output.new_token_ids
            if output.finish_reason is not None:
                state = self.requests[output.request_id].structured_output_request
                error = str(state.grammar) if state and isinstance(state.grammar, Exception) else None
                self.replies[output.request_id] = Reply(tokens, str(output.finish_reason), error)

    def run(self):
        """Step until every request has ended, and return each one's `Reply` by its name."""
        self.wait_for_grammars()
        while self.is_busy:
            self.step()
        replies, self.replies, self.requests, self._tokens = self.replies, {}, {}, {}
        return replies
