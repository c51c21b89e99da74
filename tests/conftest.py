import gc

import pytest

from guiderail import Vocabulary


def pytest_addoption(parser):
    parser.addoption("--with-smoke", action="store_true", help="also run the tests marked smoke")


def pytest_configure(config):
    if config.option.with_smoke and config.option.markexpr:
        config.option.markexpr = f"smoke or ({config.option.markexpr})"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lives for ever, so the garbage collector need never look through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and config.option.markexpr:
        hint = f"Only tests marked '{config.option.markexpr}' could run. `make test-all` or -m '' runs any."
        terminalreporter.write_line(hint)


@pytest.fixture(scope="session")
def gpt2():
    return Vocabulary.from_pretrained("openai-community/gpt2")


@pytest.fixture(scope="session")
def smollm2():
    return Vocabulary.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def t5():
    return Vocabulary.from_pretrained("google-t5/t5-small")


@pytest.fixture(scope="session")
def granite():
    return Vocabulary.from_pretrained("ibm-granite/granite-4.0-350m")
