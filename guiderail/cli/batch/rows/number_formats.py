"""Writes a cell's number as the spreadsheet shows it, by the cell's format code, such as `#,##0.00`.

A workbook stores a date, a percentage and a postcode all as numbers, and only the format tells them apart.
There are three departures from the screen, so that the text has one meaning in every locale. Dates and times
follow ISO 8601. The decimal mark is a point. And a negative number has a minus sign, where a format may show
only brackets or a colour. A format that is not understood, such as a fraction, gives the plain number.
"""

from __future__ import annotations

import datetime as dt
import math
import re
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import cache

from openpyxl.utils.datetime import from_excel

# Quoted text, an escaped character, padding, a bracket (a colour, currency or condition), or one character.
_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|General|.', re.IGNORECASE | re.DOTALL)
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]", re.IGNORECASE)
_DIGITS = ("0", "#", "?")
_UNSUPPORTED = ("E", "e", "/", "@", "[<", "[>", "[=")  # an exponent, a fraction, text, and conditions
_PRECISION = 15  # the significant digits that a spreadsheet shows; beyond them a float has only noise

Moment = dt.datetime | dt.date | dt.time | dt.timedelta


def shown(value: bool | int | float | Moment, code: str, epoch: dt.datetime) -> str:
    """`epoch` is the day from which the workbook counts its dates."""
    if isinstance(value, bool):
        return str(value).upper()
    tokens, units = _parsed(code)
    if not isinstance(value, int | float):
        return _moment(value, units or "ymdhs")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    number = Decimal(value if isinstance(value, int) else f"{value:.{_PRECISION}g}")
    if not units:
        return _number(number, tokens)
    try:
        is_elapsed = any(map(_ELAPSED.fullmatch, tokens))
        return _moment(from_excel(value, epoch, timedelta=is_elapsed), units)
    except (OverflowError, ValueError):  # it is too large to be a date
        return _plain(number)


@cache
def _parsed(code: str) -> tuple[list[str], str]:
    """Return the tokens of the format for positive numbers, and the letters of the units of time in it."""
    tokens = _TOKEN.findall(code)
    tokens = tokens[: tokens.index(";")] if ";" in tokens else tokens
    letters = [token[1] if _ELAPSED.fullmatch(token) else token for token in tokens]
    bare = "".join(letter for letter in letters if len(letter) == 1).lower()
    if re.search("[0#?]", re.sub(r"s\.0+", "", bare)):  # in a format such as `0.00 USD`, letters are text
        return tokens, ""
    return tokens, "".join(unit for unit in "ymdhs" if unit in bare)


def _moment(value: Moment, units: str) -> str:
    if isinstance(value, dt.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        sign = "-" * (value < dt.timedelta(0))
        return f"{sign}{minutes // 60}:{minutes % 60:02}" + f":{seconds:02}" * ("s" in units)
    if isinstance(value, dt.time):
        value, units = dt.datetime.combine(dt.date.min, value), "hs" if "s" in units else "h"
    elif not isinstance(value, dt.datetime):
        return value.isoformat()
    value += dt.timedelta(milliseconds=500)  # so that cutting off the fraction rounds to the second
    day = value.date().isoformat()
    time = f"{value:%H:%M}" + f":{value.second:02}" * ("s" in units)
    if "h" not in units and "s" not in units:
        return {"y": day[:4], "ym": day[:7]}.get(units, day)
    if "d" not in units and "y" not in units:
        return time
    # Programs such as pandas give plain dates a format that has a time.
    return f"{day} {time}" if time.strip("0:") else day


def _plain(number: Decimal) -> str:
    return f"{number or Decimal(0):f}" if abs(number.adjusted()) <= 20 else str(number)


def _number(number: Decimal, tokens: list[str]) -> str:
    sign = "-" * (number < 0)
    if "general" in map(str.lower, tokens):
        texts = [_plain(abs(number)) if each.lower() == "general" else _literal(each) for each in tokens]
        return sign + "".join(texts).strip()
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    commas = [at for at, token in enumerate(tokens) if token == ","]
    if (
        not places
        or tokens.count(".") > 1
        or any(token.startswith(_UNSUPPORTED) for token in tokens)
        or any(at > places[-1] for at in commas)  # such a comma shows the number in thousands
    ):
        return _plain(number)

    point = tokens.index(".") if "." in tokens else places[-1] + 1
    before = [token for token in tokens[:point] if token != ","]
    decimals = [token for token in tokens[point:] if token in _DIGITS]
    with localcontext(rounding=ROUND_HALF_UP):
        digits = f"{abs(number) * 100 ** tokens.count('%'):.{len(decimals)}f}"
    whole, _, fraction = digits.partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    whole = whole.zfill(before.count("0"))
    if commas:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    after = "".join(_literal(token) for token in tokens[point:] if token not in (*_DIGITS, ".", ","))
    text = _placed(whole, before) + f".{fraction}" * bool(fraction) + after
    return sign * bool(digits.strip("0.")) + text.strip()


def _placed(digits: str, tokens: list[str]) -> str:
    """Put digits in a format's places from the right, as in `000-00-0000`. The first takes all the rest."""
    first = next((at for at, token in enumerate(tokens) if token in _DIGITS), None)
    if first is None:
        return "".join(map(_literal, tokens)) + digits
    text = ""
    for at, token in reversed([*enumerate(tokens)]):
        if token in _DIGITS:
            taken = digits if at == first else digits[-1:]
            text, digits = taken + text, digits.removesuffix(taken)
        else:
            text = _literal(token) + text
    return text


def _literal(token: str) -> str:
    """Return the text that a token shows. Padding and colours show none, and `[$€-407]` shows its symbol."""
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "_", "*")):
        return ""
    return token[1:] if token.startswith("\\") else token.strip('"')
