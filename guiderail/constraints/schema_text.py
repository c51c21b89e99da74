"""A schema or a tag as JSON text. What JSON cannot hold is refused by pointer, and bad text by its line.

Clients send this text, and the compiler reads a dict through it too, so the two cannot differ.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from guiderail.errors import ConstraintError
from guiderail.limits import DEFAULT_LIMITS, Limits

_CONTAINERS = (dict, list, tuple)
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def dump_schema(schema: object, limits: Limits) -> str:
    """Return a dict, a boolean or a Pydantic class as JSON text."""
    if isinstance(schema, type):
        schema = _model_schema(schema)
    elif not isinstance(schema, dict | bool):
        kinds = "a dict, a boolean, JSON text or a Pydantic class"
        advice = ": pass the class, not an instance" if hasattr(schema, "model_json_schema") else ""
        raise ConstraintError(f"a schema must be {kinds}, not {type(schema).__name__}{advice}", pointer="")
    if isinstance(schema, dict) and (excess := _excess(schema, limits)):
        raise _fault(schema) or excess
    return dump_tree(schema, limits)


def dump_tree(tree: object, limits: Limits) -> str:
    """Return data that has no cycle as compact JSON text."""
    try:
        text = _encode(tree)
        text.encode()
    except RecursionError:
        raise limits.exceeded("max_nesting", "the schema's nesting") from None
    except (TypeError, ValueError) as error:
        raise _fault(tree) or ConstraintError(f"the schema is not JSON: {error}") from None
    return text


def pointer_of(steps: Iterable[object]) -> str:
    escaped = (str(step).replace("~", "~0").replace("/", "~1") for step in steps)
    return "".join(f"/{step}" for step in escaped).encode(errors="backslashreplace").decode()


def describe(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    text = json.dumps(value, default=repr)
    return text if len(text) <= 60 else f"{text[:57]}..."


@contextmanager
def within(pointer: str, subject: str) -> Iterator[None]:
    """Make the errors of a schema, regex or grammar point into the larger document that holds it."""
    try:
        yield
    except ConstraintError as error:
        whole = pointer + (error.pointer or "")
        places = {name: getattr(error, name) for name in ("position", "line", "column")}
        raise ConstraintError(
            f"{subject}: {error} (at {whole})", pointer=whole, limit=error.limit, **places
        ) from None


def parse_json(text: str, noun: str = "schema") -> Any:
    if text.startswith("\ufeff"):
        text = " " + text[1:]  # a space keeps the positions
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        position, cause = _syntax_fault(text, error)
    except RecursionError:
        raise DEFAULT_LIMITS.exceeded("max_nesting", f"the {noun}'s nesting") from None
    except ValueError:
        raise ConstraintError(f"the {noun} has an integer with more digits than Python converts") from None
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    message = f"the {noun} is not JSON: {cause} at line {line}, column {column}"
    raise ConstraintError(message, position=position, line=line, column=column)


def _syntax_fault(text: str, error: json.JSONDecodeError) -> tuple[int, str]:
    """Return the place and the cause, in a person's terms where it is a common slip."""
    position = error.pos
    before, after = text[:position].rstrip(), text[position:]
    if not text.strip():
        return 0, "it is empty"
    if "\0" in text[:4]:
        return text.index("\0"), "it looks like UTF-16 that was read as UTF-8; there is a NUL"
    if "control character" in error.msg:
        return position, "a string holds a raw line break or control character"
    if after.startswith(("//", "/*", "#")) and not re.match(r"(?:#.*+\s*+)++(?:---|[\w$-]+:\s)", after):
        return position, "JSON has no comments; remove the comment"
    if before.endswith(",") and after.startswith(("}", "]")):
        return len(before) - 1, "JSON has no trailing commas; remove the comma"
    if re.match(r",\s*[}\]]", after) and "trailing comma" in error.msg:  # where Python 3.13 points
        return position, "JSON has no trailing commas; remove the comma"
    if after.startswith(("'", "“", "”", "‘")):
        return position, 'JSON takes straight double quotes ("); there is another kind'
    if after.startswith("```"):
        return position, "remove the Markdown fence"
    if not before and re.match(r"---|#|[\w$-]+:\s", after):
        return position, "it looks like YAML; convert it to JSON"
    if after.startswith(("True", "False", "None")):
        return position, "JSON writes true, false and null; there is Python's spelling"
    return position, error.msg[0].lower() + error.msg[1:].removesuffix(" at")


def _model_schema(model: Any) -> object:
    if not hasattr(model, "model_json_schema"):
        advice = f"pass pydantic.TypeAdapter({model.__name__}).json_schema() instead"
        raise ConstraintError(f"the class {model.__name__} is not a Pydantic 2 model: {advice}")
    try:
        from guiderail.constraints.model_schema import model_schema  # it imports Pydantic

        return model_schema(model)
    except Exception as error:  # a model's own hooks may raise anything
        raise ConstraintError(f"Pydantic cannot make a schema of {model.__name__}: {error}") from error


def _excess(schema: dict[Any, Any], limits: Limits) -> ConstraintError | None:
    """Measure level by level, as a few dicts that hold each other can stand for more text than memory."""
    level: list[Any] = [schema]
    values = 0
    for _ in range(2 * limits.max_nesting + 4):  # a subschema is up to two levels below its parent
        values += sum(map(len, level))
        if 2 * values > limits.max_constraint_size:
            return limits.exceeded("max_constraint_size", "the schema's size")
        level = [
            value
            for holder in level
            for value in (holder.values() if isinstance(holder, dict) else holder)
            if type(value) is not str and isinstance(value, _CONTAINERS)
        ]
        if not level:
            return None
    return limits.exceeded("max_nesting", "the schema's nesting")


def _fault(tree: object) -> ConstraintError | None:
    """Find a part that JSON cannot hold, depth first."""
    is_open: dict[int, bool] = {}
    steps: list[object] = []
    pending: list[tuple[object, Any, bool]] = [("", tree, False)]  # key, value, whether it is being left
    while pending:
        key, value, leaving = pending.pop()
        if leaving:
            is_open[id(value)] = False
            steps.pop()
            continue
        problem = _scalar_problem(key, "a key")
        if not isinstance(value, _CONTAINERS):
            problem = problem or _scalar_problem(value, "a value")
        elif is_open.get(id(value)):
            problem = 'contains itself: write recursion with "$ref"'
        if problem:
            pointer = pointer_of([*steps, key][1:])
            return ConstraintError(f"the schema at {pointer or 'the root'} {problem}", pointer=pointer)
        if isinstance(value, _CONTAINERS) and id(value) not in is_open:
            is_open[id(value)] = True
            steps.append(key)
            pending.append((key, value, True))
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(inner_key, inner, False) for inner_key, inner in entries][::-1]
    return None


def _scalar_problem(value: object, role: str) -> str | None:
    if not isinstance(value, str | int | float | None):
        return f"has {role} of type {type(value).__name__}, which is not JSON"
    try:
        str(value).encode()
    except UnicodeEncodeError:
        return f"has a lone surrogate in {role}, which UTF-8 cannot spell"
    except ValueError:
        return "has an integer with more digits than Python converts"
    return None
