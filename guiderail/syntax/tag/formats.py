"""Each type of format as an expression. Every string that a format spells out is a `Marker`.

Free text must stop short of the end of the tag that holds it, so each format is read with that tag's `ends`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from os.path import commonprefix
from typing import NamedTuple

from guiderail.automata.expression import Concat, Either, Expression, Graph, Repeat, Rule, Span
from guiderail.automata.free_text import FreeText
from guiderail.automata.names import Marker, Tokens
from guiderail.constraints.schema_text import describe, within
from guiderail.limits import Limits
from guiderail.syntax import LOADING
from guiderail.syntax.tag.fields import Node

_FLAGS = ("at_least_one", "stop_after_first")
# No control token is likely to reach across the end of this.
_SAFE_TO_SHARE = re.compile(r'.*[>\]\s"=]', re.DOTALL)


class _Ends(NamedTuple):
    """The nearest enclosing tag's ends, and how many formats deep this one is."""

    texts: tuple[str, ...] = ()
    tokens: tuple[Tokens, ...] = ()
    depth: int = 0


class _Tag(NamedTuple):
    begin: str | Tokens
    rest: Expression
    node: Node


class Formats:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def root(self, node: Node) -> Expression:
        """Read a format; or a whole `response_format` that holds one, or the legacy form."""
        kind = node.field("type").value
        if kind in (None, "structural_tag") and node.field("structures").value is not None:
            node.require_only(("structures", "triggers", *_FLAGS))
            tags = [self._structure(each) for each in node.field("structures").entries()]
            return self._triggered(node, tags, _Ends())
        if kind == "structural_tag" or (kind is None and "format" in node.value):
            node.require_only(("format",))
            node = node.field("format")
        return self._format(node, _Ends())

    def _format(self, node: Node, ends: _Ends) -> Expression:
        kind = node.field("type").value
        if kind is None:
            kind = next((name for key, name in _IMPLIED.items() if key in node.value), None)
        if not isinstance(kind, str) or kind not in _TYPES:
            raise node.field("type").malformed(f"one of {', '.join(_TYPES)}")
        if ends.depth >= self._limits.max_nesting:
            raise self._limits.exceeded("max_nesting", "the tag's nesting", pointer=node.pointer)
        read, *fields = _TYPES[kind]
        node.require_only(fields)
        return read(self, node, ends._replace(depth=ends.depth + 1))

    def _content(self, node: Node, ends: _Ends) -> Expression:
        return self._format(node.field("content"), ends)

    def _elements(self, node: Node, ends: _Ends) -> list[Expression]:
        return [self._format(each, ends) for each in node.field("elements").entries()]

    def _repeat(self, node: Node, ends: _Ends) -> Expression:
        least, most = node.field("min").count(), node.field("max").count(-1)
        if 0 <= most < least:
            raise node.field("max").error("is less than min")
        return Repeat(self._content(node, ends), least, None if most < 0 else most)

    def _regex(self, node: Node, ends: _Ends) -> Expression:
        with LOADING:
            from guiderail.syntax.regex import parse_regex

        pattern = node.field("pattern")
        text = pattern.text()
        with within(pattern.pointer, "the tag's regex"):
            return parse_regex(text, self._limits)

    def _grammar(self, node: Node, ends: _Ends) -> Expression:
        with LOADING:
            from guiderail.syntax.grammar import parse_grammar

        if node.field("syntax").value not in (None, "ebnf", "lark"):  # its text says which it is
            raise node.field("syntax").malformed("ebnf or lark")
        grammar = node.field("grammar")
        text = grammar.text()
        with within(grammar.pointer, "the tag's grammar"):
            return parse_grammar(text, self._limits)

    def _schema(self, node: Node, key: str = "json_schema", style: str = "json") -> Expression:
        with LOADING:
            from guiderail.syntax.schema.arguments import Layout, parse_styled
            from guiderail.syntax.tag.styles import STYLES

        named, schema = node.field("style"), node.field(key)
        if named.value is not None and (style := named.text()) not in STYLES:
            raise named.error(
                f"is the style {describe(style)}, which is not supported: give one of {', '.join(STYLES)}"
            )
        if not isinstance(schema.value, dict | bool | str):
            raise schema.malformed("a JSON Schema")
        layout = Layout(
            style=STYLES[style],
            any_order=node.field("any_order").flag(),
            exact=node.field("exact").flag(),
            whitespace=node.field("max_whitespace_cnt").bound(),
            excludes=tuple(node.field("excludes").texts()),
        )
        with within(schema.pointer, "the tag's schema"):
            return parse_styled(schema.value, layout, self._limits)

    def _any_text(self, node: Node, ends: _Ends) -> Expression:
        text = FreeText([*node.field("excludes").texts(), *ends.texts], self._limits)
        characters, tokens = node.field("max_chars").bound(), node.field("max_tokens").bound()
        if tokens is None:
            return text.graph(characters)
        graph = text.graph()
        if characters is not None:  # a position has one counter, so this one is unrolled
            size = len(graph.edges)
            if size * (characters + 1) > self._limits.max_fsm_states:
                raise self._limits.exceeded(
                    "max_fsm_states", "max_chars beside max_tokens", pointer=node.pointer
                )
            layers = range(size, size * (characters + 1), size)
            edges = [
                [(label, layer + target) for label, target in row] for layer in layers for row in graph.edges
            ]
            graph = Graph([*edges, *[[]] * size], range(len(edges) + size))
        return Span(graph, tokens) if tokens else ""

    def _other_token(self, node: Node, ends: _Ends, also: Sequence[Tokens] = ()) -> Tokens:
        listed = node.field("exclude_tokens")
        left_out = [*[each.token() for each in listed.entries(may_be_empty=True)], *ends.tokens, *also]
        ids, texts = (sum((getattr(each, name) for each in left_out), ()) for name in ("ids", "texts"))
        return Tokens(ids, texts, negated=True, pointer=listed.pointer if listed.value else node.pointer)

    def _any_tokens(self, node: Node, ends: _Ends) -> Expression:
        return Repeat(self._other_token(node, ends), 0, node.field("max_tokens").bound())

    def _marker(self, node: Node) -> str | Tokens:
        if not isinstance(node.value, dict):
            return node.text()
        if node.field("type").value not in (None, "token"):
            raise node.malformed("a string or a token")
        node.require_only(("token",))
        return node.field("token").token()

    def _tag(self, node: Node, outer: _Ends) -> _Tag:
        if node.field("type").value not in (None, "tag"):
            raise node.field("type").malformed("tag")
        node.require_only(("begin", "content", "end"))
        begin, end = self._marker(node.field("begin")), node.field("end")
        closers = (
            [each.text() for each in end.entries()] if isinstance(end.value, list) else [self._marker(end)]
        )
        texts = tuple([each for each in closers if isinstance(each, str)])
        tokens = tuple([each for each in closers if isinstance(each, Tokens)])
        content = self._content(node, _Ends(texts, tokens, outer.depth + 1))
        return _Tag(begin, Concat((content, Either([*map(Marker, texts), *tokens]))), node)

    def _structure(self, node: Node) -> _Tag:
        node.require_only(("begin", "schema", "end"))
        rest = Concat((self._schema(node, "schema"), Marker(node.field("end").text())))
        return _Tag(node.field("begin").text(), rest, node)

    def _tags(self, node: Node, ends: _Ends) -> list[_Tag]:
        return [self._tag(each, ends) for each in node.field("tags").entries()]

    def _triggered(self, node: Node, tags: list[_Tag], ends: _Ends) -> Expression:
        triggers = dict.fromkeys(each.text(may_be_empty=False) for each in node.field("triggers").entries())
        groups: dict[str, list[_Tag]] = {}
        for tag in tags:
            begin = tag.node.field("begin")
            if isinstance(tag.begin, Tokens):
                raise begin.error("must be a string: tags that begin with a token go in token_triggered_tags")
            matched = list(filter(tag.begin.startswith, triggers))
            if len(matched) != 1:
                raise begin.error(f"must start with exactly one trigger, and starts with {len(matched)}")
            groups.setdefault(matched[0], []).append(tag)
        exits = {trigger: Rule(_any_of(group)) for trigger, group in groups.items()}
        text = FreeText([*triggers, *node.field("excludes").texts(), *ends.texts], self._limits)
        is_last = node.field("stop_after_first").flag()
        return _starting_with(node, list(exits.values()), text.until(exits, may_end=True, loops=not is_last))

    def _token_triggered(self, node: Node, ends: _Ends) -> Expression:
        triggers = [each.token() for each in node.field("trigger_tokens").entries()]
        tags, begins = self._tags(node, ends), []
        for tag in tags:
            if not isinstance(tag.begin, Tokens):
                raise tag.node.field("begin").error(
                    "must be a token: tags that begin with a string go in triggered_tags"
                )
            # Only a vocabulary could tell an id from a spelling of the same token.
            if not any(
                bool(each.ids) != bool(tag.begin.ids)
                or (each.ids, each.texts) == (tag.begin.ids, tag.begin.texts)
                for each in triggers
            ):
                raise tag.node.field("begin").error("must be one of the trigger tokens")
            begins.append(tag.begin)
        exits = [Rule(_any_of(tags))]
        free = self._other_token(node, ends, [*triggers, *begins])
        return _starting_with(
            node, exits, _tokens_until(free, exits, not node.field("stop_after_first").flag())
        )

    def _separated(self, node: Node, ends: _Ends) -> Expression:
        tag, separator = _any_of(self._tags(node, ends)), Marker(node.field("separator").text())
        some = (
            tag if node.field("stop_after_first").flag() else Graph([[(Rule(tag), 1)], [(separator, 0)]], [1])
        )
        return some if node.field("at_least_one").flag() else Either(("", some))

    def _rules(self, node: Node, ends: _Ends) -> list[tuple[Node, Expression]]:
        pairs = [rule.entries() for rule in node.field("rules").entries()]
        for rule, pair in zip(node.field("rules").entries(), pairs, strict=True):
            if len(pair) != 2:
                raise rule.error("must be a pair: what starts it, and a format")
        return [(start, self._format(content, ends)) for start, content in pairs]

    def _dispatch(self, node: Node, ends: _Ends) -> Expression:
        contents: dict[str, list[Expression]] = {}
        for start, content in self._rules(node, ends):
            contents.setdefault(start.text(may_be_empty=False), []).append(content)
        exits = {word: Concat((Marker(word), Either(options))) for word, options in contents.items()}
        text = FreeText([*exits, *node.field("excludes").texts(), *ends.texts], self._limits)
        return text.until(exits, may_end=True, loops=node.field("loop").flag(True))

    def _token_dispatch(self, node: Node, ends: _Ends) -> Expression:
        rules = [(start.token(), content) for start, content in self._rules(node, ends)]
        free = self._other_token(node, ends, [token for token, _ in rules])
        return _tokens_until(free, [*map(Concat, rules)], node.field("loop").flag(True))


