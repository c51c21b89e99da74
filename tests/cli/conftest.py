import importlib
import sys
from pathlib import Path

import pytest


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Save a user's module in the current folder, to be imported afresh, as a new process would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def forget():
        for name in names:
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def write(path, code):
        file = Path(f"{path}.py")
        file.parent.mkdir(exist_ok=True)
        file.write_text(code)
        names.add(file.stem)
        forget()

    yield write
    forget()
