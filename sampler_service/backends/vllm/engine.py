"""Starts vLLM's engine with guiderail as its structured-output back end."""

from __future__ import annotations

import json
import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import fields
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from guiderail.integrations.vllm.hooks import NAME
from sampler_service.backends.loading import loading
from sampler_service.backends.vllm.start import KEY, PID_VARIABLE
from sampler_service.core.errors import ModelError
from sampler_service.core.settings import ModelSettings, SamplerLimits

# The built-in back end's flags, and what does their job in vLLM.
_OWN_FLAGS = {
    "device": "CUDA_VISIBLE_DEVICES",
    "threads": "OMP_NUM_THREADS",
    "max_batch": "the option max_num_seqs",
    "prefill_chunk": "the option max_num_batched_tokens",
    "kv_cache_mb": "the option kv_cache_memory_bytes",
    "device_masks": "its default",
}
# The sampler does these itself.
_OWN_OPTIONS = (
    "model",
    "structured_outputs_config",
    "reasoning_parser",
    "reasoning_config",
    "skip_tokenizer_init",
)


def engine_options(settings: ModelSettings, limits: SamplerLimits) -> dict[str, Any]:
    """Return vLLM's engine arguments. Raises `ModelError` for a flag or an option that would be ignored."""
    for given in (settings, limits):
        for flag in fields(given):
            if flag.name in _OWN_FLAGS and getattr(given, flag.name) != flag.default:
                name = "--" + flag.name.replace("_", "-")
                raise ModelError(
                    f"{name} is for the built-in back end; with vLLM, use {_OWN_FLAGS[flag.name]}"
                )
    if settings.dtype == "int8":
        raise ModelError("--dtype int8 is for the built-in back end; with vLLM, use the option quantization")
    options = None
    with suppress(ValueError, RecursionError):
        options = json.loads(settings.backend_options or "{}")
    if not isinstance(options, dict):
        raise ModelError("""--backend-options must be a JSON object, such as '{"tensor_parallel_size": 2}'""")
    options = {name.lstrip("-").replace("-", "_"): value for name, value in options.items()}
    for name in options.keys() & _OWN_OPTIONS:
        raise ModelError(f"--backend-options cannot set {name}: the sampler sees to that")
    flagged = {"dtype": settings.dtype.replace("auto", ""), "revision": settings.revision}
    flagged = {name: value for name, value in flagged.items() if value}
    for name in options.keys() & flagged:
        raise ModelError(f"give --{name} or the option {name}, not both")
    # A sample's priority is its number, so a large `n` takes turns with other requests.
    defaults = {"scheduling_policy": "priority", "disable_log_stats": True}
    marked = {"additional_config": {**(options.get("additional_config") or {}), KEY: True}}
    return defaults | options | flagged | marked


def start_engine(settings: ModelSettings, options: dict[str, Any]) -> Any:
    """Return an `AsyncLLM`. Call it on the event loop that is to use it."""
    if find_spec("vllm") is None:
        raise ModelError("--backend vllm needs vLLM 0.33 or later in this environment")
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # gRPC's threads do not survive a fork
    os.environ[PID_VARIABLE] = str(os.getpid())
    # Or each spawned process imports this one's main module, and all of the sampler with it.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    with loading(settings) as name, ExitStack() as after:
        after.callback(sys.modules.__setitem__, "__main__", main)
        import_module("vllm.plugins").load_general_plugins()
        arguments = import_module("vllm.engine.arg_utils").AsyncEngineArgs
        for unknown in options.keys() - {field.name for field in fields(arguments)}:
            raise ModelError(f"--backend-options has {unknown}, which is no argument of vLLM's engine")
        guided = import_module("vllm.config").StructuredOutputsConfig(backend=NAME)
        engine = import_module("vllm.v1.engine.async_llm").AsyncLLM
        return engine.from_engine_args(arguments(model=name, structured_outputs_config=guided, **options))
