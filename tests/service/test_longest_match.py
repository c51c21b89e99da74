"""A grammar's `longest_match` reaches the front end by every way that a constraint travels."""

import hashlib
import json

import pytest

import guiderail.syntax.grammar
from guiderail import Grammar, StructuralTag, ToolCalls
from guiderail.cli import main
from guiderail.cli.constraint_list import read_constraint_list
from guiderail.compiler import build_automaton
from guiderail.constraints import ShapedReply
from guiderail.constraints.serialization import constraint_of, digest_of, source_of
from guiderail.replies.shape import Shape
from guiderail.service.messages import constraint_from_proto, constraint_to_proto
from sampler_service.api.openai import constraints as http
from sampler_service.api.openai.bodies import Body
from sampler_service.core.errors import RequestError

TEXT = 'start: "a"+'
BOTH = [Grammar(TEXT), Grammar(TEXT, longest_match=True)]


@pytest.fixture
def asked(monkeypatch):
    """The option's value in each call of the front end."""
    values, parse = [], guiderail.syntax.grammar.parse_grammar

    def recording(text, limits, longest_match=False):
        values.append(longest_match)
        return parse(text, limits, longest_match)

    monkeypatch.setattr(guiderail.syntax.grammar, "parse_grammar", recording)
    return values


@pytest.mark.parametrize("grammar", BOTH)
def test_the_wire_a_store_and_a_list_keep_it(grammar, tmp_path):
    assert constraint_from_proto(constraint_to_proto(grammar)) == grammar
    assert constraint_of(source_of(grammar)) == grammar
    (tmp_path / "list").write_text(json.dumps({"longest_match": grammar.longest_match, "grammar": TEXT}))
    assert [entry.constraint for entry in read_constraint_list(str(tmp_path / "list"))] == [grammar]


def test_only_a_grammar_that_has_it_gets_a_new_name_and_a_new_field():
    assert (
        digest_of(BOTH[0]) == hashlib.sha256(rb'{"grammar":"start: \"a\"+"}').digest() != digest_of(BOTH[1])
    )
    assert [constraint_to_proto(each).HasField("grammar") for each in BOTH] == [True, False]


def test_it_is_on_for_custom_tools_and_otherwise_as_given(asked, tmp_path):
    tool = {
        "type": "custom",
        "name": "f",
        "format": {"type": "grammar", "syntax": "lark", "definition": TEXT},
    }
    answers = [ShapedReply(Shape(answer=json.dumps(source_of(each))).to_json()) for each in BOTH]
    tag = StructuralTag({"type": "grammar", "grammar": TEXT, "syntax": "lark"})
    for constraint in (*BOTH, *answers, tag, ToolCalls([tool], tmp_path)):
        build_automaton(constraint)
    assert asked == [False, True, False, True, False, True]


def test_the_flag(asked, tmp_path, capsys):
    (tmp_path / "a.lark").write_text(TEXT)
    for flags in ([], ["--longest-match"]):
        assert main(["check", "--grammar", str(tmp_path / "a.lark"), *flags, "aa"]) == 0
        assert asked[-1] == bool(flags)
    assert main(["check", "--regex", "a", "--longest-match", "a"]) == 2
    assert "--longest-match goes with --grammar" in capsys.readouterr().err


def test_the_field_of_an_http_body():
    def read(options, **fields):
        return http.constraint_of(Body.model_validate({"structured_outputs": options, **fields}))

    assert read({"grammar": TEXT}) == BOTH[0]
    assert read({"grammar": TEXT, "longest_match": True}) == BOTH[1]
    assert read({"longest_match": True}, guided_grammar=TEXT) == BOTH[1]
    for others in ({}, {"regex": "a"}, {"json_object": True}):
        with pytest.raises(RequestError, match="longest_match goes with a grammar"):
            read({"longest_match": True} | others)
