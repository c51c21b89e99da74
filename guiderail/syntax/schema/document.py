"""A schema's source as a tree: its dialect, and the place of each part for messages.

The tree always comes from JSON text, so no dict is in two places and a dict's identity is its place. Pointers
are worked out only when an error or an `$id` needs them.
"""

from __future__ import annotations

import json
from functools import cached_property
from typing import Any, TypeAlias

from guiderail.constraints.schema_text import describe, dump_schema, dump_tree, parse_json, pointer_of
from guiderail.errors import ConstraintError
from guiderail.limits import Limits
from guiderail.syntax.schema.dialects import DIALECTS_BY_ADDRESS, KEYWORDS, OLDER_ADDRESSES, Dialect

Raw: TypeAlias = dict[str, Any]  # a subschema as it was written

_ARGUMENTS = ("parameters", "input_schema", "inputSchema")  # of a tool
_WRAPPED = ("schema", "json_schema", "response_format", "format", "function", *_ARGUMENTS)
_WRAPPER_KEYS = frozenset([*_WRAPPED, "name", "description", "strict", "type"])
_WRAPPER_TYPES = (None, "json_schema", "function")
_VALIDATING = KEYWORDS[Dialect.Y2020] - {"type"}


class Document:
    """A parsed source.

    Attributes:
        tree: The whole source.
        root: The schema: the tree, or what OpenAI's envelope holds.
        text: The tree as compact JSON, in which a keyword can be looked for without a walk.
    """

    def __init__(self, source: object, limits: Limits) -> None:
        text = source if isinstance(source, str) else dump_schema(source, limits)
        if len(text) > limits.max_constraint_size:
            raise limits.exceeded("max_constraint_size", "the schema's size")
        self.tree = parse_json(text)
        self.text = dump_tree(self.tree, limits) if text is source else text
        self.root = self._unwrap(self.tree)
        self.dialect = self._declared_dialect(self.root) or Dialect.Y2020
        self.mixes_dialects = self.has_inner("$schema")

    def has_inner(self, keyword: str) -> bool:
        """Whether anything but the root may have `keyword`, with a string as its value."""
        at_root = isinstance(self.root, dict) and isinstance(self.root.get(keyword), str)
        return self.text.count(f'"{keyword}":"') > at_root

    def _unwrap(self, tree: Any) -> Raw | bool:
        """Open OpenAI's envelopes, which as schemas would have no keyword and so allow any JSON."""
        while isinstance(tree, dict) and tree.get("type") in _WRAPPER_TYPES:
            self._require_content(tree)
            key = next((key for key in _WRAPPED if isinstance(tree.get(key), dict | bool | str)), None)
            if key is None or (key == "format" and not isinstance(tree[key], dict)):
                break
            is_tool = key in _ARGUMENTS and "name" in tree and _VALIDATING.isdisjoint(tree)
            if not is_tool and not _WRAPPER_KEYS.issuperset(tree):
                if key in ("schema", "json_schema") and "name" in tree and "properties" not in tree:
                    problem = "looks like OpenAI's envelope, but has other keys beside it: pass it alone"
                    raise self.error(tree, key, problem)
                break
            if isinstance(tree[key], str):
                raise self.error(tree, key, "must be a schema, not a string")
            tree = tree[key]
        if not isinstance(tree, dict | bool):
            raise ConstraintError(
                f"a schema must be an object or a boolean, not {describe(tree)}", pointer=""
            )
        return tree

    def _require_content(self, tree: Raw) -> None:
        """Refuse what is surely an envelope, but has no schema in it."""
        if "name" not in tree or not _WRAPPER_KEYS.issuperset(tree) or "format" in tree:
            return
        keys = [key for key in _WRAPPED if key in tree]
        if keys and not any(isinstance(tree[key], dict | bool | str) for key in keys):
            raise self.malformed(tree, keys[0], "a schema")
        if not keys and tree is not self.tree and self.parents[id(tree)][1] in ("function", "json_schema"):
            problem = 'names an envelope that has no "schema" or "parameters": for none, write {"const": {}}'
            raise self.error(tree, "name", problem)

    def _declared_dialect(self, raw: Raw | bool) -> Dialect | None:
        if isinstance(raw, bool) or "$schema" not in raw:
            return None
        if not isinstance(raw["$schema"], str):
            raise self.malformed(raw, "$schema", "a string")
        address = raw["$schema"].partition("://")[2].rstrip("#")
        if address.startswith(OLDER_ADDRESSES):
            raise self.error(raw, "$schema", "names a draft older than 4: write draft 4 or a later one")
        return DIALECTS_BY_ADDRESS.get(address, Dialect.Y2020)

    def dialect_of(self, raw: Raw) -> Dialect:
        if self.mixes_dialects:
            for holder in reversed(self.ancestry(raw)):
                if isinstance(holder.get("$schema"), str):
                    return self._declared_dialect(holder) or self.dialect
        return self.dialect

    @cached_property
    def parents(self) -> dict[int, tuple[Any, str | int]]:
        """For each dict and list but the tree, by identity: what holds it, and under which key."""
        parents: dict[int, tuple[Any, str | int]] = {}
        holders = [self.tree] if isinstance(self.tree, dict | list) else []
        for holder in holders:
            for key, value in holder.items() if type(holder) is dict else enumerate(holder):
                if type(value) is dict or type(value) is list:
                    parents[id(value)] = holder, key
                    holders.append(value)
        return parents

    def ancestry(self, raw: Raw) -> list[Raw]:
        """Return the dicts from the root down to `raw`."""
        line: list[Any] = [raw]
        while line[-1] is not self.root and id(line[-1]) in self.parents:
            line.append(self.parents[id(line[-1])][0])
        return [holder for holder in reversed(line) if type(holder) is dict]

    def pointer(self, holder: object, *keys: str | int) -> str:
        steps = list(reversed(keys))
        while holder is not self.tree and id(holder) in self.parents:
            holder, key = self.parents[id(holder)]
            steps.append(key)
        return pointer_of(reversed(steps))

    def error(self, holder: object, key: str | int, problem: str) -> ConstraintError:
        pointer = self.pointer(holder, key)
        subject = json.dumps(key) if isinstance(key, str) else "the entry"
        return ConstraintError(f"{subject} at {pointer} {problem}", pointer=pointer)

    def malformed(self, holder: Any, key: str | int, expected: str) -> ConstraintError:
        return self.error(holder, key, f"must be {expected}, not {describe(holder[key])}")
