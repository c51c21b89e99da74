"""Finds what a reference points at, inside the document only.

A plain pointer in a document with no inner `$id` is followed directly. All else goes to `referencing`, which
has to crawl the document first.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from guiderail.syntax.schema.dialects import Dialect
from guiderail.syntax.schema.document import Document, Raw

if TYPE_CHECKING:
    from referencing import Specification
    from referencing._core import Resolver

# `referencing` takes the document for a well-formed schema, and trips over one that is not.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


class References:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._id = "id" if document.dialect is Dialect.FOUR else "$id"
        self._has_inner_bases = document.has_inner(self._id)
        self._resolved: dict[tuple[int, str], Any] = {}

    def target(self, raw: Raw, keyword: str) -> Raw | bool:
        """Return the subschema that `raw[keyword]` names."""
        document = self._document
        reference = raw[keyword]
        if type(reference) is not str:
            raise document.malformed(raw, keyword, "a string")
        is_pointer = reference == "#" or reference.startswith("#/")
        found = None if is_pointer and not self._has_inner_bases else self._look_up(raw, reference)
        if found is None and is_pointer:  # schemas that give every part an id mean the root by "#"
            found = _follow(document.root, reference)
        if found is None:
            advice = "" if reference.startswith("#") else '; no URL or file is read, so copy it into "$defs"'
            raise document.error(
                raw, keyword, f"names {reference[:200]!r}, which is not in the schema{advice}"
            )
        if not isinstance(found, dict | bool):
            raise document.error(raw, keyword, f"names {reference[:200]!r}, which is not a schema")
        if keyword != "$ref" and isinstance(found, dict):
            return self._outermost(raw, keyword, found)
        return found

    def _outermost(self, raw: Raw, keyword: str, found: Raw) -> Raw:
        """Resolve a dynamic reference, where every path through the schema gives one answer."""
        document = self._document
        anchor = keyword.replace("Ref", "Anchor")
        name = True if keyword == "$recursiveRef" else raw[keyword].partition("#")[2]
        if found.get(anchor) != name:
            return found
        parts = [document.tree, *[holder[key] for holder, key in document.parents.values()]]
        rivals = [holder for holder in parts if type(holder) is dict and holder.get(anchor) == name]
        for rival in rivals:
            if not self._bases(rival):
                return rival
        if len(rivals) > 1:
            problem = 'has a target that depends on the path taken to it: name the target with "$ref"'
            raise document.error(raw, keyword, problem)
        return found

    def _bases(self, raw: Raw) -> list[Raw]:
        """Return the inner subschemas that change the base URI on the way to `raw`."""
        return [holder for holder in self._document.ancestry(raw)[1:] if type(holder.get(self._id)) is str]

    def _look_up(self, raw: Raw, reference: str) -> Any:
        from referencing.exceptions import Unresolvable

        bases = self._bases(raw)
        key = id(bases[-1]) if bases else 0, reference
        if key not in self._resolved:
            try:
                resolver = self._resolver
                for base in bases:
                    resolver = resolver.in_subresource(self._specification.create_resource(base))
                self._resolved[key] = resolver.lookup(reference).contents
            except (Unresolvable, *_MALFORMED):
                self._resolved[key] = None
        return self._resolved[key]

    @cached_property
    def _specification(self) -> Specification[Any]:
        from referencing import jsonschema

        specifications: dict[Dialect, Specification[Any]] = {
            Dialect.FOUR: jsonschema.DRAFT4,
            Dialect.SIX: jsonschema.DRAFT6,
            Dialect.SEVEN: jsonschema.DRAFT7,
            Dialect.Y2019: jsonschema.DRAFT201909,
            Dialect.Y2020: jsonschema.DRAFT202012,
        }
        return specifications[self._document.dialect]

    @cached_property
    def _resolver(self) -> Resolver[Any]:
        from referencing import Registry

        root = self._specification.create_resource(self._document.root)
        base = root.id() or ""
        registry: Registry[Any] = Registry().with_resource(base, root)
        try:
            return registry.crawl().resolver(base)
        except _MALFORMED:
            return registry.resolver(base)


def _follow(value: Any, reference: str) -> Any:
    for step in (unquote(reference) if "%" in reference else reference).split("/")[1:]:
        if type(value) is dict:
            value = value.get(step.replace("~1", "/").replace("~0", "~") if "~" in step else step)
        elif type(value) is list and step.isdecimal() and len(step) < 10 and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value
