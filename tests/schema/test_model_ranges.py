"""The patterns that stand for bounds agree with Pydantic, on seeded bounds and on values close to them."""

import base64
import ipaddress
import json
import random
import re
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import pydantic
import pytest

from guiderail import ConstraintError
from guiderail.constraints.model_schema import adapted
from tests.schema.model_types import AFTER, having

ZONES = [None, *[timezone(timedelta(minutes=each)) for each in (0, -300, 330, 840, -720, 60)]]


def assert_agreement(annotation, texts, *, as_keys=False, may_narrow=False):
    """Compare Pydantic's verdicts with those of the strings' schema, which Python's `re` can apply."""
    wanted = dict[annotation, int] if as_keys else annotation
    adapter = pydantic.TypeAdapter(wanted)
    try:
        schema = adapted(wanted)[1]
    except ConstraintError:
        schema = {"anyOf": []}

    def is_allowed(part, text):
        if "anyOf" in part:
            return any(is_allowed(each, text) for each in part["anyOf"])
        fits = part.get("minLength", 0) <= len(text) <= part.get("maxLength", len(text))
        return part["type"] == "string" and fits and bool(re.search(part["pattern"], text))

    for text in texts:
        try:
            adapter.validate_json(json.dumps({text: 0} if as_keys else text))
            is_valid = True
        except (ValueError, TypeError):
            is_valid = False
        allowed = is_allowed(schema.get("propertyNames", schema), text)
        assert allowed == is_valid or (may_narrow and is_valid), (annotation, text)


def bounded(kind, rng, low, high, **more):
    bounds = {rng.choice(["gt", "ge"]): low, rng.choice(["lt", "le"]): high}
    kept = rng.sample(sorted(bounds.items()), rng.choice([1, 2, 2]))
    return having(kind, *[AFTER] * (rng.random() < 0.3), **dict(kept), **more)


@pytest.mark.parametrize("seed", range(20))
def test_numbers_in_strings(seed):
    rng = random.Random(seed)
    low = rng.randint(-1, 1) * rng.randrange(10 ** rng.randint(1, 7))
    high = low + rng.randrange(10 ** rng.randint(1, 7))
    near = [
        end + sign * rng.randrange(10**size)
        for end in (low, high, 0)
        for sign in (-1, 1)
        for size in range(7)
    ]
    step = {"multiple_of": rng.choice([2, 5, 20, 125, 1000])} if seed % 2 else {}
    near += [each - each % 5**power for each in near for power in (1, 3)]
    assert_agreement(bounded(int, rng, low, high, **step), map(str, near), as_keys=True)

    scale = Decimal(10) ** -rng.randint(0, 5)
    scaled = bounded(Decimal, rng, low * scale, high * scale, **{key: step[key] * scale for key in step})
    texts = [f"{each * scale:f}" for each in near] + [f"{(each * scale).normalize():f}" for each in near]
    assert_agreement(scaled, texts)


@pytest.mark.parametrize("seed", range(20))
def test_dates(seed):
    rng = random.Random(seed)
    low = date(1890, 1, 1) + timedelta(rng.randrange(50_000))
    high = low + timedelta(rng.randrange(10 ** rng.randint(1, 6)))
    near = [
        str(end + timedelta(rng.randint(-size, size))) for end in (low, high) for size in [1, 40, 900] * 9
    ]
    odd = [f"{year}-{day}" for year in range(1888, 2420, 2) for day in ("02-29", "04-31")]
    assert_agreement(bounded(date, rng, low, high), near + odd)


@pytest.mark.parametrize("kind", [datetime, time])
@pytest.mark.parametrize("seed", range(12))
def test_times(kind, seed):
    rng = random.Random(seed)
    low = datetime(2027, 12, 31) + timedelta(seconds=rng.randrange(24) * rng.choice([3600, 1800, 61.25]))
    high = low + timedelta(minutes=rng.randrange(10 ** rng.randint(2, 6)))
    ends = [each.replace(tzinfo=rng.choice(ZONES)) for each in (low, high)]
    gaps = [timedelta(seconds=sign * size) for sign in (-1, 1) for size in (0, 1e-6, 1, 60, 5400, 90_000)]
    moments = [each + gap for each in ends for gap in gaps]
    values = [each.replace(tzinfo=zone) for each in moments for zone in ZONES]
    values += [each.astimezone(zone) for each in moments if each.tzinfo for zone in ZONES[1:]]
    if kind is time:
        ends, values = ([each.timetz() for each in some] for some in (ends, values))
    texts = [each.isoformat(timespec=unit) for each in values for unit in ("auto", "minutes", "milliseconds")]
    assert_agreement(bounded(kind, rng, *ends), texts)


@pytest.mark.parametrize("seed", range(20))
def test_durations(seed):
    rng = random.Random(seed)
    units = [0.25, 1, 60, 3600, 86_400, 40 * 86_400]
    low, high = sorted(timedelta(seconds=rng.randint(-5, 40) * rng.choice(units)) for _ in range(2))
    annotation = bounded(timedelta, rng, low, high)
    near = [
        end + timedelta(seconds=sign * unit) for end in (low, high) for sign in (-1, 0, 1) for unit in units
    ]
    texts = [json.loads(pydantic.TypeAdapter(timedelta).dump_json(each)) for each in near]
    for form, unit in ("PT{}S", 1), ("PT{}M", 60), ("PT{}H", 3600), ("P{}W", 604_800), ("P{}M", 2_592_000):
        texts += [form.format(abs(int(each.total_seconds() / unit))) for each in near]
    assert_agreement(annotation, texts)
    sums = [f"P{rng.randrange(3)}DT{rng.randrange(50)}H{rng.randrange(200)}M" for _ in range(30)]
    assert_agreement(annotation, sums, may_narrow=True)


def test_networks():
    rng = random.Random(0)
    for bits, kind in (32, ipaddress.IPv4Address), (128, ipaddress.IPv6Address):
        texts = []
        for prefix in range(bits + 1):
            address = kind((rng.getrandbits(prefix) | bool(prefix)) << bits - prefix)
            texts += [f"{address}/{prefix + change}" for change in (-1, 0, 1)]
        assert_agreement(pydantic.IPvAnyNetwork, texts)


def test_base64():
    rng = random.Random(0)
    pieces = [
        *map(str.encode, "a\x7fé߿ࠀ\ud7ff\ue000世😀\U0010ffff"),
        b"\xc0\x80",
        b"\xed\xa0\x80",
        b"\xf4\x90",
    ]
    pieces += [b"\x80", b"\xe0\x9f\x80", b"\xc3"]
    raw = [b"".join(rng.choices(pieces, [9] * 10 + [1] * 6, k=rng.randrange(7))) for _ in range(600)]
    texts = [base64.b64encode(each).decode() for each in raw]
    assert_agreement(pydantic.Base64Str, texts)
    for least in range(7):
        assert_agreement(having(pydantic.Base64Bytes, min_length=least, max_length=2 * least), texts)
