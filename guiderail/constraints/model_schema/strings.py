"""The schemas of str and of the types that are strings of a fixed syntax, other than addresses."""

from __future__ import annotations

import zoneinfo
from functools import cache

from guiderail.constraints.model_schema.checks import (
    LENGTHS,
    TEXT_CHECKS,
    Check,
    Core,
    checks_on,
    length_range,
)
from guiderail.constraints.model_schema.spelling import HEX, all_found, formatted, lengths, matching
from guiderail.constraints.shown import showing
from guiderail.constraints.subschemas import Schema
from guiderail.errors import ConstraintError

# What Pydantic strips, which is Unicode's White_Space.
_SPACES = r"\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_SPACE, _SOLID = f"[{_SPACES}]", f"[^{_SPACES}]"
_LAST_CASED = 0x1E943  # no later code point has another case


def text_schema(leaf: Core, engine: str) -> Schema:
    checks = checks_on(leaf, TEXT_CHECKS)
    written = {"type": "string"} | lengths(*length_range(checks))
    patterns = enforced_patterns(checks, engine)
    enforced = written | ({"pattern": all_found(patterns)} if patterns else {})
    return showing(enforced, written | shown_pattern(checks))


def shown_pattern(checks: list[Check]) -> Schema:
    """Return the last of the patterns, as the user wrote it."""
    patterns = [getattr(value, "pattern", value) for name, value, _ in checks if name == "pattern"]
    return {"pattern": patterns[-1]} if patterns else {}


def enforced_patterns(checks: list[Check], engine: str) -> list[str]:
    """Return the patterns that must all be found in a string for it to pass the checks, its length aside.

    A string that is stripped or changes case is tested in its new form. So it is kept from changing in any
    way that a later check could notice.
    """
    patterns = []
    for place, (name, value, _) in enumerate(checks):
        later = {check.name for check in checks[place + 1 :]}
        if name == "pattern":
            patterns.append(_translated(value, engine))
        elif name == "ascii_only":
            patterns.append(r"^[\0-\x7f]*$")
        elif name == "strip_whitespace" and "pattern" in later:
            patterns.append(rf"^(?:{_SOLID}(?:[\s\S]*{_SOLID})?)?$")
        elif name == "strip_whitespace" and (least := length_range(checks[place + 1 :])[0]):
            rest = rf"[\s\S]{{{least - 2}}}{_SPACE}*{_SOLID}" if least > 1 else ""
            patterns.append(f"^{_SPACE}*{_SOLID}{rest}")
        elif name in ("to_lower", "to_upper") and not later.isdisjoint(("pattern", *LENGTHS)):
            patterns.append(_unchanged_by(name, only_in_length="pattern" not in later))
    return [*dict.fromkeys(patterns)]


def _translated(pattern: str, engine: str) -> str:
    from guiderail.constraints.model_schema.patterns import schema_pattern  # it loads the regex parsers

    try:
        return schema_pattern(pattern, engine)
    except ConstraintError as error:
        text = getattr(pattern, "pattern", pattern)
        raise ConstraintError(f"the pattern {text[:100]!r} is refused: {error}") from None


@cache
def _unchanged_by(name: str, *, only_in_length: bool) -> str:
    from guiderail.constraints.model_schema.patterns import class_without  # it loads the regex parsers

    convert = str.lower if name == "to_lower" else str.upper
    changed = [each for each in map(chr, range(_LAST_CASED + 1)) if convert(each) != each]
    kept_out = [each for each in changed if len(convert(each)) > 1 or not only_in_length]
    return f"^{class_without(''.join(kept_out))}*$"


def uuid_schema(leaf: Core) -> Schema:
    if not (version := leaf.get("version")):
        return {"type": "string", "format": "uuid"}
    middle = f"{version}{HEX}{{3}}-[89ABab]{HEX}{{3}}"
    return formatted(f"uuid{version}", f"{HEX}{{8}}-{HEX}{{4}}-{middle}-{HEX}{{12}}")


def zone_schema() -> Schema:
    return showing(
        {"type": "string", "enum": [*_zone_names()]}, {"type": "string", "format": "IANA time zone"}
    )


@cache
def _zone_names() -> tuple[str, ...]:
    return tuple(sorted(zoneinfo.available_timezones()))


def card_number_schema(leaf: Core, engine: str) -> Schema:
    """Visa, Mastercard and American Express have lengths of their own. The check digit is not enforced."""
    brands = r"4\d{12}(?:\d{3}){0,2}|5[1-5]\d{14}|3[47]\d{13}"
    others = r"(?:[0-26-9]\d|3[0-35689]|5[06-9])\d{10,17}"
    checks = checks_on(leaf, TEXT_CHECKS)
    pattern = all_found([f"^(?:{brands}|{others})$", *enforced_patterns(checks, engine)])
    enforced = {"type": "string", "pattern": pattern} | lengths(*length_range(checks))
    return showing(enforced, {"type": "string", "format": "card number, digits only"})


def import_path_schema() -> Schema:
    dotted = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
    return showing(
        matching(rf"{dotted}(?::[A-Za-z_]\w*)?"), {"type": "string", "format": "Python import path"}
    )
