"""The patches that make guiderail one of vLLM's structured-output back ends. vLLM has no registry of them.

1. The `backend` field of `StructuredOutputsConfig` takes one more name.
2. `SamplingParams._validate_structured_outputs` would treat that name as "auto".
3. A new `StructuredOutputManager` is handed to us (see `manager`).
4. vLLM's choice between its Python and Rust front ends goes by whether guiderail is chosen, and not by
   whether it is installed.

Each patch calls the original unless guiderail is the chosen back end. No version number is checked. If a hook
is missing, only the first patch is made, so that choosing guiderail fails with the hook's name.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from inspect import signature
from pkgutil import resolve_name
from typing import Any, Literal, get_args

from guiderail.errors import GuiderailError

log = logging.getLogger(__name__)

NAME = "guiderail"

_MANAGER = "vllm.v1.structured_output:StructuredOutputManager"
_VALIDATE = "vllm:SamplingParams._validate_structured_outputs"
# Each function that we patch or call, and the parameters of it that we use by name.
_HOOKS = {
    _VALIDATE: ("model_config", "structured_outputs_config", "tokenizer"),
    f"{_MANAGER}.__init__": ("vllm_config",),
    f"{_MANAGER}.grammar_init": (),
    f"{_MANAGER}.grammar_bitmask": (),
    f"{_MANAGER}.accept_tokens": (),
    "vllm.v1.structured_output:StructuredOutputGrammar.register": (),
    "vllm.exceptions:VLLMValidationError.__init__": (),
}


def install(take_over: Callable[[Any, Any], None]) -> None:
    """Call this once in each of vLLM's processes. `take_over` takes a new manager and vLLM's config."""
    fault = find_fault()
    try:
        _add_name(fault)
    except Exception:  # vLLM must still start with its own back ends, and it refuses a name that it lacks.
        log.warning(cannot_run("StructuredOutputsConfig.backend", "takes no new name"), exc_info=True)
        return
    if fault is None:
        _patch_validation()
        _patch_manager(take_over)
    with suppress(ImportError, AttributeError):  # Before 0.36, vLLM does not choose its front end.
        _patch_front_end()


def cannot_run(hook: str, trouble: str) -> str:
    version = import_module("vllm").__version__
    return f"guiderail cannot run in vLLM {version}, because {hook} {trouble}"


def find_fault() -> str | None:
    """Return a message that names the first hook that is missing, if any is."""
    for path, parameters in _HOOKS.items():
        name = path.partition(":")[2]
        try:
            found = signature(resolve_name(path)).parameters
        except (ImportError, AttributeError, TypeError):
            return cannot_run(name, "is missing")
        if missing := [each for each in parameters if each not in found]:
            return cannot_run(name, f"has no parameter {missing[0]}")
    return None


def _add_name(fault: str | None) -> None:
    config = resolve_name("vllm.config.structured_outputs:StructuredOutputsConfig")
    field, original = config.__dataclass_fields__["backend"], getattr(config, "__post_init__", None)
    names: Any = Literal
    field.type = config.__annotations__["backend"] = names[(*get_args(field.type), NAME)]
    config.__pydantic_fields__["backend"].annotation = field.type

    def post_init(self: Any) -> None:
        if self.backend == NAME and fault is not None:
            raise ValueError(fault)
        if original is not None:
            original(self)

    config.__post_init__ = post_init
    import_module("pydantic.dataclasses").rebuild_dataclass(config, force=True)


def _patch_validation() -> None:
    original, refusal = resolve_name(_VALIDATE), resolve_name("vllm.exceptions:VLLMValidationError")
    parameters = signature(original)

    def validate(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = parameters.bind(self, *args, **kwargs).arguments
        config = given["structured_outputs_config"]
        if config is None or config.backend != NAME:
            return original(self, *args, **kwargs)
        try:
            import_module("guiderail.integrations.vllm.requests").check_request(self)
        except GuiderailError as error:
            raise refusal(str(error)) from None
        if self.structured_outputs is None:
            return original(self, *args, **kwargs)
        if given["tokenizer"] is None or getattr(given["model_config"], "is_diffusion", False):
            raise refusal("structured outputs need a tokenizer, and a model that writes from left to right")
        self.structured_outputs._backend = NAME
        return None

    resolve_name("vllm:SamplingParams")._validate_structured_outputs = validate


def _patch_manager(take_over: Callable[[Any, Any], None]) -> None:
    original = resolve_name(f"{_MANAGER}.__init__")
    parameters = signature(original)

    def init(manager: Any, *args: Any, **kwargs: Any) -> None:
        original(manager, *args, **kwargs)
        config = parameters.bind(manager, *args, **kwargs).arguments["vllm_config"]
        # With no tokenizer, validation refuses every request that has a constraint.
        if config.structured_outputs_config.backend == NAME and not config.model_config.skip_tokenizer_init:
            take_over(manager, config)

    resolve_name(_MANAGER).__init__ = init


def _patch_front_end() -> None:
    """vLLM assumes that any plugin needs its Python front end. Ours does only when it is chosen."""
    selection: Any = import_module("vllm.entrypoints.launchers.frontend_selection")
    original = selection.python_only_feature

    def python_only_feature(args: Any, *others: Any, **named: Any) -> Any:
        if getattr(getattr(args, "structured_outputs_config", None), "backend", None) == NAME:
            return f"structured-outputs-backend: {NAME}"
        return original(args, *others, **named)

    selection._FRONTEND_NEUTRAL_GENERAL_PLUGINS |= {(NAME, NAME)}
    selection.python_only_feature = python_only_feature
