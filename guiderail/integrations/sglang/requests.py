"""What one of SGLang's requests asks for: its constraint, and where it stops. Nothing in it is ignored."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from guiderail.constraints import Constraint, Grammar, JsonSchema, Regex, StructuralTag
from guiderail.constraints.schema_text import describe, dump_tree, parse_json
from guiderail.errors import ConstraintError
from guiderail.integrations.options import Options
from guiderail.limits import DEFAULT_LIMITS

_CUT_SHORT = "would cut a match short, or keep it from ending: it cannot go with a constraint"
_ANY_JSON = "$$ANY$$"  # SGLang's spelling of the empty schema.


@dataclass(frozen=True)
class Asked:
    """A constraint as SGLang hands it over.

    Attributes:
        frame: Puts a format inside a structural tag for the model's whole turn. A few reasoning parsers have
            one.
    """

    kind: Literal["json", "regex", "ebnf", "structural_tag"]
    text: str
    frame: Callable[[dict[str, Any]], dict[str, Any]] | None = None

    def constraint(self, options: Options, whitespace: int | None) -> Constraint:
        """`whitespace` is the most characters of it between JSON's tokens, or None for the usual bound."""
        exact, any_order = bool(options.exact), bool(options.any_order)
        if self.kind != "json" and (exact or any_order):
            raise ConstraintError("custom_params.exact and custom_params.any_order go with a JSON Schema")
        if self.kind == "structural_tag":
            return StructuralTag(_without_null_schemas(self.text))
        plain: Constraint
        inner: dict[str, Any]
        if self.kind == "regex":
            plain, inner = Regex(self.text), {"type": "regex", "pattern": self.text}
        elif self.kind == "ebnf":
            plain, inner = Grammar(self.text), {"type": "grammar", "grammar": self.text}
        else:
            schema = "{}" if self.text == _ANY_JSON else self.text
            plain = JsonSchema(schema, any_order=any_order, compact=whitespace == 0, exact=exact)
            inner = {"type": "json_schema", "json_schema": schema, "exact": exact, "any_order": any_order}
            inner["max_whitespace_cnt"] = whitespace
            if whitespace:  # Only a tag can give another bound.
                plain = StructuralTag(inner)
        return plain if self.frame is None else StructuralTag(self.frame(inner))


def _without_null_schemas(text: str) -> str:
    """SGLang leaves a tool's schema null, or out, to mean any JSON."""
    tag = parse_json(text, "tag")
    pending, is_changed = [tag], False
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            is_structure = "begin" in node and "content" not in node
            if is_structure or node.get("type") in ("json_schema", "qwen_xml_parameter"):
                key = "schema" if is_structure else "json_schema"
                if node.get(key) is None:
                    node[key], is_changed = {}, True
            else:
                pending += map(node.get, ("format", "structures", "content", "elements", "tags", "rules"))
    return dump_tree(tag, DEFAULT_LIMITS) if is_changed else text


def whitespace_of(serving: Any) -> int | None:
    """Return the bound on JSON's whitespace that the server's flags set, if they set one."""
    pattern, most = serving.constrained_json_whitespace_pattern, serving.constrained_json_max_whitespace_cnt
    if pattern:
        raise ConstraintError(
            'guiderail takes only "" for --constrained-json-whitespace-pattern: to bound whitespace, use '
            "--constrained-json-max-whitespace-cnt"
        )
    if most is not None and most < 0:
        raise ConstraintError(f"--constrained-json-max-whitespace-cnt must be at least 0, not {most}")
    return 0 if serving.constrained_json_disable_any_whitespace or pattern == "" else most


def read_request(req: Any, special_ids: Mapping[str, int], own_stops: Collection[str]) -> Options:
    """Refuse, with `ConstraintError`, what can be seen to be wrong without compiling.

    A stop string that spells a special token becomes a stop token, which a mask can hold back until the match
    is whole.

    Args:
        special_ids: The id of each special token, by its spelling.
        own_stops: The stop strings that SGLang adds by itself. They are dropped, as the constraint ends the
        reply.
    """
    sampling = req.sampling_params
    options = Options.read(sampling.custom_params, "custom_params")
    if not (sampling.json_schema or sampling.regex or sampling.ebnf or sampling.structural_tag):
        options.check_unconstrained("custom_params")
        return options
    if req.dllm_config is not None:
        raise ConstraintError("a constraint needs a model that writes from left to right")
    refused = {
        "stop_regex": sampling.stop_regex_strs,
        "min_new_tokens (min_tokens)": sampling.min_new_tokens,
        "ignore_eos": sampling.ignore_eos,
    }
    for text in sampling.stop_strs or ():
        refused[f"stop {describe(text)}"] = text not in special_ids and text not in own_stops
    for name, is_given in refused.items():
        if is_given:
            raise ConstraintError(f"{name} {_CUT_SHORT}")
    if sampling.stop_strs:
        spelled = {special_ids[text] for text in sampling.stop_strs if text in special_ids}
        sampling.stop_strs, sampling.stop_token_ids = [], spelled | set(sampling.stop_token_ids or ())
    return options


def stop_ids_of(req: Any, tokenizer: Any) -> set[int]:
    """Return every token at which SGLang ends this request."""
    groups = req.sampling_params.stop_token_ids, req.eos_token_ids, tokenizer.additional_stop_token_ids
    stop_ids = {tokenizer.eos_token_id}.union(*filter(None, groups))
    return stop_ids - {None}
