"""The private parts of `re` that are used. They have no stubs, and may change with Python's version."""

from importlib import import_module
from typing import Any

parser: Any = import_module("re._parser")
compiler: Any = import_module("re._compiler")
opcodes: Any = import_module("re._constants")
