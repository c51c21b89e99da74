"""Make a language model's output match a regex, choices, a JSON Schema, a grammar or tools.

The names in `__all__` are the public interface. Those that need numpy or gRPC load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from guiderail.constraints import Choice, Constraint, Grammar, JsonSchema, Regex, StructuralTag
from guiderail.constraints.quote import Quote
from guiderail.errors import (
    AnswerError,
    BudgetError,
    ConstraintError,
    GuiderailError,
    ServiceError,
    StoreError,
    TokenError,
    VocabularyError,
)
from guiderail.limits import Limits

if TYPE_CHECKING:
    from guiderail.client import Answer, AsyncClient, Client
    from guiderail.client.local import local
    from guiderail.compiler import compile
    from guiderail.index.cursor import Cursor, fill_masks
    from guiderail.index.index import Index
    from guiderail.replies.calls import ToolCalls
    from guiderail.vocabulary.vocabulary import Vocabulary

_HOMES = {
    "Answer": "guiderail.client",
    "AsyncClient": "guiderail.client",
    "Client": "guiderail.client",
    "Cursor": "guiderail.index.cursor",
    "Index": "guiderail.index.index",
    "ToolCalls": "guiderail.replies.calls",
    "Vocabulary": "guiderail.vocabulary.vocabulary",
    "compile": "guiderail.compiler",
    "fill_masks": "guiderail.index.cursor",
    "local": "guiderail.client.local",
}

__all__ = [
    "Answer",
    "AnswerError",
    "AsyncClient",
    "BudgetError",
    "Choice",
    "Client",
    "Constraint",
    "ConstraintError",
    "Cursor",
    "Grammar",
    "GuiderailError",
    "Index",
    "JsonSchema",
    "Limits",
    "Quote",
    "Regex",
    "ServiceError",
    "StoreError",
    "StructuralTag",
    "TokenError",
    "ToolCalls",
    "Vocabulary",
    "VocabularyError",
    "compile",
    "fill_masks",
    "local",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'guiderail' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value
