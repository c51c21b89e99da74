"""What one of vLLM's requests asks for: its constraint. Nothing in it is ignored."""

from __future__ import annotations

from typing import Any

from guiderail.constraints import Choice, Constraint, Grammar, JsonSchema, Regex, StructuralTag
from guiderail.errors import ConstraintError

_CUT_SHORT = "would cut a match short, or keep it from ending"


def check_request(sampling_params: Any) -> None:
    """Refuse, with `ConstraintError`, what can be seen to be wrong without compiling."""
    for name in ("stop", "min_tokens", "ignore_eos"):
        if getattr(sampling_params, name):
            raise ConstraintError(f"{name} {_CUT_SHORT}: it cannot go with a constraint")
    is_asked_for(sampling_params, "finish_in_budget")
    constraint_of(sampling_params)


def is_asked_for(sampling_params: Any, name: str) -> bool | None:
    """Read a switch from the request's `vllm_xargs`, where it may be a number or text. None is unset."""
    if (value := (sampling_params.extra_args or {}).get(name)) is None:
        return None
    if (spelled := str(value).lower()) not in ("true", "1", "false", "0"):
        raise ConstraintError(f"vllm_xargs.{name} must be true or false, not {str(value)[:40]!r}")
    return spelled in ("true", "1")


def constraint_of(sampling_params: Any) -> Constraint:
    asked = sampling_params.structured_outputs  # it has exactly one kind set
    options = {name: bool(is_asked_for(sampling_params, name)) for name in ("any_order", "exact")}
    if asked.disable_additional_properties:
        message = 'disable_additional_properties is not supported: say "additionalProperties": false'
        raise ConstraintError(message)
    if asked.whitespace_pattern:
        raise ConstraintError('whitespace_pattern can only be "", for none; by default whitespace is bounded')
    compact = asked.disable_any_whitespace or asked.whitespace_pattern == ""
    if asked.json is not None or asked.json_object:
        return JsonSchema(
            {"type": "object"} if asked.json is None else asked.json, compact=compact, **options
        )
    if compact or any(options.values()):
        raise ConstraintError("exact, any_order and the options for whitespace go with a JSON Schema")
    kinds: dict[str, Any] = {
        "regex": Regex,
        "choice": Choice,
        "grammar": Grammar,
        "structural_tag": StructuralTag,
    }
    for name, kind in kinds.items():
        if (source := getattr(asked, name)) is not None:
            constraint: Constraint = kind(source)
            return constraint
    raise ConstraintError("json_object must be true, or be left out")
