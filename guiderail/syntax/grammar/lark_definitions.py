"""Gathers a Lark grammar's statements into named definitions.

lark's own loader is not used: it opens the files that `%import` names, drops positions, and multiplies
optional parts out.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from guiderail.syntax.grammar.lark_libraries import LIBRARIES, library_source, read_library
from guiderail.syntax.grammar.lark_syntax import NAMES, Import, Node, Statement, Statements
from guiderail.syntax.grammar.options import Options
from guiderail.syntax.grammar.source import Source, quoted

_HARMLESS_SETTINGS = ("no_forcing", "allow_initial_skip")


@dataclass(slots=True, eq=False)
class Definition:
    """A rule, template or terminal. It has no `bodies` if it was only declared.

    Attributes:
        bodies: Its `choice` tree, and one more for each `%extend`, each with the scope of its names.
    """

    name: Node
    parameters: Sequence[str]
    bodies: list[tuple[Node, dict[str, Definition]]]
    options: Options | None = None


class Definitions:
    """A grammar's names, all checked to be defined.

    Attributes:
        ignored: The `choice` tree of each `%ignore`.
        has_header: Whether the grammar has a `%llguidance` line.
    """

    def __init__(self, source: Source, statements: Statements) -> None:
        self.names: dict[str, Definition] = {}
        self.ignored: list[Node] = []
        self.has_header = False
        self._source = source
        self._import_all(statements.imports)
        for statement in statements.others:
            self._read(statement)
        if not statements.used <= self.names.keys():  # The others are templates' parameters, or faults.
            self._check_all_names()

    def _add(self, name: Node, definition: Definition) -> None:
        if self.names.setdefault(name.text, definition) is not definition:
            raise self._source.error(f"{quoted(name.text)} is defined again", name.start)

    def _import_all(self, imports: list[Import]) -> None:
        wanted: dict[str, set[str]] = {}
        for library, aliases in imports:
            wanted.setdefault(library.text, set()).update([name.text for name, _ in aliases])
        # Each grammar has definitions of its own, as %extend changes them.
        offers = {
            library: Definitions(library_source(library), read_library(library, frozenset(names))).names
            for library, names in wanted.items()
            if library in LIBRARIES
        }
        for library, aliases in imports:
            if library.text not in offers:
                advice = (
                    f"only {', '.join(LIBRARIES)} can be imported, so copy other definitions into the grammar"
                )
                raise self._source.error("an import is refused", library.start, advice)
            self._import(library, aliases, offers[library.text])

    def _import(
        self, library: Node, aliases: list[tuple[Node, Node]], offered: dict[str, Definition]
    ) -> None:
        for name, alias in aliases:
            if name.text not in offered:
                raise self._source.error(f"`{library.text}` has no {quoted(name.text)}", name.start)
            if alias.kind != name.kind:
                raise self._source.error("only a terminal's name is in capitals", alias.start)
            self._add(alias, offered[name.text])

    def _definition(self, statement: Statement) -> Definition:
        name, parameters = statement.subject, statement.parameters
        if parameters and len(set(parameters)) < len(parameters):
            raise self._source.error(f"template {quoted(name.text)} repeats a parameter", name.start)
        options = Options(self._source, statement.options) if statement.options else None
        return Definition(name, parameters, [(statement.body, self.names)] if statement.body else [], options)

    def _read(self, statement: Statement) -> None:
        if statement.kind in ("define", "%declare"):
            self._add(statement.subject, self._definition(statement))
        elif statement.kind == "%ignore":
            self.ignored.append(statement.subject)
        elif statement.kind == "%llguidance":
            self._header(statement.subject)
        else:
            self._amend(statement.kind, self._definition(statement))

    def _header(self, written: Node) -> None:
        self.has_header = True
        if not isinstance(settings := json.loads(written.text, parse_int=float), dict):
            raise self._source.error("%llguidance takes a JSON object", written.start)
        for name, value in settings.items():
            if value is not False and name not in _HARMLESS_SETTINGS:
                raise self._source.error(f"the setting {quoted(name)} is not supported", written.start)

    def _amend(self, directive: str, definition: Definition) -> None:
        name = definition.name
        earlier = self.names.get(name.text)
        if earlier is None:
            raise self._source.error(f"{directive} finds no earlier {quoted(name.text)}", name.start)
        if directive == "%override":
            self.names[name.text] = definition
        elif list(earlier.parameters) != list(definition.parameters):
            raise self._source.error(f"%extend changes the parameters of {quoted(name.text)}", name.start)
        elif definition.options:
            raise self._source.error("%extend takes no options", name.start)
        else:
            earlier.bodies += definition.bodies

    def _check_all_names(self) -> None:
        for definition in self.names.values():
            for body, scope in definition.bodies:
                self._check_names(body, scope, definition.parameters)
            if definition.options and definition.options.marker and definition.bodies[0][1] is self.names:
                self._check_names(definition.options.marker.tree, self.names, ())
        for body in self.ignored:
            self._check_names(body, self.names, ())

    def _check_names(self, body: Node, scope: dict[str, Definition], parameters: Sequence[str]) -> None:
        waiting = [body]
        while waiting:
            node = waiting.pop()
            waiting += node.children[:1] if node.kind == "alias" else reversed(node.children)
            if node.kind in NAMES and node.text not in scope and node.text not in parameters:
                raise self._source.error(
                    f"{node.kind.lower()} {quoted(node.text)} is not defined", node.start
                )
