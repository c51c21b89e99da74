"""The schemas of URLs, e-mail addresses and IP addresses, after the parsers that Pydantic uses for them."""

from __future__ import annotations

from functools import cache

from guiderail.constraints.model_schema.checks import LENGTHS, TEXT_CHECKS, Core, checks_on, length_range
from guiderail.constraints.model_schema.numerals import integers
from guiderail.constraints.model_schema.spelling import (
    HEX,
    all_found,
    any_of,
    either,
    format_pattern,
    formatted,
    in_any_case,
    lengths,
    literal,
    matching,
)
from guiderail.constraints.model_schema.strings import enforced_patterns, shown_pattern
from guiderail.constraints.subschemas import Schema

_IPV4, _IPV6 = format_pattern("ipv4"), format_pattern("ipv6")

# Letters that an international host name may have in any order: the small Latin letters, and those of Greek,
# Cyrillic, kana, Chinese and Hangul. Scripts that are written from right to left have rules of their own.
_LATIN = (
    r"\xdf-\xf6\xf8-\xff\u0101\u0103\u0105\u0107\u010d\u010f\u0111\u0113\u0117\u0119\u011b\u011f\u012b\u0131"
    r"\u013e\u0142\u0144\u0148\u0151\u0153\u0159\u015b\u015f\u0161\u0165\u016b\u016f\u0171\u017a\u017c\u017e"
)
_OTHER_SCRIPTS = r"\u03ac-\u03ce\u0430-\u045f\u3041-\u3096\u30a1-\u30fa\u30fc\u4e00-\u9fa5\uac00-\ud7a3"
_LETTERS = _LATIN + _OTHER_SCRIPTS

# The URL standard parses the hosts of these schemes, and takes those of others as they are.
_WEB_SCHEMES = "http", "https", "ftp", "ws", "wss"
_WIDEST_CHARACTER = 4  # in bytes

_SPECIAL_USE_DOMAINS = "arpa", "invalid", "local", "localhost", "onion", "test"
_LONGEST_EMAIL = 254
_LONGEST_INTERNATIONAL_EMAIL = 54  # which stays within the limit above, in UTF-8 and in Punycode


