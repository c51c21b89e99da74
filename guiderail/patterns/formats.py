"""The formats of draft 2020-12, as patterns, after the grammars of the RFCs that define them.

Validators disagree at a format's edges, so each has two: what the RFC and `jsonschema` both accept, which is
generated, and a looser one that holds all that either accepts, which `not` and `oneOf` keep away from.
"""

from __future__ import annotations

from math import inf
from typing import NamedTuple


class Format(NamedTuple):
    sure: str
    possible: str
    longest: float = inf


def _whole(sure: str, possible: str, longest: float = inf) -> Format:
    return Format(f"^(?:{sure})$", possible, longest)


_HEX = "[0-9A-Fa-f]"

# RFC 3339, without leap seconds or the year 0000.
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_YEAR = r"(?:[1-9]\d{3}|0(?:[1-9]\d\d|0(?:[1-9]\d|0[1-9])))"
_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = rf"(?:{_YEAR}-{_DAY}|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d+)?(?:[Zz]|[+-]{_CLOCK})"
_HOURS = r"T\d+(?:H(?:\d+M(?:\d+S)?)?|M(?:\d+S)?|S)"
_DURATION = rf"P(?:\d+(?:W|(?:Y(?:\d+M(?:\d+D)?)?|M(?:\d+D)?|D)(?:{_HOURS})?)|{_HOURS})"

# RFC 3986, appendix A.
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"(?:{_OCTET}\.){{3}}{_OCTET}"
_GROUP = f"{_HEX}{{1,4}}"
_BEFORE_LAST_TWO = "|".join(
    [f"(?:{_GROUP}:){{6}}", f"::(?:{_GROUP}:){{5}}"]
    + [f"(?:(?:{_GROUP}:){{0,{4 - after}}}{_GROUP})?::(?:{_GROUP}:){{{after}}}" for after in range(5)]
)
_IPV6 = (
    f"(?:(?:{_BEFORE_LAST_TWO})(?:{_GROUP}:{_GROUP}|{_IPV4})"
    f"|(?:(?:{_GROUP}:){{0,5}}{_GROUP})?::{_GROUP}|(?:(?:{_GROUP}:){{0,6}}{_GROUP})?::)"
)
_BEYOND_ASCII = r"\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef"


def _uri(*, relative: bool, international: bool) -> str:
    plain = r"A-Za-z0-9._~!$&'()*+,;=\-" + _BEYOND_ASCII * international

    def character(more: str) -> str:
        return f"(?:[{plain}{more}]|%{_HEX}{{2}})"

    scheme = "[A-Za-z][A-Za-z0-9+.-]*:"
    host = character("") + "*" + ("" if international else rf"|\[{_IPV6}\]")
    rooted = f"/{character(':@/')}*"
    with_host = rf"//(?:{character(':')}*@)?(?:{host})(?::\d*)?(?:{rooted})?"
    rootless = f"(?:{character(':@')}{character(':@/')}*)?"
    if relative:
        start = f"(?:{scheme})?{with_host}|(?:{scheme}/?|/){rootless}|(?:{character('@')}+(?:{rooted})?)?"
    else:
        start = f"{scheme}(?:{with_host}|/?{rootless})"
    return rf"(?:{start})(?:\?{character(':@/?')}*)?(?:#{character(':@/?')}*)?"


# RFC 1123. In an international name, "--" as a label's third and fourth characters is kept for Punycode.
_ALNUM, _INNER = "[A-Za-z0-9]", "[A-Za-z0-9-]"
_LABEL = f"{_ALNUM}(?:{_INNER}{{0,61}}{_ALNUM})?"


def _hostname(reserved: str = "") -> Format:
    """No label starts with a match of `reserved`."""
    label = f"(?!{reserved}){_LABEL}" if reserved else _LABEL
    return _whole(rf"{label}(?:\.{label})*", r"^[^\0-\t\v-,/:-@]+$", 253)


