"""What an operator chooses: the model, and the engine's limits. Each field's `help` suits a flag."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TypeVar

from guiderail.replies.known import TOOL_FORMAT_HELP
from sampler_service.core.errors import RequestError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_T = TypeVar("_T")


def _setting(default: _T, meaning: str) -> _T:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Which model to load, and where to."""

    model: str = _setting(DEFAULT_MODEL, "hub id or local folder of a causal language model")
    revision: str = _setting("", "branch, tag or commit on the hub")
    device: str = _setting("auto", "auto (all GPUs, or else the CPU), cpu, cuda or cuda:N")
    dtype: str = _setting("auto", "auto, float32, bfloat16 or float16")
    threads: int = _setting(0, "CPU threads for the model; 0 leaves the choice to torch")
    tool_format: str = _setting("", TOOL_FORMAT_HELP)


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    """Bounds on one request, and on all of them together."""

    max_prompt_size: int = _setting(1_000_000, "characters in a prompt, or in all messages and tools")
    max_context: int = _setting(32_768, "tokens in a prompt and its output, if the model allows as many")
    max_output_tokens: int = _setting(16_384, "tokens that max_tokens, or reasoning, may ask for")
    max_samples: int = _setting(256, "samples that n may ask for")
    max_scored_options: int = _setting(256, "options of a choice whose probabilities are asked for")
    max_queue: int = _setting(512, "samples that wait for a compile or for a row of the batch")
    max_batch: int = _setting(32, "samples that run at once")
    prefill_chunk: int = _setting(0, "prompt tokens fed in one step; 0 is 64 on a CPU and 2048 on a GPU")
    kv_cache_mb: int = _setting(0, "MiB of keys and values; 0 is 2048 on a CPU and half of a GPU's free")
    device_masks: int = _setting(1_024, "packed masks kept on the model's device")

    def __post_init__(self) -> None:
        for setting in fields(self):
            least = 0 if setting.default == 0 else 1
            if getattr(self, setting.name) < least:
                raise ValueError(f"{setting.name} must be at least {least}")

    def require(self, limit: str, value: int, what: str, field: str) -> None:
        """Refuse the request if `value`, which `what` describes, is past the setting named `limit`."""
        bound = getattr(self, limit)
        if value > bound:
            message = f"{what} is {value}, past the limit {limit} = {bound}"
            raise RequestError(message, field=field, limit=limit)
