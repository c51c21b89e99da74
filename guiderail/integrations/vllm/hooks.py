"""Every private place in vLLM that guiderail patches. vLLM has no registry of structured-output back ends.

1. The `backend` field of `StructuredOutputsConfig` takes one more name.
2. `SamplingParams._validate_structured_outputs` would treat that name as "auto".
3. A `StructuredOutputManager` gets its grammars from us, with the whole request in view. We also fill its
   empty drafts with forced text, and end reasoning that would leave the answer no room.

Each patch calls the original unless guiderail is the chosen back end. On a vLLM that is not known, only the
first is made, so that choosing guiderail fails with the versions that work.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from inspect import signature
from typing import Any, Literal, Protocol, get_args

from guiderail.errors import GuiderailError
from guiderail.integrations.vllm.requests import check_request

NAME = "guiderail"
KNOWN_VERSIONS = ("0.33", "0.36")

_DRAFT_FILTERS = ("validate_tokens", "trim_spec_tokens")  # renamed between those versions
_THREADS = 64  # made as needed; they mostly wait for a compile in another process


class Matchers(Protocol):
    """Lives in vLLM's engine core. `matcher` runs on a thread of its own, and may block."""

    def matcher(self, request: Any) -> Any: ...
    def allocate_token_bitmask(self, rows: int) -> Any: ...
    def destroy(self) -> None: ...


def install(start: Callable[[Any, Any], Matchers]) -> None:
    """`start` takes vLLM's config and tokenizer. Call this once in each of vLLM's processes."""
    fault = _find_fault()
    if fault is not None:
        with suppress(Exception):  # vLLM must still start with its own back ends
            _add_name(fault)
    else:
        _add_name(None)
        _patch_validation()
        _patch_manager(start)


def _find_fault() -> str | None:
    found, known = import_module("vllm").__version__, " and ".join(KNOWN_VERSIONS)
    if ".".join(found.split(".")[:2]) not in KNOWN_VERSIONS:
        return f"guiderail works with vLLM {known}, and this is {found}"
    manager = import_module("vllm.v1.structured_output").StructuredOutputManager
    validate = getattr(import_module("vllm").SamplingParams, "_validate_structured_outputs", lambda: None)
    if not (
        len(signature(validate).parameters) == 4
        and hasattr(manager, "grammar_init")
        and len(signature(getattr(manager, "grammar_bitmask", lambda: None)).parameters) == 4
        and any(hasattr(manager, name) for name in _DRAFT_FILTERS)
    ):
        return f"guiderail works with vLLM {known} as released, and this {found} differs where it is patched"
    return None


def _add_name(fault: str | None) -> None:
    config = import_module("vllm.config.structured_outputs").StructuredOutputsConfig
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
    sampling = import_module("vllm").SamplingParams
    refusal = import_module("vllm.exceptions").VLLMValidationError
    original = sampling._validate_structured_outputs

    def validate(self: Any, model_config: Any, config: Any, tokenizer: Any) -> None:
        if config is None or config.backend != NAME or self.structured_outputs is None:
            return original(self, model_config, config, tokenizer)  # type: ignore[no-any-return]
        if tokenizer is None or model_config.is_diffusion:
            raise refusal("structured outputs need a tokenizer, and a model that writes from left to right")
        try:
            check_request(self)
        except GuiderailError as error:
            raise refusal(str(error)) from None
        self.structured_outputs._backend = NAME
        return None

    sampling._validate_structured_outputs = validate


def _patch_manager(start: Callable[[Any, Any], Matchers]) -> None:
    module = import_module("vllm.v1.structured_output")
    original = module.StructuredOutputManager.__init__

    def init(manager: Any, vllm_config: Any) -> None:
        original(manager, vllm_config)
        if vllm_config.structured_outputs_config.backend == NAME and hasattr(manager, "tokenizer"):
            _take_over(manager, start(vllm_config, manager.tokenizer))

    module.StructuredOutputManager.__init__ = init


def _take_over(manager: Any, matchers: Matchers) -> None:
    manager.backend, manager.backends = matchers, {NAME: matchers}  # by version
    manager.executor = threads = ThreadPoolExecutor(_THREADS, "guiderail")

    def make(request: Any) -> Any:
        matcher = matchers.matcher(request)
        import_module("vllm.v1.structured_output").StructuredOutputGrammar.register(type(matcher))
        return matcher

    def grammar_init(request: Any) -> None:
        if request.structured_output_request is not None:
            made: Future[Any] = threads.submit(make, request)
            if not manager._use_async_grammar_compilation:  # several schedulers must keep in step
                made.exception()
            request.structured_output_request.grammar = made

    def filter_draft(request: Any, draft: list[int]) -> Any:
        state = request.structured_output_request
        if state is not None and state.reasoning_ended is False:
            draft = state.grammar.fitted_to_closing(draft)
        elif state is not None and not draft:
            draft = state.grammar.forced_tokens()
        return own_filter(request, draft)

    def grammar_bitmask(requests: dict[str, Any], ids: list[str], drafts: Any) -> Any:
        bitmask = own_bitmask(requests, ids, drafts)
        if bitmask is not None and manager.reasoner_cls is not None:
            rows = len(bitmask) // len(ids)
            for at, request_id in enumerate(ids):
                matcher = requests[request_id].structured_output_request.grammar
                matcher.close_reasoning(bitmask[at * rows : (at + 1) * rows])
        return bitmask

    name = next(name for name in _DRAFT_FILTERS if hasattr(manager, name))
    own_filter, own_bitmask = getattr(manager, name), manager.grammar_bitmask
    manager.grammar_init, manager.grammar_bitmask = grammar_init, grammar_bitmask
    setattr(manager, name, filter_draft)
