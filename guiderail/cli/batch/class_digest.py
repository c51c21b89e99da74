"""A hash of a Pydantic class, so that a batch is not resumed with one that would give other answers.

A class's schema does not show what its validators do. So the hash also covers the code of the user's modules
that define the class, its bases, the classes within it and their validators. Comments and layout do not
count. Nor do the values of defaults, such as `datetime.now()`, which may be new in every run.
"""

from __future__ import annotations

import ast
import hashlib
import json
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from guiderail.constraints import subschemas


def class_digest(model: Any) -> str:
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    schema = model.model_json_schema()
    for part in subschemas.parts(schema):
        part.pop("default", None)
    digest = hashlib.sha256(json.dumps(schema).encode())
    for name in sorted(set(_modules(model.__pydantic_core_schema__, set()))):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        is_library = name.partition(".")[0] == "guiderail" or any(map(file.is_relative_to, libraries))
        if file.suffix == ".py" and (name == model.__module__ or not is_library):
            digest.update(ast.unparse(ast.parse(file.read_bytes())).encode())
    return digest.hexdigest()


def _modules(part: Any, seen: set[int]) -> Iterator[str]:
    """Yield the module of each class and function in a part of Pydantic's core schema."""
    if isinstance(part, dict | list | tuple):
        if id(part) not in seen:
            seen.add(id(part))
            for inner in part.values() if isinstance(part, dict) else part:
                yield from _modules(inner, seen)
    elif isinstance(part, type):
        yield from (base.__module__ for base in part.__mro__)
    elif callable(part):
        yield getattr(part, "__module__", None) or ""