def _any_of(tags: Sequence[_Tag]) -> Expression:
    """Return any one of the tags. What their begins share is read once, so free text is one small state."""
    texts = [tag.begin for tag in tags if isinstance(tag.begin, str)]
    safe = _SAFE_TO_SHARE.match(commonprefix(texts)) if len(texts) == len(tags) else None
    shared = safe[0] if safe else ""
    begins = [Marker(tag.begin[len(shared) :]) if isinstance(tag.begin, str) else tag.begin for tag in tags]
    return Concat(
        (Marker(shared), Either([Concat((begin, tag.rest)) for begin, tag in zip(begins, tags, strict=True)]))
    )


def _tokens_until(free: Tokens, exits: Sequence[Expression], loops: bool) -> Expression:
    return Graph([[(free, 0), *[(each, 0 if loops else 1) for each in exits]], []], [0, 1])


def _starting_with(node: Node, tags: Sequence[Expression], free: Expression) -> Expression:
    """Apply `at_least_one`, which makes the text start with a tag."""
    if not node.field("at_least_one").flag():
        return free
    return Concat((Either(tags), "" if node.field("stop_after_first").flag() else free))


_Read = Callable[[Formats, Node, _Ends], Expression]
_TYPES: dict[str, tuple[_Read, *tuple[str, ...]]] = {
    "const_string": (lambda f, node, ends: Marker(node.field("value").text()), "value"),
    "regex": (Formats._regex, "pattern"),
    "grammar": (Formats._grammar, "grammar", "syntax"),
    "json_schema": (
        lambda f, node, ends: f._schema(node),
        *("json_schema", "style", "any_order", "exact", "max_whitespace_cnt", "excludes"),
    ),
    "qwen_xml_parameter": (lambda f, node, ends: f._schema(node, style="qwen_xml"), "json_schema"),
    "any_text": (Formats._any_text, "excludes", "max_tokens", "max_chars"),
    "sequence": (lambda f, node, ends: Concat(f._elements(node, ends)), "elements"),
    "or": (lambda f, node, ends: Either(f._elements(node, ends)), "elements"),
    "optional": (lambda f, node, ends: Repeat(f._content(node, ends), 0, 1), "content"),
    "plus": (lambda f, node, ends: Repeat(f._content(node, ends), 1), "content"),
    "star": (lambda f, node, ends: Repeat(f._content(node, ends)), "content"),
    "repeat": (Formats._repeat, "min", "max", "content"),
    "tag": (lambda f, node, ends: _any_of([f._tag(node, ends)]), "begin", "content", "end"),
    "triggered_tags": (
        lambda f, node, ends: f._triggered(node, f._tags(node, ends), ends),
        *("triggers", "tags", "excludes", *_FLAGS),
    ),
    "tags_with_separator": (Formats._separated, "tags", "separator", *_FLAGS),
    "dispatch": (Formats._dispatch, "rules", "loop", "excludes"),
    "token": (lambda f, node, ends: node.field("token").token(), "token"),
    "exclude_token": (Formats._other_token, "exclude_tokens"),
    "any_tokens": (Formats._any_tokens, "exclude_tokens", "max_tokens"),
    "token_triggered_tags": (Formats._token_triggered, "trigger_tokens", "tags", "exclude_tokens", *_FLAGS),
    "token_dispatch": (Formats._token_dispatch, "rules", "loop", "exclude_tokens"),
}
# With no `type`, a field that only one type has says which it is.
_IMPLIED = {
    "begin": "tag",
    "value": "const_string",
    "json_schema": "json_schema",
    "triggers": "triggered_tags",
    "separator": "tags_with_separator",
    "pattern": "regex",
    "grammar": "grammar",
    "token": "token",
}
