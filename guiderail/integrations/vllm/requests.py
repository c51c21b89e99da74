"""What one of vLLM's requests asks for: its constraint and our options. Nothing in it is ignored."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from guiderail.constraints import Choice, Constraint, Grammar, JsonSchema, Regex, StructuralTag
from guiderail.errors import ConstraintError
from guiderail.integrations.options import Options

_KINDS: dict[str, Any] = {
    "regex": Regex,
    "choice": Choice,
    "grammar": Grammar,
    "structural_tag": StructuralTag,
}
_FIELDS = {*_KINDS, "json", "json_object", "disable_any_whitespace", "whitespace_pattern"}


def check_request(sampling_params: Any) -> None:
    """Refuse a bad request in vLLM's front end. It need not have a constraint."""
    if sampling_params.structured_outputs is None:
        Options.read(sampling_params.extra_args, "vllm_xargs").check_unconstrained("vllm_xargs")
    else:
        read_request(sampling_params)


def read_request(sampling_params: Any) -> tuple[Constraint, Options]:
    """Raise `ConstraintError` for whatever can be seen to be wrong without compiling."""
    for name in ("stop", "min_tokens", "ignore_eos"):
        if getattr(sampling_params, name):
            raise ConstraintError(
                f"{name} would cut a match short, or keep it from ending: it cannot go with a constraint"
            )
    options = Options.read(sampling_params.extra_args, "vllm_xargs")
    return _constraint(sampling_params.structured_outputs, options), options


def _constraint(asked: Any, options: Options) -> Constraint:
    """`asked` is vLLM's `StructuredOutputsParams`, in which exactly one kind of constraint is set."""
    for field in fields(asked):  # A later release may have more of them.
        is_known = field.name in _FIELDS or field.name.startswith("_")
        if not is_known and getattr(asked, field.name) != field.default:
            is_closing = field.name == "disable_additional_properties"
            cure = ': say "additionalProperties": false' if is_closing else ""
            raise ConstraintError(f"{field.name} is not supported{cure}")
    if asked.whitespace_pattern:
        raise ConstraintError('whitespace_pattern can only be "", for none; by default whitespace is bounded')
    compact = bool(asked.disable_any_whitespace) or asked.whitespace_pattern == ""
    exact, any_order = bool(options.exact), bool(options.any_order)
    if asked.json is not None or asked.json_object:
        schema = {"type": "object"} if asked.json is None else asked.json
        return JsonSchema(schema, compact=compact, exact=exact, any_order=any_order)
    if compact or exact or any_order:
        raise ConstraintError("exact, any_order and the options for whitespace go with a JSON Schema")
    for name, kind in _KINDS.items():
        if (source := getattr(asked, name)) is not None:
            constraint: Constraint = kind(source)
            return constraint
    raise ConstraintError("json_object must be true, or be left out")
