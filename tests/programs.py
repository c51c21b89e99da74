"""Programs that some tests run and pip cannot install. CI sets REQUIRE_PROGRAMS, so that it skips none."""

import os
import shutil

import pytest


def lacking(what):
    __tracebackhide__ = True  # report the line that asked
    (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(f"needs {what}")


def require_program(name):
    __tracebackhide__ = True
    if not shutil.which(name):
        lacking(name)
