"""Load a causal language model and its tokenizer. Code that comes with a model is never run."""

from __future__ import annotations

import logging
import sys
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.backends.builtin.forward import cpu_narrow
from sampler_service.backends.builtin.forward.checked import CheckedNetwork
from sampler_service.backends.builtin.forward.dense import FAMILIES, DenseNetwork, Unfit
from sampler_service.backends.builtin.forward.network import Network
from sampler_service.backends.builtin.forward.pages import give_back_memory
from sampler_service.backends.loading import load_tokenizer, loading, source_options
from sampler_service.core.backend import Model
from sampler_service.core.errors import ModelError
from sampler_service.core.settings import ModelSettings

log = logging.getLogger(__name__)

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_PROBE = "The index maps each state of an automaton to the tokens that it allows next."


@dataclass(frozen=True, kw_only=True)
class LoadedModel(Model):
    network: CheckedNetwork


def load_model(settings: ModelSettings) -> LoadedModel:
    """Raises `ModelError`, or `VocabularyError` for a tokenizer whose bytes cannot be known."""
    device = _choose_device(settings.device)
    dtype = _choose_dtype(settings.dtype, device)
    if settings.threads > 0:
        torch.set_num_threads(settings.threads)
    has_product = settings.dtype == "bfloat16" and cpu_narrow.has_product("bfloat16")
    if device != "cpu" or (dtype != torch.float32 and not has_product):
        return fit_model(settings, _load_module(settings, device, dtype))
    try:
        model = fit_model(settings, _load_module(settings, device, None), is_dense=True)
    except Unfit as reason:
        level = logging.WARNING if settings.dtype == "int8" else logging.INFO
        log.log(level, "the fast path cannot take this model, so it runs in %s: %s", _name(dtype), reason)
    else:
        give_back_memory()
        return model
    return fit_model(settings, _load_module(settings, device, dtype))


def fit_model(settings: ModelSettings, module: Any, *, is_dense: bool = False) -> LoadedModel:
    """Make a module ready to serve, with the tokenizer that `settings` names."""
    tokenizer = load_tokenizer(settings)
    embedding: Any = module.get_input_embeddings()
    input_size = len(embedding.weight)
    probe = [token % input_size for token in tokenizer.backend_tokenizer.encode(_PROBE).ids]
    network = DenseNetwork(module, probe, settings.dtype) if is_dense else Network(module, probe)
    weights = dtype = _name(module.dtype)
    if isinstance(network, DenseNetwork):
        weights, dtype = network.weights, "float32" if network.weights == "float16" else network.weights
    vocabulary = Vocabulary.from_pretrained(
        settings.model, revision=settings.revision or None, size=network.head.width
    )
    model = LoadedModel(
        name=settings.model,
        vocabulary=vocabulary,
        tokenizer=tokenizer,
        network=network,
        context_length=_positions(module.config.get_text_config(), network) or sys.maxsize,
        input_size=input_size,
        device=str(network.head.device),
        dtype=dtype,
    )
    facts = {"model": model.name, "device": model.device, "dtype": dtype, "weights": weights}
    log.info("model loaded", extra=facts | {"fast_path": is_dense})
    return model


def _load_module(settings: ModelSettings, device: str, dtype: torch.dtype | None) -> Any:
    """With no `dtype`, it is for the fast path, and its weights are as its configuration has them."""
    loaders: Any = transformers
    if not sys.stderr.isatty():
        loaders.utils.logging.disable_progress_bar()
    with loading(settings) as name:
        config = loaders.AutoConfig.from_pretrained(name, **source_options(settings))
        if config.is_encoder_decoder:
            raise ModelError(f"{name} is an encoder-decoder model; the sampler serves causal ones")
        if dtype is None and config.model_type not in FAMILIES:
            raise Unfit(f"it is a {config.model_type}, and not one of {', '.join(FAMILIES)}")
        has_vision = config.model_type == "mistral3"  # transformers has no class for its text alone
        loader = loaders.AutoModelForImageTextToText if has_vision else loaders.AutoModelForCausalLM
        module = loader.from_pretrained(
            name,
            dtype=dtype or "auto",
            device_map=device,
            **source_options(settings),
        )
        if has_vision:
            del module.model.vision_tower, module.model.multi_modal_projector
        return module.eval().requires_grad_(False)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _choose_device(name: str) -> str:
    """Return a `device_map` for transformers."""
    if name == "auto":
        # transformers' "auto" spreads layers over all GPUs, and offloads what does not fit to the CPU.
        return "auto" if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(1, device=name)
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise ModelError(f"the device {name!r} is not available: {reason}") from None
    return name


def _choose_dtype(name: str, device: str) -> torch.dtype:
    if name in _DTYPES:
        return _DTYPES[name]
    if name not in ("auto", "int8"):
        raise ModelError(f"the dtype must be auto, {', '.join(_DTYPES)} or int8, not {name!r}")
    if name == "int8" and device != "cpu":
        raise ModelError("--dtype int8 is for a CPU: add --device cpu, or leave --dtype out")
    if name == "int8" and not cpu_narrow.has_product("int8"):
        raise ModelError(
            "--dtype int8 needs an x86-64 CPU with AVX2 and a build of torch with oneDNN and FBGEMM; "
            "on this machine, leave --dtype out"
        )
    if device.startswith(("cuda", "auto")):
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.float32


def _positions(config: Any, network: CheckedNetwork) -> int | None:
    rope = getattr(config, "rope_parameters", None) or {}
    for each in [rope, *rope.values()]:  # there may be one for each kind of layer
        if isinstance(each, dict) and each.get("rope_type") == "longrope" and network.long_rope is None:
            # Past this, transformers switches every row's rotation at once, which spoils the cached keys.
            return int(each["original_max_position_embeddings"])
    positions: int | None = getattr(config, "max_position_embeddings", None)
    return positions if positions and positions > 0 else None