def url_schema(leaf: Core) -> Schema:
    checks = checks_on(leaf, LENGTHS)
    least = length_range(checks)[0]
    # Pydantic's own limit counts the bytes of the text. A late one counts the URL once it is normalised.
    most, late_most = leaf.get("max_length"), length_range([each for each in checks if each.function])[1]
    if late_most is not None or least:
        longest = min((each for each in (most, late_most) if each is not None), default=None)
        options = _normalised_urls(leaf, least, longest)
    elif most is None:
        options = [matching(_url(leaf, is_ascii=False))]
    else:
        options = [
            matching(_url(leaf, is_ascii=True), 0, most),
            matching(_url(leaf, is_ascii=False), 0, most // _WIDEST_CHARACTER),
        ]
    shown: Schema = {"type": "string", "format": "uri"} | lengths(least, late_most)
    schemes = leaf.get("allowed_schemes")
    if schemes and "https" not in schemes:
        shown["pattern"] = f"^{literal(schemes[0])}://"
    return any_of(options, shown)


def _normalised_urls(leaf: Core, least: int, most: int | None) -> list[Schema]:
    """Return the URLs whose length is in range after Pydantic has added a default port and path."""
    url = _url(leaf, is_ascii=True)
    port = len(f":{leaf['default_port']}") if leaf.get("default_port") else 0
    # These signs may be escaped. A dot segment, an empty password and a scheme's own port are dropped.
    steady = r"(?!.*['{}^])" + r"(?!.*(?:/(?:\.|%2[Ee])|:(?:80|443|21)(?![^/?#])|:@))" * bool(least)
    with_path = r"[^/]*//[^/?#]*/[^?#]" if leaf.get("default_path") else r"[^/]*//[^/?#]*/"
    added = (f"(?={with_path})", port), ("", port + len(leaf.get("default_path") or "/"))
    return [
        matching(steady + condition + url, least, None if most is None else max(most - more, 0))
        for condition, more in added
    ]


def _url(leaf: Core, *, is_ascii: bool) -> str:
    def character(signs: str) -> str:
        beyond_ascii = "" if is_ascii else r"\xa1-\ud7ff\ue000-\u{10ffff}"
        return rf"(?:[A-Za-z0-9._~!$&'()*+\-{signs}{beyond_ascii}]|%{HEX}{{2}})"

    is_multiple = leaf["type"] == "multi-host-url"
    user = rf"(?:[A-Za-z0-9._~!$&*+\-]|%{HEX}{{2}})"
    login = f"(?:{user}+(?::{user}*)?@|:{user}+@)?"
    host = _host(is_ascii=is_ascii)
    server = f"{login}{host}(?::{integers(0, 65535)})?"
    servers = f"{server}(?:,{server})*" if is_multiple else server
    in_path, in_query = character(r",;=:@/\[\]{}|^"), character(r",;=:@/?\[\]{}|^")
    path, rest = f"(?:/{in_path}*)?", rf"(?:\?{in_query}*)?(?:#{in_query}*)?"

    needs_host = is_multiple or (leaf.get("host_required") and not leaf.get("default_host"))
    local_file = f"file:///{in_path}*"
    if schemes := leaf.get("allowed_schemes"):
        others = [literal(each) for each in schemes if each not in (*_WEB_SCHEMES, "file")]
        options = [f"{either(literal(each) for each in schemes if each != 'file')}://{servers}{path}"]
        options += [f"file://(?!{in_any_case('localhost')}){host}/{in_path}*"] * ("file" in schemes)
        if not needs_host:
            options += [local_file, f"file://localhost/{in_path}*"] * ("file" in schemes)
            options += [f"{either(others)}:///{in_path}*"] * bool(others)
    else:
        other, scheme = f"(?!{either([*_WEB_SCHEMES, 'file'])}:)", "[a-z][a-z0-9+.-]*"
        options, others = [f"(?!file:){scheme}://{servers}{path}"], [other + scheme]
        if not needs_host:
            options += [local_file, f"{other}{scheme}:///{in_path}*"]
    if others and not (needs_host or leaf.get("default_host") or leaf.get("default_port")):
        options.append(f"{either(others)}:{character(',;=:@')}{in_path}*")  # such as mailto: and urn:
    return either(options) + rest


def _host(*, is_ascii: bool) -> str:
    """A last label of digits would make the host an IP address, so a name's begins with a letter."""
    inner = "[A-Za-z0-9_-]"
    label, last = f"{inner}+", f"[A-Za-z_]{inner}*"
    if not is_ascii:
        # A label that says it is Punycode cannot have other letters.
        wide = f"(?![Xx][Nn]--)[A-Za-z0-9{_LETTERS}-]"
        label = either([label, f"{wide}[A-Za-z0-9{_LETTERS}-]*"])
        last = either([last, f"[{_LETTERS}]+"])
    return rf"(?:(?:{label}\.)*{last}\.?|{_IPV4}|\[{_IPV6}\])"


def email_schema(leaf: Core, engine: str, *, may_have_name: bool) -> Schema:
    """Return the addresses that the email-validator package takes: no quotes, and a public domain."""
    checks = checks_on(leaf["schema"], TEXT_CHECKS) + checks_on(leaf, TEXT_CHECKS)
    least, most = length_range(checks)
    options = []
    for is_ascii, longest in (True, _LONGEST_EMAIL), (False, _LONGEST_INTERNATIONAL_EMAIL):
        pattern = _email(is_ascii=is_ascii)
        if may_have_name:
            word = rf"[A-Za-z0-9\xc0-\xd6\xd8-\xde{_LETTERS}\u0400-\u042f.'&_-]+"
            pattern = rf'(?:{pattern}|(?:{word}(?: {word})*|"[^"<>\0-\x1f]+") ?<{pattern}>)'
        pattern = all_found([f"^{pattern}$", *enforced_patterns(checks, engine)])
        longest = longest if most is None else min(most, longest)
        if least <= longest:
            options.append({"type": "string", "pattern": pattern} | lengths(least, longest))
    shown = {"type": "string", "format": "Name <email>" if may_have_name else "email"}
    return any_of(options, shown | lengths(least, most) | shown_pattern(checks))


def _email(*, is_ascii: bool) -> str:
    more = "" if is_ascii else rf"\xc0-\xd6\xd8-\xde{_LETTERS}"
    atom = f"[A-Za-z0-9!#$%&'*+/=?^_`{{|}}~{more}-]+"

    def label(letters: str, longest: int) -> str:
        return f"[{letters}](?:[{letters}-]{{0,{longest - 2}}}[{letters}])?"

    # Two hyphens as a label's third and fourth characters are reserved, and "xn--" marks Punycode.
    if is_ascii:
        name = f"(?:(?![^.]{{2}}--)|(?=xn--)){label('A-Za-z0-9', 63)}"
    else:  # these lengths leave a label within 63 characters in Punycode
        name = (
            f"(?![^.]{{2}}--){either([label(f'A-Za-z0-9{_LATIN}', 24), label(f'0-9{_OTHER_SCRIPTS}', 14)])}"
        )
    special = either(map(in_any_case, _SPECIAL_USE_DOMAINS))
    return rf"{atom}(?:\.{atom})*@(?:{name}\.)+(?!{special}(?![^>])){name}(?<!\d)"


def ip_schema(versions: tuple[int, ...], form: str) -> Schema:
    """`form` is "address", "interface" or "network". A network's address has no bit set past its prefix."""
    options = []
    for version in versions:
        address, bits = (_IPV4, 32) if version == 4 else (_IPV6, 128)
        prefixes = {"address": "", "interface": f"(?:/{integers(0, bits)})?", "network": f"(?:/{bits})?"}
        options.append(address + prefixes[form])
        if form == "network":
            options.append(_ipv4_networks() if version == 4 else _ipv6_networks())
    name = f"ipv{versions[0]}" if len(versions) == 1 else "ip"
    return formatted(f"{name} {form}", either(options))


@cache
def _ipv4_networks() -> str:
    """Each option has some free octets, then one that ends in some zero bits, and then octets of zero."""
    options = []
    for free in range(4):
        endings = [
            either(map(str, range(0, 256, 1 << zeros))) + r"\.0" * (3 - free) + f"/{8 * free + 8 - zeros}"
            for zeros in range(9)
        ]
        options.append(rf"(?:{integers(0, 255)}\.){{{free}}}{either(endings)}")
    return either(options)


@cache
def _ipv6_networks() -> str:
    """Each option has some free groups, then one that ends in some zero bits, and then groups of zero."""
    group, options = f"{HEX}{{1,4}}", [f"::/{integers(0, 128)}"]

    def ending_in(zeros: int) -> str:
        digits, bits = divmod(zeros, 4)
        if digits == 4:
            return "0{1,4}"
        last = (HEX, "[02468ACEace]", "[048Cc]", "[08]")[bits]
        return f"(?:{HEX}{{0,{3 - digits}}}{last}{'0' * digits}|0{{1,4}})"

    for free in range(8):
        left = 7 - free
        tail = either([f"(?::0{{1,4}}){{{left}}}", *[f"(?::0{{1,4}}){{0,{left - 1}}}::"] * bool(left)])
        endings = [f"{ending_in(zeros)}{tail}/{integers(16 * free + 16 - zeros, 128)}" for zeros in range(17)]
        options.append(f"(?:{group}:){{{free}}}{either(endings)}")
    # With "::" in the middle, only the last group's place is certain.
    starts = [f"(?:{group}:){{{count}}}:(?:{group}:){{0,{6 - count}}}" for count in range(1, 7)]
    endings = [f"{ending_in(zeros)}/{integers(128 - zeros, 128)}" for zeros in range(17)]
    return either([*options, either(starts) + either(endings)])
