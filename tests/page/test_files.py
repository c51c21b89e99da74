"""The page's files, as the HTTP port serves them. test_browser.py runs them."""

import re
from urllib.parse import urljoin

import pytest

from sampler_service.api.page.routes import PAGE_FILES
from tests.http.raw import send

TYPES = {"": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
REFERENCE = re.compile(r'(?:\bsrc=|\bhref=|\bfrom )"([^"]+)";?(?=[\s>])')


def test_every_file_that_the_page_names_is_served_and_no_other(tiny_sampler):
    paths = ["/"]
    for path in paths:
        reply = send(tiny_sampler, path)
        assert reply.status == 200, path
        assert reply.headers.get_content_type() == TYPES[path.partition(".")[2]]
        assert reply.headers["x-content-type-options"] == "nosniff"
        named = {urljoin(path, name) for name in REFERENCE.findall(reply.text)}
        paths += sorted(named.difference(paths))
    assert sorted(paths) == sorted(PAGE_FILES)


def test_the_policy_allows_nothing_inline_and_no_other_host(tiny_sampler):
    policy = send(tiny_sampler, "/").headers["content-security-policy"]
    sources = dict(directive.split(" ", 1) for directive in policy.split("; "))
    assert sources.pop("require-trusted-types-for") == "'script'"
    assert sources["default-src"] == sources["frame-ancestors"] == sources["form-action"] == "'none'"
    assert set(sources.values()) == {"'none'", "'self'"}


@pytest.mark.parametrize(
    "path", ["/page/", "/page/index.html", "/page/../routes.py", "/page/%2e%2e/routes.py"]
)
def test_no_other_path_leads_to_a_file(tiny_sampler, path):
    assert send(tiny_sampler, path).status == 404


def test_the_page_takes_no_post(tiny_sampler):
    assert send(tiny_sampler, "/", {"prompt": "Hi"}).status == 405