def _email(more: str) -> str:
    """RFC 5321's Mailbox."""
    atom = f"[A-Za-z0-9!#$%&'*+/=?^_`{{|}}~{more}-]+"
    label = f"{_ALNUM}(?:{_INNER}*{_ALNUM})?"
    return rf'(?:{atom}(?:\.{atom})*|"(?:[ !#-\[\]-~{more}]|\\[ -~])+")@(?:{label}(?:\.{label})*|\[{_IPV4}\])'


_POINTER = "(?:/(?:[^~]|~[01])*)?"

# RFC 6570.
_VARIABLE = r"\w+(?:\.\w+)*(?:\*|:[1-9]\d{0,2})?"
_TEMPLATE = (
    rf"(?:[!#$&(-;=?-\[\]_a-z~{_BEYOND_ASCII}]|%{_HEX}{{2}}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
)

# Regexes that ECMA-262 and Python both compile, with groups two deep.
_ESCAPE = r"\\[dDwWsSnrt^$\\.*+?()[\]{}|/]"
_CLASS = rf"\[\^?(?:a-[fz]|A-[FZ]|[01]-9|{_ESCAPE}|[^\\\[\]^&~|\-])+-?\]"
_QUANTIFIER = r"(?:(?:[*+?]|\{\d{1,3},?\}|\{[01],[1-9]\d{0,2}\}|\{\d,[1-9]\d{1,2}\})\??)?"


def _regex(depth: int) -> str:
    group = rf"|\((?:\?:)?{_regex(depth - 1)}\)" if depth else ""
    return rf"(?:[$^|]|(?:[^\\^$*+?()[\]{{}}|]|{_ESCAPE}|{_CLASS}{group}){_QUANTIFIER})*"


_NO_SPACES = r'^[^\0-\t\v- "<>\\^`{|}]*$'
_SCHEME_FIRST = r'^[A-Za-z][A-Za-z0-9+.-]*:[^\0-\t\v- "<>\\^`{|}]*$'

FORMATS = {
    "date": _whole(_DATE, r"^\d{4}-\d\d-\d\d\n?$"),
    "time": _whole(_TIME, r"^\d\d:\d\d:\d\d"),
    "date-time": _whole(f"{_DATE}[Tt]{_TIME}", r"^[^-]{4}-..-..[Tt ]\d\d:\d\d:\d\d"),
    "duration": _whole(_DURATION, "^[+-]?[Pp]"),
    "email": _whole(_email(""), "@"),
    "idn-email": _whole(_email(_BEYOND_ASCII), "@"),
    "hostname": _hostname(),
    "idn-hostname": _hostname(f"{_INNER}{{2}}--"),
    "ipv4": _whole(_IPV4, r"^\d+\.\d+\.\d+\.\d+$"),
    "ipv6": _whole(_IPV6, "^[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*$"),
    "uri": _whole(_uri(relative=False, international=False), _SCHEME_FIRST),
    "uri-reference": _whole(_uri(relative=True, international=False), _NO_SPACES),
    "iri": _whole(_uri(relative=False, international=True), _SCHEME_FIRST),
    "iri-reference": _whole(_uri(relative=True, international=True), _NO_SPACES),
    "uri-template": _whole(_TEMPLATE, ""),
    "uuid": _whole(f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}", "^[^]{8}(?:-[^]{4}){3}-"),
    "json-pointer": _whole(_POINTER, "^(?:/|$)"),
    "relative-json-pointer": _whole(f"(?:0|[1-9]+0?)(?:#|{_POINTER})", r"^[\d\x80-\u{10ffff}]"),
    "regex": _whole(_regex(2), ""),
}

# The standard also asks that a label in Punycode decode to a valid name. No pattern can check that, and
# `jsonschema` does not, so such labels are left out only where a schema is read to the letter.
EXACT_FORMATS = FORMATS | {"hostname": _hostname("[Xx][Nn]--")}
