"""Gathers a Lark grammar's statements into named definitions.

lark's own loader is not used: it opens the files that `%import` names, drops positions, and multiplies
optional parts out.
"""

from __future__ import annotations

import json
import pkgutil
from dataclasses import dataclass, field
from functools import cache

from lark import Token, Tree

from guiderail.limits import DEFAULT_LIMITS
from guiderail.syntax.grammar.lark_syntax import Node, Statements, position
from guiderail.syntax.grammar.options import Options
from guiderail.syntax.grammar.source import Source, quoted

_LIBRARIES = ("common", "lark", "python", "unicode")  # the grammars that ship inside lark
_HARMLESS_SETTINGS = ("no_forcing", "allow_initial_skip")


@dataclass(eq=False)
class Definition:
    """A rule, template or terminal. It has no `bodies` if it was only declared.

    Attributes:
        bodies: Its `expansions` tree, and one more for each `%extend`, each with the scope of its names.
    """

    name: Token
    parameters: list[str] = field(default_factory=list)
    bodies: list[tuple[Node, dict[str, Definition]]] = field(default_factory=list)
    options: Options | None = None


@cache
def _library(name: str) -> tuple[Source, Statements]:
    source = Source((pkgutil.get_data("lark", f"grammars/{name}.lark") or b"").decode(), DEFAULT_LIMITS)
    return source, Statements(source)


class Definitions:
    """A grammar's names, all checked to be defined.

    Attributes:
        ignored: The `expansions` tree of each `%ignore`.
        has_header: Whether the grammar has a `%llguidance` line.
    """

    def __init__(self, source: Source, statements: Statements) -> None:
        self.names: dict[str, Definition] = {}
        self.ignored: list[Node] = []
        self.has_header = False
        self._source = source
        self._libraries: dict[str, Definitions] = {}  # each grammar has its own, as %extend changes them
        for statement in statements.trees:
            if statement.data == "import":
                self._import(*statement.children)
        for statement in statements.trees:
            self._read(statement)
        for definition in self.names.values():
            for body, scope in definition.bodies:
                self._check_names(body, scope, definition.parameters)
            if definition.options and definition.options.marker and definition.bodies[0][1] is self.names:
                self._check_names(definition.options.marker.tree, self.names, [])
        for body in self.ignored:
            self._check_names(body, self.names, [])

    def _add(self, name: Token, definition: Definition) -> None:
        if self.names.setdefault(str(name), definition) is not definition:
            raise self._source.error(f"{quoted(name)} is defined again", position(name))

    def _import(self, library: Token, aliases: list[tuple[Token, Token]]) -> None:
        if library not in _LIBRARIES:
            advice = (
                f"only {', '.join(_LIBRARIES)} can be imported, so copy other definitions into the grammar"
            )
            raise self._source.error("an import is refused", position(library), advice)
        if library not in self._libraries:
            self._libraries[library] = Definitions(*_library(str(library)))
        for name, alias in aliases:
            if name not in (offered := self._libraries[library].names):
                raise self._source.error(f"`{library}` has no {quoted(name)}", position(name))
            if alias.type != name.type:
                raise self._source.error("only a terminal's name is in capitals", position(alias))
            self._add(alias, offered[name])

    def _definition(self, statement: Node) -> Definition:
        name, parameters, options, body = statement.children
        if len(set(parameters)) < len(parameters):
            raise self._source.error(f"template {quoted(name)} repeats a parameter", position(name))
        return Definition(name, parameters, [(body, self.names)], Options(self._source, options))

    def _read(self, statement: Node) -> None:
        if statement.data == "definition":
            definition = self._definition(statement)
            self._add(definition.name, definition)
        elif statement.data == "ignore":
            self.ignored.append(statement.children[0])
        elif statement.data == "declare":
            for name in statement.children:
                self._add(name, Definition(name))
        elif statement.data in ("override", "extend"):
            self._amend(statement.data, self._definition(statement.children[0]))
        elif statement.data == "llguidance":
            self._header(statement.children[0])

    def _header(self, written: Token) -> None:
        self.has_header = True
        if not isinstance(settings := json.loads(written, parse_int=float), dict):
            raise self._source.error("%llguidance takes a JSON object", position(written))
        for name, value in settings.items():
            if value is not False and name not in _HARMLESS_SETTINGS:
                raise self._source.error(f"the setting {quoted(name)} is not supported", position(written))

    def _amend(self, directive: str, definition: Definition) -> None:
        name = definition.name
        earlier = self.names.get(name)
        if earlier is None:
            raise self._source.error(f"%{directive} finds no earlier {quoted(name)}", position(name))
        if directive == "override":
            self.names[str(name)] = definition
        elif earlier.parameters != definition.parameters:
            raise self._source.error(f"%extend changes the parameters of {quoted(name)}", position(name))
        elif definition.options and definition.options.given:
            raise self._source.error("%extend takes no options", position(name))
        else:
            earlier.bodies += definition.bodies

    def _check_names(self, body: Node, scope: dict[str, Definition], parameters: list[str]) -> None:
        waiting = [body]
        while waiting:
            node = waiting.pop()
            if isinstance(node, Tree):
                waiting += node.children[:1] if node.data in ("alias", "repeat") else reversed(node.children)
            elif node.type in ("RULE", "TERMINAL") and node not in scope and node not in parameters:
                raise self._source.error(f"{node.type.lower()} {quoted(node)} is not defined", position(node))
