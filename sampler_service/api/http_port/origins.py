"""Which web pages may make the server generate.

CORS alone only keeps a page from reading the answer: a browser sends a form's or a `text/plain` POST without
asking first. But a browser says where each POST comes from, in headers that a page cannot forge, so the
server refuses those from other origins itself. Other clients send no such header, and may name any `Host`.

A page can also pose as the server's own, by DNS rebinding: its name is made to resolve to this server, and
`Origin` then agrees with `Host`. So that agreement counts only where rebinding is ruled out.
"""

from __future__ import annotations

import ipaddress
import re

from starlette.datastructures import Headers

from guiderail.errors import ServiceError

_READING_METHODS = ("GET", "HEAD")  # no route generates for these
_UNKNOWN = "null"  # a browser's own word for the origin of a file or of a sandboxed frame
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _normal(origin: str) -> str:
    """Spell an origin as a browser does."""
    origin = origin.strip().rstrip("/").lower()
    return origin.removesuffix(_DEFAULT_PORTS.get(origin.partition(":")[0], ""))


class Origins:
    """`listed` are the origins of `--cors-origins`, where `*` stands for all."""

    def __init__(self, cors_origins: str | None, bound_host: str, has_token: bool) -> None:
        self.listed = [origin for each in (cors_origins or "").split(",") if (origin := _normal(each))]
        self._bound_host, self._has_token = bound_host.lower(), has_token

    def check(self, method: str, scheme: str, headers: Headers) -> None:
        """Refuse a request that could generate, if it comes from a page that is not allowed to."""
        page = _page_of(headers)
        if page is None or method in _READING_METHODS or page in self.listed or "*" in self.listed:
            return
        if not self._is_own(page, scheme, headers):
            message = f"a web page from {page[:200]} may not call this server, unless --cors-origins names it"
            raise ServiceError(message, code="PERMISSION_DENIED", field="origin")

    def _is_own(self, page: str, scheme: str, headers: Headers) -> bool:
        agrees = page == _normal(f"{scheme}://{headers.get('host', '')}")
        if page.startswith("https://"):
            # A rebound name fails the check of the certificate. Behind a proxy that ends TLS or rewrites
            # `Host`, only the browser still knows that the page and the URL have one origin.
            return agrees or headers.get("sec-fetch-site") == "same-origin"
        return agrees and (self._has_token or self._cannot_be_rebound(page))

    def _cannot_be_rebound(self, origin: str) -> bool:
        """Whether an origin's host is one that no stranger's DNS server answers for."""
        host = re.sub(r":[0-9]+$", "", origin.partition("://")[2]).strip("[]")
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return host in ("localhost", self._bound_host) or host.endswith(".localhost")
        return True


def _page_of(headers: Headers) -> str | None:
    """Return the origin of the page that made a request, or None if no page did."""
    if "origin" in headers:
        return _normal(headers["origin"])
    # An old browser sends a form with no `Origin`, and an extension may strip it. Some API clients name
    # their app in `Referer`, so that counts only from a browser.
    if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        return _UNKNOWN
    if headers.get("user-agent", "").startswith("Mozilla/") and "referer" in headers:
        return _normal("/".join(headers["referer"].split("/")[:3]))
    return None
