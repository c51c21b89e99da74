"""Every relative link in the manual leads to a file, and to a heading there if it names one."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests.manual import PAGES, ROOT, name_of

FENCED = re.compile(r"^ *```.*?^ *```$", re.M | re.S)
CODE = re.compile(r"(`+).+?\1", re.S)
LINK = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.*)$", re.M)


def anchors_of(page):
    """GitHub drops a heading's punctuation, and numbers a repeated heading from its second time."""
    seen = Counter()
    for heading in HEADING.findall(FENCED.sub("", page.read_text())):
        anchor = re.sub(r"[^\w -]", "", LINK.sub("", heading).lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links(page):
    for link in LINK.findall(CODE.sub("", FENCED.sub("", page.read_text()))):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_every_link_leads_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# What `ask` can't do\n## Limits\n## Limits\n```sh\n# comment [a](fenced.md)\n```\n"
        "[a](#what-ask-cant-do) [`b`](page.md#limits-1) [c](https://example.com/#d) `[e](code.md)`\n"
        "[f](gone.md) [g\nh](page.md#limits-2) [i](#comment) ![j](gone.png)\n"
    )
    assert list(broken_links(page)) == ["gone.md", "page.md#limits-2", "#comment", "gone.png"]
