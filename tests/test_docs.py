"""The examples in the README and in docs/ run, and print what their pages show. tests/manual.py says how.

The default tests use the tiny model, whose answers are noise, so they compare only the output that needs no
model. The default model's answers are compared by the slow tests, and for `FIRST_PAGES` by the smoke tests.
"""

import re
from dataclasses import replace

import pytest

from tests.manual import FIRST_PAGES, PAGES, ROOT, Reader, examples_in, name_of

# These pages' examples fail on noise, or load real weights. The default tests run those that use no model.
REAL_MODEL_PAGES = {"asking.md", "batch.md", "generation.md", "long-document.md", "python.md"}


def examples_for_the_tiny_model(page):
    examples = examples_in(page.read_text())
    if page in FIRST_PAGES or page.name in REAL_MODEL_PAGES:
        return [example for example in examples if not example.uses_model]
    return [replace(example, shown="") if example.uses_model else example for example in examples]


@pytest.mark.parametrize("page", list(filter(examples_for_the_tiny_model, PAGES)), ids=name_of)
def test_the_examples_run(page, tiny_sampler, tmp_path, monkeypatch):
    Reader(tiny_sampler, tmp_path, monkeypatch).check(page, examples_for_the_tiny_model(page))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in FIRST_PAGES and examples_in(page.read_text())], ids=name_of
)
def test_the_default_model_answers_as_shown(page, granite_sampler, tmp_path, monkeypatch):
    Reader(granite_sampler, tmp_path, monkeypatch).check(page)


@pytest.mark.slow
def test_the_readmes_examples_start_their_own_services(granite_sampler, tmp_path, monkeypatch):
    Reader(granite_sampler, tmp_path, monkeypatch, starts_services=True).check(ROOT / "README.md")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nprint('a', 0.25)\n```\n\n```output\na 0.2...\n```\n", None),
        ("```python\nprint(1)\n```\n\n```output\nTrue\n```\n", "page.md:2 shows:\nTrue\nbut it prints:\n1"),
        ("```python\nprint('a\\nb')\n```\n\n```output\na\n```\n", "page.md:2 shows"),
        ("```console\n$ echo a\n$ echo \\\n  b\nb\n$ echo c >&2; false  # exit 1\nc\n```\n", None),
        ("```console\n$ echo a\na\n$ echo b\na\n```\n", "page.md:4 shows"),
        ("```console\n$ false\n```\n", "false"),
        ("<!-- file: a.txt -->\n```text\na\n```\n\n```console\n$ cat a.txt\na\n```\n", None),
        ("<!-- not run: it fails -->\n```python\n1 / 0\n```\n\n```output\na\n```\n", None),
        ("```sh\necho a\n```\n\n```output\na\n```\n", "follows no python block"),
    ],
)
def test_a_page_fails_just_if_it_shows_what_is_not_printed(
    text, complaint, tiny_sampler, tmp_path, monkeypatch
):
    page, reader = tmp_path / "page.md", Reader(tiny_sampler, tmp_path, monkeypatch)
    page.write_text(text)
    if complaint is None:
        reader.check(page)
    else:
        with pytest.raises(AssertionError, match=re.escape(complaint)):
            reader.check(page)
