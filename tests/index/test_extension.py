"""The wrappers through which Python calls the compiled kernels, and the systems that they are built for."""

import platform
import sys

import numpy as np
import pytest

from guiderail.index.extension import filter_entries
from guiderail.index.kernels.building.targets import this_target

READ_ONLY = np.frombuffer(bytes(8), np.int32)
MISALIGNED = np.zeros(9, np.uint8)[1:].view(np.int32)
WRONG_TYPES = [np.zeros(2, kind) for kind in (np.int64, np.float32, np.uint32, ">i4")]
WRONG_SHAPES = [np.zeros((1, 2), np.int32), np.zeros(4, np.int32)[::2]]


@pytest.mark.parametrize("wrong", [READ_ONLY, MISALIGNED, *WRONG_TYPES, *WRONG_SHAPES, [0, 0], None])
def test_an_entry_refuses_an_array_that_a_kernel_would_misread(wrong):
    words = np.zeros(1, np.int32)
    references = sys.getrefcount(words)
    with pytest.raises(TypeError, match="tokens must be a flat, writable array of int32"):
        filter_entries.set_tokens(words, wrong, 1)
    assert words[0] == 0 and sys.getrefcount(words) == references


def test_an_entry_checks_its_integers_and_their_number():
    words, tokens = np.zeros(1, np.int32), np.array([3], np.int32)
    with pytest.raises(TypeError, match="takes 3 arguments"):
        filter_entries.set_tokens(words, tokens)
    with pytest.raises(TypeError):
        filter_entries.set_tokens(words, tokens, 1.0)
    with pytest.raises(OverflowError):
        filter_entries.set_tokens(words, tokens, 2**64)
    assert filter_entries.set_tokens(words, tokens, np.int8(1)) is None and words[0] == 8


@pytest.mark.parametrize(
    ("system", "machine"), [("win32", "AMD64"), ("darwin", "x86_64"), ("linux", "armv7l")]
)
def test_an_unsupported_system_is_named(monkeypatch, system, machine):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with pytest.raises(SystemExit, match=f"does not support {system} on {machine}"):
        this_target()
