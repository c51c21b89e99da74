"""What every back end loads alike: the tokenizer, and the reason why a model would not load."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

from guiderail.errors import GuiderailError
from sampler_service.core.errors import ModelError
from sampler_service.core.settings import ModelSettings


def load_tokenizer(settings: ModelSettings) -> Any:
    """Return transformers' tokenizer, which has a `backend_tokenizer`. Raises `ModelError`."""
    loader: Any = transformers.AutoTokenizer
    with loading(settings) as name:
        # Where mistral-common is installed, transformers prefers it, and it has no `backend_tokenizer`.
        tokenizer = loader.from_pretrained(name, mistral_format=False, **source_options(settings))
    if getattr(tokenizer, "backend_tokenizer", None) is None:
        raise ModelError(f"{name} has no tokenizer.json")
    return tokenizer


def source_options(settings: ModelSettings) -> dict[str, Any]:
    """For any `from_pretrained`. Code that comes with a model is never run."""
    return {"revision": settings.revision or None, "trust_remote_code": False}


@contextmanager
def loading(settings: ModelSettings) -> Iterator[str]:
    """Give the model's hub id or folder. An error within becomes a `ModelError` that names its cause."""
    name = str(Path(settings.model).expanduser()) if settings.model.startswith("~") else settings.model
    try:
        if name.startswith((".", "/")) and not Path(name).is_dir():
            raise ModelError(f"there is no folder {name}")
        if Path(name, "adapter_config.json").is_file() and not Path(name, "config.json").is_file():
            advice = "merge it into its base model with peft's `merge_and_unload`, and serve the result"
            raise ModelError(f"{name} is a LoRA adapter, not a whole model: {advice}")
        yield name
    except GuiderailError:
        raise
    except Exception as error:  # the hub, the file system, safetensors and torch share no base
        raise ModelError(_explain(name, error)) from error


def _explain(name: str, error: Exception) -> str:
    cause: BaseException | None = error
    while cause is not None:  # transformers reports a 403 as a failure to connect
        if isinstance(cause, GatedRepoError):
            return f"{name} is gated: accept its terms on the hub, then run `hf auth login` or set HF_TOKEN"
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code == 403:
            said = f" ({cause.server_message})" if cause.server_message else ""
            advice = "check that the token may read it, and that no proxy or mirror blocks it"
            return f"the hub refused access to {name} with 403 Forbidden{said}: {advice}"
        cause = cause.__cause__
    if "trust_remote_code" in str(error):
        return f"{name} needs code of its own, which the sampler never runs"
    return f"cannot load the model {name}: {error}"
