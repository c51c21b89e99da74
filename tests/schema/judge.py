"""The independent verdict: `jsonschema` with every format, ECMA-262 patterns and decimal multiples."""

import json
import math
from fractions import Fraction
from functools import cache
from types import SimpleNamespace
from unittest import mock

import jsonschema
import regress
from jsonschema import Draft202012Validator, ValidationError, validators


@cache
def _compiled(pattern):
    try:
        return regress.Regex(pattern, "u")
    except regress.RegressError:  # escapes such as \_ that only the lenient grammar has
        return regress.Regex(pattern)


def ecma_search(pattern, text):
    return _compiled(pattern).find(text) is not None


def _multiple_of(validator, step, instance, schema):
    if validator.is_type(instance, "number") and Fraction(repr(instance)) % Fraction(repr(step)):
        yield ValidationError(f"{instance} is not a multiple of {step}")


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def _finite(text):
    return float(text) if math.isfinite(float(text)) else _refuse(text)


def faults(schema, text):
    """Return why a JSON text is invalid; nothing if it is valid."""
    instance = json.loads(text, parse_constant=_refuse, parse_float=_finite)
    json.dumps(instance, ensure_ascii=False).encode()  # no lone surrogate
    draft = validators.validator_for(schema, default=Draft202012Validator)
    ecma = SimpleNamespace(search=ecma_search)
    # Patched in place, as a subschema with its own "$schema" would leave an extended class.
    with (
        mock.patch.object(jsonschema._keywords, "re", ecma),
        mock.patch.object(jsonschema._legacy_keywords, "re", ecma),
        mock.patch.object(jsonschema._utils, "re", ecma),
        mock.patch.dict(draft.VALIDATORS, multipleOf=_multiple_of),
    ):
        validator = draft(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(instance)]


def is_valid(schema, text):
    return not faults(schema, text)


def says_nothing_is_valid(error):
    """Whether a refusal is for want of any valid value, and not for a limit or a keyword."""
    return str(error).startswith(("no value is valid under the schema", "the constraint matches no text"))
