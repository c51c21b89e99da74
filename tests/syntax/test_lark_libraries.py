"""Reading a part of one of lark's grammars finds what reading all of it does."""

import pytest

from guiderail.syntax.grammar.lark_definitions import Definitions
from guiderail.syntax.grammar.lark_libraries import LIBRARIES, library_source, read_library
from guiderail.syntax.grammar.lark_syntax import Statements


def outline(node):
    return node.kind, node.text, node.start, node.bounds, [outline(child) for child in node.children]


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_name_can_be_read_alone(library):
    source = library_source(library)
    statements = Statements(source)
    statements.read_all()
    for name, whole in Definitions(source, statements).names.items():
        alone = Definitions(source, read_library(library, frozenset([name]))).names[name]
        assert [outline(body) for body, _ in alone.bodies] == [outline(body) for body, _ in whole.bodies]


def test_only_what_a_name_leads_to_is_read():
    statements = read_library("common", frozenset(["SIGNED_INT", "MISSING"]))
    assert {statement.subject.text for statement in statements.others} == {"SIGNED_INT", "INT", "DIGIT"}
