"""What a program written against a release imports, and what its pickles name. These lists only grow."""

import pickle
from importlib import import_module

import pytest

import guiderail

IMPORTED = {
    "guiderail": "AsyncClient BudgetError Choice Client Constraint ConstraintError Cursor Grammar "
    "GuiderailError Index JsonSchema Limits Regex ServiceError StoreError StructuralTag TokenError "
    "ToolCalls Vocabulary VocabularyError compile fill_masks Answer AnswerError Quote local",
    "guiderail.client": "Alternative Answer AsyncClient AsyncStream Chunk Client FinishReason Model Result "
    "Settings Stream TokenScore ToolCall",
    "guiderail.cli": "main",
    "guiderail.constraints": "Choice Constraint Grammar JsonSchema Regex StructuralTag",
    "guiderail.index.index": "Index ready_kernels",
    "guiderail.index.vocabulary": "Vocabulary",
    "guiderail.logits_processor": "ConstraintLogitsProcessor",
    "guiderail.v1.constraint_pb2": "Constraint ConstraintErrorDetail",
    "guiderail.v1.indexer_pb2_grpc": "IndexerServiceStub",
    "guiderail.v1.sampler_pb2": "GenerateRequest",
    "guiderail.v1.sampler_pb2_grpc": "SamplerServiceStub",
}

PICKLED_FROM = {
    "Automaton": "guiderail.automata.automaton",
    "Index": "guiderail.index.index",
    "Limits": "guiderail.limits",
    "ToolCalls": "guiderail.replies.calls",
    "Vocabulary": "guiderail.index.vocabulary",
    **dict.fromkeys(["Choice", "Grammar", "JsonSchema", "Regex", "StructuralTag"], "guiderail.constraints"),
}


@pytest.mark.parametrize("path", IMPORTED)
def test_released_names_import(path):
    module = import_module(path)
    for name in IMPORTED[path].split():
        assert hasattr(module, name), name
        assert name in getattr(module, "__all__", [name])


def through_a_released_pickle(value):
    """Protocol 0 names a class as two lines of text, so its module can be set to the release's."""
    lines = pickle.dumps(value, protocol=0).split(b"\n")
    for number, name in enumerate(lines[1:]):
        before, found, _ = lines[number].partition(b"cguiderail.")
        if found:
            lines[number] = before + b"c" + PICKLED_FROM[name.decode()].encode()
    return pickle.loads(b"\n".join(lines))


def test_a_pickled_index_loads_with_its_vocabulary():
    vocabulary = guiderail.Vocabulary.from_tokens([b"a", b"b", None], [2])
    index = through_a_released_pickle(guiderail.compile(guiderail.Regex("b+"), vocabulary))
    assert type(index.vocabulary) is guiderail.Vocabulary
    assert index.vocabulary.fingerprint == vocabulary.fingerprint
    assert list(index.cursor().allowed_ids()) == [1]


def test_pickled_constraints_load(tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("{% for message in messages %}{{ message.content }}<|end|>{% endfor %}")
    constraints = [
        guiderail.Regex("a+"),
        guiderail.Choice(["a", "b"]),
        guiderail.Grammar('start: "a"', longest_match=True),
        guiderail.JsonSchema({"type": "integer"}, compact=True),
        guiderail.StructuralTag({"type": "const_string", "value": "a"}),
        guiderail.ToolCalls([{"type": "function", "function": {"name": "f"}}], template, format="hermes"),
    ]
    assert through_a_released_pickle(constraints) == constraints
