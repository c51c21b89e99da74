"""Imports the Pydantic class that `--json-schema module:Class` names."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from guiderail.service.exits import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel

_REFERENCE = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>\w[\w.-]*)):(?P<name>\w+(?:\.\w+)*)")


def class_from(reference: str) -> type[BaseModel] | None:
    """Return the class of `module:Class` or `path/file.py:Class`, or None if this names a schema's file."""
    if reference.endswith(".py"):
        raise InputError(f"{reference} is Python, so name the class in it too, as in {reference}:MyClass")
    found = _REFERENCE.fullmatch(reference)
    if found is None or os.path.exists(reference):
        return None
    from pydantic import BaseModel

    def is_model(value: object) -> bool:
        return isinstance(value, type) and issubclass(value, BaseModel) and value is not BaseModel

    if found["file"] is None:
        module = _import(found["module"], Path.cwd())
    elif (file := Path(found["file"]).absolute()).is_file():
        module = _import(file.stem, file.parent)
    else:
        raise InputError(f"there is no file {found['file']}")
    value: type[BaseModel] | ModuleType = module
    for name in found["name"].split("."):
        if not hasattr(value, name):
            models = ", ".join(name for name, each in vars(module).items() if is_model(each))
            raise InputError(
                f"{getattr(module, '__file__', None) or module.__name__} has no class {found['name']}; "
                + (f"its Pydantic classes are {models}" if models else "it has no Pydantic class at all")
            )
        value = getattr(value, name)
    if isinstance(value, ModuleType) or not is_model(value):
        raise InputError(
            f"{reference} is not a Pydantic class: derive a record from pydantic.BaseModel, "
            "and wrap any other type in pydantic.RootModel"
        )
    return value


def _import(name: str, folder: Path) -> ModuleType:
    """Import a module, looking in `folder` first.

    The folder then moves to the end of the search path. The user's validators can still import from it, but
    a file there, such as `email.py`, does not stand in for a module that guiderail imports later.
    """
    file = folder / f"{name}.py"
    is_apart = file.is_file() and not _may_take_its_name(file)
    sys.path.insert(0, str(folder))
    try:
        with redirect_stdout(sys.stderr):  # stdout is for the command's result
            return _import_apart(file) if is_apart else importlib.import_module(name)
    except (Exception, SystemExit) as error:  # the module may do anything
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"there is no module {name} in {folder}, and none is installed") from None
        frames = traceback.extract_tb(error.__traceback__)
        places = [f" ({each.filename}, line {each.lineno})" for each in frames if each.name == "<module>"]
        place = places[0] if places else ""
        raise InputError(f"importing {name} failed{place}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def _may_take_its_name(file: Path) -> bool:
    """Whether `import` can spell the file's name, and no library has that name, as one has `calendar`."""
    if "." in file.stem or file.stem == "__main__":
        return False
    other = importlib.util.find_spec(file.stem)
    return other is None or other.origin in (None, str(file))


def _import_apart(file: Path) -> ModuleType:
    """Import a file under a name that no other module has."""
    name = "guiderail_user_" + file.stem.replace(".", "_")
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
