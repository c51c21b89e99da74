"""The schemas of bytes, and of bytes or text that are written in Base64. Lengths count the decoded bytes."""

from __future__ import annotations

import string
from collections.abc import Iterable
from functools import cache
from itertools import groupby, product

from pydantic.types import Base64Encoder, Base64UrlEncoder

from guiderail.constraints.model_schema.checks import LENGTHS, Core, checks_on, function_of, length_range
from guiderail.constraints.model_schema.spelling import HEX, any_of, either, lengths, matching
from guiderail.constraints.subschemas import Schema

_STANDARD = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
_URL_SAFE = _STANDARD[:-2] + "-_"
_ALPHABETS = {Base64Encoder: _STANDARD, Base64UrlEncoder: _URL_SAFE}
_BY_WIDTH = r"[\0-\x7f]", r"[\0-\u07ff]", r"[\0-\uffff]", r"[\s\S]"  # of at most 1, 2, 3 and 4 bytes

# The range of each byte of a character in UTF-8.
_MORE = 0x80, 0xBF
_ASCII = (((0x00, 0x7F),),)
_UTF8 = (
    *_ASCII,
    ((0xC2, 0xDF), _MORE),
    ((0xE0, 0xE0), (0xA0, 0xBF), _MORE),
    ((0xE1, 0xEC), _MORE, _MORE),
    ((0xED, 0xED), (0x80, 0x9F), _MORE),
    ((0xEE, 0xEF), _MORE, _MORE),
    ((0xF0, 0xF0), (0x90, 0xBF), _MORE, _MORE),
    ((0xF1, 0xF3), _MORE, _MORE, _MORE),
    ((0xF4, 0xF4), (0x80, 0x8F), _MORE, _MORE),
)
_ANY_BYTE = (((0x00, 0xFF),),)
_Sequence = tuple[tuple[int, int], ...]


def bytes_schema(leaf: Core, encoding: str) -> Schema:
    """`encoding` is the class's `val_json_bytes`."""
    least, most = length_range(checks_on(leaf, LENGTHS))
    if encoding == "hex":
        pairs = matching(f"(?:{HEX}{HEX})*", 2 * least, most and 2 * most)
        return any_of([pairs], {"type": "string", "format": "hex"})
    if encoding == "base64":
        options = [one for each in _ALPHABETS.values() for one in _base64(each, _ANY_BYTE, least, most)]
        return any_of(options, {"type": "string", "format": "base64"})
    shown = {"type": "string"} | lengths(least, most)
    if most is None:
        return shown
    widths = [(each, most // width) for width, each in enumerate(_BY_WIDTH, 1) if most // width >= least]
    return any_of([matching(f"{each}*", least, count) for each, count in widths], shown)


def alphabet_of(core: Core) -> str | None:
    """Return the alphabet if the schema is that of a type such as `Base64Str`, and not a user's encoding."""
    encoder = getattr(getattr(function_of(core), "__self__", None), "encoder", None)
    return next((alphabet for each, alphabet in _ALPHABETS.items() if each is encoder), None)


def encoded_schema(leaf: Core) -> Schema:
    """Return the schema of a type such as `Base64Bytes` or `Base64Str`."""
    alphabet, encoded = alphabet_of(leaf) or _STANDARD, leaf["schema"]
    least, most = length_range(checks_on(leaf, LENGTHS))
    characters: tuple[_Sequence, ...] = _ANY_BYTE
    if encoded["type"] == "str":
        characters = (
            _UTF8 if least <= 1 else _ASCII
        )  # only then does a count of bytes prove one of characters
    options = _base64(alphabet, characters, least, most)
    if encoded_checks := checks_on(encoded, LENGTHS):  # these were placed before the decoding
        options = [{"anyOf": options} | lengths(*length_range(encoded_checks))]
    return any_of(options, {"type": "string", "format": "base64" if alphabet == _STANDARD else "base64url"})


def _base64(alphabet: str, characters: tuple[_Sequence, ...], least: int, most: int | None) -> list[Schema]:
    groups, endings = _base64_parts(alphabet, characters)
    if not least and most is None:
        return [matching(groups + either(endings))]
    options = []
    for spare, ending in enumerate(endings):
        # A text with this ending has 3 * count + spare bytes, where count is that of its full groups.
        fewest, padded = max(-((spare - least) // 3), 0), bool(spare)
        if most is None or 3 * fewest + spare <= most:
            longest = None if most is None else 4 * ((most - spare) // 3 + padded)
            options.append(matching(groups + ending, 4 * (fewest + padded), longest))
    return options


@cache
def _base64_parts(alphabet: str, characters: tuple[_Sequence, ...]) -> tuple[str, list[str]]:
    """Return the pattern of whole groups of three bytes, and those of endings with 0, 1 and 2 bytes more.

    The text is a walk among three states, which count the bytes so far modulo three, and each character is
    a step. The pattern comes from eliminating state 2 and then state 1.
    """

    def step(start: int, end: int) -> list[str]:
        fitting = [each for each in characters if (start + len(each)) % 3 == end]
        return [one for each in fitting for one in _spellings(each, start, alphabet)]

    def loop(options: list[str]) -> str:
        return f"{either(options)}*" if options else ""

    def through_two(start: int, onward: list[str]) -> list[str]:
        into = step(start, 2)
        return [either(into) + loop(step(2, 2)) + either(onward)] if into and onward else []

    def without_two(start: int, end: int) -> list[str]:
        return step(start, end) + through_two(start, step(2, end))

    to_one = either(without_two(0, 1)) + loop(without_two(1, 1))
    groups = loop([*without_two(0, 0), to_one + either(without_two(1, 0))])
    # The last letter holds the low bits of the last byte, and zeros.
    after_one, after_two = _letters(range(0, 64, 16), alphabet), _letters(range(0, 64, 4), alphabet)
    last = [f"{after_two}="]
    two_more = either([*through_two(0, last), to_one + either(through_two(1, last))])
    return groups, ["", f"{to_one}{after_one}==", two_more]


def _spellings(character: _Sequence, start: int, alphabet: str) -> list[str]:
    """Return the runs of letters for a character whose first byte is byte `start` of a group of three.

    A letter that two characters share is counted to the second, since the low bits of the last byte of a
    character can be anything.
    """
    by_byte = []
    for place, (first, last) in enumerate(character, start):
        low_bits = 2 * (place % 3 + 1)  # how many of the byte's bits go into its second letter
        highs_by_lows: dict[tuple[int, ...], list[int]] = {}
        for high, values in groupby(range(first, last + 1), key=(1 << low_bits).__rfloordiv__):
            highs_by_lows.setdefault(tuple(value % (1 << low_bits) for value in values), []).append(high)
        by_byte.append([(highs, lows, low_bits) for lows, highs in highs_by_lows.items()])
    runs = []
    for pieces in product(*by_byte):
        run = ""
        carried: Iterable[int] = range(1 << 2 * start)
        for highs, lows, low_bits in pieces:
            run += _letters(
                [before << (8 - low_bits) | high for before in carried for high in highs], alphabet
            )
            carried = lows
            if low_bits == 6:  # the byte ends the group
                run, carried = run + _letters(lows, alphabet), [0]
        runs.append(run)
    return runs


def _letters(values: Iterable[int], alphabet: str) -> str:
    points = sorted(ord(alphabet[value]) for value in values)
    runs = [
        [chr(point) for _, point in run] for _, run in groupby(enumerate(points), lambda at: at[1] - at[0])
    ]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 2 else "".join(run).replace("-", r"\-") for run in runs]
    return f"[{''.join(spans)}]"
