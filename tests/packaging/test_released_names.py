"""What a program written against a release's manual imports."""

from importlib import import_module

import pytest

IMPORTED = {
    "guiderail": "AsyncClient BudgetError Choice Client Constraint ConstraintError Cursor Grammar "
    "GuiderailError Index JsonSchema Limits Regex ServiceError StoreError StructuralTag TokenError "
    "ToolCalls Vocabulary VocabularyError compile fill_masks Answer AnswerError Quote local",
    "guiderail.client": "Alternative Answer AsyncClient AsyncStream Chunk Client FinishReason Model Result "
    "Settings Stream TokenScore ToolCall",
    "guiderail.cli": "main",
    "guiderail.constraints": "Choice Constraint Grammar JsonSchema Regex StructuralTag",
    "guiderail.index.index": "Index",
    "guiderail.logits_processor": "ConstraintLogitsProcessor",
    "guiderail.v1.constraint_pb2": "Constraint ConstraintErrorDetail",
    "guiderail.v1.indexer_pb2_grpc": "IndexerServiceStub",
    "guiderail.v1.sampler_pb2": "GenerateRequest",
    "guiderail.v1.sampler_pb2_grpc": "SamplerServiceStub",
}


@pytest.mark.parametrize("path", IMPORTED)
def test_released_names_import(path):
    module = import_module(path)
    for name in IMPORTED[path].split():
        assert hasattr(module, name), name
        assert name in getattr(module, "__all__", [name])
