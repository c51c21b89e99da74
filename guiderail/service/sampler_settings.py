"""What an operator chooses for a sampler: the model, and the bounds on requests.

They are in the library so that `guiderail serve` can offer them as flags. Each field's `help` suits a flag.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

from guiderail.limits import setting
from guiderail.replies.known import TOOL_FORMAT_HELP

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Which model to load, and where to."""

    model: str = setting(DEFAULT_MODEL, "hub id or local folder of a causal language model")
    revision: str = setting("", "branch, tag or commit on the hub")
    device: str = setting("auto", "auto (all GPUs, or else the CPU), cpu, cuda or cuda:N")
    dtype: str = setting("auto", "auto, float32, bfloat16, float16, or on a CPU int8")
    threads: int = setting(0, "CPU threads for the model; 0 leaves the choice to torch")
    tool_format: str = setting("", TOOL_FORMAT_HELP)
    backend: str = setting("builtin", "what runs the model: builtin or vllm")
    backend_options: str = setting("", "for vllm, its engine's arguments as a JSON object")


@dataclass(frozen=True, kw_only=True)
class SamplerBounds:
    """Bounds on one request, and on all of them together."""

    max_prompt_size: int = setting(1_000_000, "characters in a prompt, or in all messages and tools")
    max_context: int = setting(32_768, "tokens in a prompt and its output, if the model allows as many")
    max_output_tokens: int = setting(16_384, "tokens in a reply, and in any reasoning before it")
    max_samples: int = setting(256, "samples that n may ask for")
    max_scored_options: int = setting(256, "options whose probabilities are asked for together")
    max_queue: int = setting(512, "samples that wait for a compile or for a row of the batch")
    max_batch: int = setting(32, "samples that run at once")
    prefill_chunk: int = setting(0, "prompt tokens fed in one step; 0 is 128 on a CPU and 2048 on a GPU")
    kv_cache_mb: int = setting(0, "MiB of keys and values; 0 is 2048 on a CPU and half of a GPU's free")
    device_masks: int = setting(1_024, "packed masks kept on the model's device")

    def __post_init__(self) -> None:
        for each in fields(self):
            least = 0 if each.default == 0 else 1
            if getattr(self, each.name) < least:
                raise ValueError(f"{each.name} must be at least {least}")
