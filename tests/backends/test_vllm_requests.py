"""How the plugin reads vLLM's requests, and finds its hooks missing. Neither needs vLLM."""

import sys
from dataclasses import make_dataclass
from types import SimpleNamespace

import pytest

from guiderail import ConstraintError, JsonSchema, Regex
from guiderail.integrations.vllm import hooks
from guiderail.integrations.vllm.requests import read_request

FIELDS = "json json_object regex choice grammar structural_tag whitespace_pattern disable_any_whitespace"
Outputs = make_dataclass(
    "Outputs",
    [(name, object, None) for name in [*FIELDS.split(), "disable_additional_properties", "novelty"]],
)


def constraint_of(sampling=None, **outputs):
    given = {"stop": [], "min_tokens": 0, "ignore_eos": False, "extra_args": None} | (sampling or {})
    return read_request(SimpleNamespace(structured_outputs=Outputs(**outputs), **given))[0]


def test_each_of_vllms_fields_becomes_a_constraint_or_is_refused():
    assert constraint_of(regex="") == Regex("")
    assert constraint_of(json_object=True) == JsonSchema({"type": "object"})
    assert constraint_of(json={}, disable_any_whitespace=True) == JsonSchema({}, compact=True)
    assert constraint_of({"extra_args": {"exact": 1}}, json={}) == JsonSchema({}, exact=True)
    for fields in (
        {"json_object": False},
        {"json": {}, "whitespace_pattern": " ?"},
        {"json": {}, "novelty": 1},
    ):
        with pytest.raises(ConstraintError, match=[*fields][-1]):
            constraint_of(**fields)
    for name in ("stop", "min_tokens", "ignore_eos"):
        with pytest.raises(ConstraintError, match=name):
            constraint_of({name: 1}, regex="a")


def test_a_vllm_with_none_of_the_hooks_still_starts_and_the_first_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__version__="0.4.2"))
    hooks.install(take_over=None)
    assert hooks.find_fault() == (
        "guiderail cannot run in vLLM 0.4.2, because SamplingParams._validate_structured_outputs is missing"
    )
