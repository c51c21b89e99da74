"""Pydantic types, each with values that people write and values that Pydantic refuses."""

import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Hashable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Interface, IPv6Network
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import pydantic as p
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, StringConstraints, create_model
from pydantic.alias_generators import to_camel
from typing_extensions import TypeAliasType, TypedDict

BEFORE = p.BeforeValidator(lambda value: value)
AFTER = p.AfterValidator(lambda value: value)
WRAP = p.WrapValidator(lambda value, handler: handler(value))
TOKYO = timezone(timedelta(hours=9))


class Case(NamedTuple):
    annotation: Any
    allowed: list
    refused: list = []  # noqa: RUF012
    config: dict = {}  # noqa: RUF012

    def model(self):
        return create_model("Model", __config__=ConfigDict(**self.config), x=(self.annotation, ...))


def having(annotation, *validators, **constraints):
    return Annotated[(annotation, *validators, Field(**constraints))]


def text(*validators, **constraints):
    return Annotated[(str, *validators, StringConstraints(**constraints))]


def record(config=None, **fields):
    return create_model("Record", __config__=ConfigDict(**config or {}), **fields)


def read_from(annotation, alias, default=...):
    return annotation, Field(default, validation_alias=alias)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class Van(Camel):
    body_type: Literal["van"] = "van"
    seat_count: int


class Bus(Camel):
    body_type: Literal["bus"] = "bus"


class Tree(BaseModel):
    size: having(int, ge=1, le=9)
    twigs: list["Tree"] = []


class Level(IntEnum):
    LOW = -1
    HIGH = 2


class Mixed(Enum):
    ONE = 1
    WORD = "word"
    PAIR = (1, 2)


class Span(TypedDict):
    start: Annotated[int, Field(validation_alias=AliasPath("ends", 0))]


@p.dataclasses.dataclass
class Spot:
    north: Annotated[float, Field(validation_alias=AliasPath("at", "north"))]


Score = TypeAliasType("Score", Annotated[int, BEFORE, Field(ge=0)])

LATE_CHECKS = {
    "bounds after a before validator": Case(having(int, BEFORE, ge=1, le=5), [1, 4, 5], [0, 9]),
    "bounds after an after validator": Case(having(float, AFTER, gt=-2.5, lt=70), [-2.4, 69], [-2.5, 70]),
    "bounds after a wrap validator": Case(having(int, WRAP, gt=10, multiple_of=7), [14, 700], [7, 15]),
    "bounds on both sides of a validator": Case(
        having(having(int, ge=3, le=90, multiple_of=2), AFTER, ge=1, lt=20, multiple_of=3),
        [6, 18],
        [0, 9, 24],
    ),
    "bounds after a plain validator": Case(having(int, p.PlainValidator(lambda v: v), ge=4), [4], [3]),
    "bounds on a union": Case(having(int | float | None, ge=0, le=1), [0, 0.5, None], [2, -0.1]),
    "bounds on an option after a validator": Case(having(int | None, BEFORE, lt=3), [2], [3, None]),
    "bounds on a union with a string": Case(having(int | str, ge=2), [2], [1, "a"]),
    "bounds on an enum": Case(tuple[having(Level, ge=0), Level], [[2, -1]], [[-1, 2]]),
    "bounds on a literal": Case(having(Literal[1, 5, 9], AFTER, lt=9), [1, 5], [9]),
    "bounds on an alias": Case(tuple[having(Score, le=3), Score], [[3, 8]], [[4, 8], [3, -1]]),
    "bounds on a secret": Case(having(p.SecretStr, min_length=3, max_length=4), ["abc"], ["ab", "abcde"]),
    "bounds on a schema of one's own": Case(
        having(int, AFTER, p.WithJsonSchema({"type": "integer"}), le=7), [7], [8]
    ),
    "a float and a decimal bound": Case(having(float, AFTER, le=Decimal("0.1")), [0.09], [0.1]),
    "a float's step": Case(having(float, BEFORE, multiple_of=0.25), [0.75, -3], [0.3]),
    "a validator that changes the type": Case(having(str, p.AfterValidator(len), ge=0), ["ab"]),
    "a declared input type": Case(
        having(
            list[str],
            p.BeforeValidator(
                lambda v: [v] if isinstance(v, str) else v, json_schema_input_type=str | list[str]
            ),
            max_length=1,
        ),
        ["long", ["a"]],
        [["a", "b"]],
    ),
    "lengths of embedded json": Case(having(p.Json, max_length=2), ["[1, 2]", '"ab"'], ["[1, 2, 3]", "1"]),
    "pattern after a validator": Case(
        having(str, p.BeforeValidator(str.strip), pattern="^[A-Z]{3}$"), ["NOK"], ["kroner"]
    ),
    "two patterns": Case(having(having(str, pattern="^a"), AFTER, pattern=r"\d$"), ["ab1"], ["ab", "b1"]),
    "pattern on a union": Case(having(Literal["no", "n/a"] | p.StrictStr, pattern="^n.$"), ["no"], ["n/a"]),
    "lengths on a union": Case(
        having(str | list[int] | dict[str, int], min_length=1, max_length=2),
        ["ab", [1], {"a": 1}],
        ["", [], {}, [1, 2, 3]],
    ),
    "lengths of a set": Case(having(set[int], BEFORE, min_length=2, max_length=3), [[1, 2]], [[1], [1, 1]]),
    "lengths of a tuple": Case(having(tuple[int, ...], AFTER, max_length=2), [[1, 2]], [[1, 2, 3]]),
    "lengths of a fixed tuple": Case(having(tuple[int, int], min_length=1, max_length=3), [[1, 2]], [[1]]),
    "lengths of a sequence": Case(having(Sequence[int], max_length=1), [[1]], [[1, 2]]),
    "lengths of a deque": Case(having(deque[int], WRAP, min_length=1), [[1]], [[]]),
    "lengths of a defaultdict": Case(having(defaultdict[str, int], min_length=1), [{"a": 1}], [{}]),
}

NUMBERS = {
    "decimal": Case(Decimal, ["-1.50", 2.5], ["a", ""]),
    "money": Case(having(Decimal, max_digits=6, decimal_places=2), ["1234.56", 0.07], ["12345", 0.001]),
    "digits": Case(having(Decimal, max_digits=4), ["1.234", 1234, 12.34, 0], ["12.345"]),
    "fraction only": Case(having(Decimal, max_digits=2, decimal_places=2), ["0.00", 0.25], ["0", 1]),
    "wide decimal": Case(having(Decimal, max_digits=38, decimal_places=18, gt=0), [1.5, "1.5"], ["0"]),
    "decimal in steps": Case(
        having(Decimal, ge=1, le=5, multiple_of=Decimal("0.25")), [1.75, "4.50"], ["1.8", "5.25"]
    ),
    "price": Case(having(Decimal, gt=0, lt=Decimal("99.5")), ["19.99", "0.001", 99], ["0.0", "99.50", "-1"]),
    "decimal after a validator": Case(
        having(Decimal, AFTER, ge=0.1, max_digits=5, decimal_places=2), ["0.11"], ["0.1", "1.234", "1000"]
    ),
    "finite float": Case(p.FiniteFloat, [1e300, -0.5]),
    "float in steps": Case(having(float, multiple_of=0.1), [0.3, 12], [0.35]),
    "strict numbers": Case(tuple[p.StrictInt, p.StrictFloat, p.StrictBool], [[1, 2, True]], [[1.5, 2, True]]),
    "fraction": Case(Fraction, ["-3/4", "0.5", 2], ["1/0", "a"]),
    "bounded fraction": Case(having(Fraction, gt=0, le=Fraction(2, 3)), ["2/3", "7/16", 0.5], ["3/4", "0/5"]),
    "complex": Case(complex, ["1+2j", "-2.5j", 3], ["1+2"]),
    "byte size": Case(p.ByteSize, ["1.5 GiB", "10kb", 512], ["5 parsecs", -1]),
    "bounded byte size": Case(having(p.ByteSize, ge=1000, le=2**20), ["1kB", "1 MiB", "0.5MB"], ["2MB", 999]),
}

TIMES = {
    "datetime": Case(
        datetime,
        ["2027-05-04T19:30:00", "2027-05-04 19:30", "2027-05-04T19:30:00.5+09:00", "2027-05-04"],
        ["2027-05-04T25:00:00", "2027-02-29T00:00:00"],
    ),
    "strict datetime": Case(datetime, ["2027-05-04T19:30:00"], ["2027-05-04"], {"strict": True}),
    "time": Case(time, ["07:15", "07:15:00", "07:15:00Z"], ["24:00:00"]),
    "aware": Case(p.AwareDatetime, ["2030-01-01T08:00:00-05:00"], ["2030-01-01T08:00:00", "2030-01-01"]),
    "naive": Case(p.NaiveDatetime, ["2024-02-29T23:59:00"], ["2024-02-29T23:59:00Z"]),
    "bounded date": Case(
        having(date, gt=date(1999, 10, 30), le=date(2004, 2, 29)),
        ["1999-10-31", "2004-02-29"],
        ["1999-10-30", "2004-03-01"],
    ),
    "date after a validator": Case(having(date | None, AFTER, lt=date(2020, 1, 1)), ["2019-12-31"], [None]),
    "office hours": Case(
        having(time, ge=time(9), lt=time(17, 30)), ["09:00", "17:29:59.9", "10:00:00Z"], ["08:59:59", "17:30"]
    ),
    "time in a zone": Case(
        having(time, ge=time(9, tzinfo=UTC), le=time(17, tzinfo=UTC)),
        ["09:00:00", "18:00:00+01:00"],
        ["09:00:00+01:00"],
    ),
    "bounded datetime": Case(
        having(datetime, gt=datetime(2026, 3, 1, 12), le=datetime(2026, 3, 8)),
        ["2026-03-01T12:00:01", "2026-03-08T00:00:00Z", "2026-03-08"],
        ["2026-03-01T12:00:00", "2026-03-08T00:00:01"],
    ),
    "datetime in a zone": Case(
        having(datetime, ge=datetime(2027, 1, 1, tzinfo=TOKYO), lt=datetime(2028, 1, 1, tzinfo=UTC)),
        ["2026-12-31T15:00:00Z", "2028-01-01T05:00:00+05:30", "2027-06-01T00:00:00+01:07", "2027-01-01"],
        ["2026-12-31T14:59:59Z", "2027-12-31T19:00:00-05:00", "2026-12-31T23:00:00"],
    ),
    "datetime after a validator": Case(
        having(datetime, BEFORE, ge=datetime(2027, 1, 1)), ["2027-01-01T00:00:00"], ["2028-01-01T00:00:00Z"]
    ),
    "past and future dates": Case(
        tuple[p.PastDate, p.FutureDate],
        [["2001-01-01", "2999-01-01"]],
        [["2999-01-01", "2999-01-01"], ["2001-01-01", "2001-01-01"]],
    ),
    "past datetime": Case(p.PastDatetime, ["2001-01-01T00:00:00Z"], ["2999-01-01T00:00:00"]),
    "future datetime": Case(p.FutureDatetime, ["2999-01-01T00:00:00"], ["2001-01-01T00:00:00Z"]),
    "duration": Case(timedelta, ["P3DT86399S", "PT1H30S", "-PT0.5S", "PT1.5H", "01:30:00"], ["P", "soon"]),
    "bounded duration": Case(
        having(timedelta, ge=timedelta(minutes=15), le=timedelta(days=1, hours=2)),
        ["PT15M", "PT90M", "PT1H30M", "PT26H", "P1DT2H", "P1D", "PT900S", "00:15:00"],
        ["PT14M59S", "P1DT2H1S", "P1W", "-PT1H", "26:00:01"],
    ),
    "duration after a validator": Case(
        having(timedelta, AFTER, gt=timedelta(seconds=-90)), ["-PT1M", "PT0S", "P2Y3M"], ["-PT1M30S"]
    ),
    "zone": Case(ZoneInfo, ["Europe/Vienna", "UTC"], ["Europe/Graz"]),
}

STRINGS = {
    "stripped": Case(
        text(strip_whitespace=True, min_length=3, max_length=8), ["a b", " abc "], ["  a", "ab ", "   "]
    ),
    "stripped by the class": Case(having(str, min_length=1), ["a"], [" "], {"str_strip_whitespace": True}),
    "stripped before a pattern": Case(text(strip_whitespace=True, pattern="^[a-z ]{3}$"), ["a b"], ["ab "]),
    "lowered after its pattern": Case(text(to_lower=True, pattern="^[A-Z]+$"), ["AB"], ["ab"]),
    "lowered before a pattern": Case(having(text(to_lower=True), AFTER, pattern="^[Ab]+$"), ["bb"], ["Ab"]),
    "raised before a length": Case(having(text(to_upper=True), AFTER, max_length=2), ["ab"], ["aß"]),
    "ascii": Case(text(ascii_only=True), ["abc"], ["é"]),
    "bytes": Case(having(bytes, min_length=1, max_length=4), ["abcd", "éé"], ["", "ééé"]),
    "hex bytes": Case(having(bytes, max_length=2), ["00fF"], ["0", "000000"], {"val_json_bytes": "hex"}),
    "base64 by the class": Case(bytes, ["YQ==", "-_-_", "+/+/"], ["Y"], {"val_json_bytes": "base64"}),
    "base64 bytes": Case(
        having(p.Base64UrlBytes, min_length=2, max_length=4), ["YWI=", "_-_-YQ=="], ["YQ=="]
    ),
    "base64 text": Case(p.Base64Str, ["", "aGVsbG8=", "R3LDvMOfZSDkuJbnlYwg8J+YgA=="], ["/w==", "YQ"]),
    "bounded base64 text": Case(having(p.Base64Str, min_length=2, max_length=5), ["aGVsbG8="], ["w6k="]),
    "uuid": Case(p.UUID4, ["9f1c2b7e-3d4a-4b6c-8e5f-0a1b2c3d4e5f"], ["9f1c2b7e-3d4a-1b6c-8e5f-0a1b2c3d4e5f"]),
    "path": Case(Path, ["a/b.txt"]),
    "regex": Case(re.Pattern, ["^a+$"], ["("]),
    "json": Case(p.Json, ['{"a": [1, {"b": null}]}', "1.5"], ["", "{"]),
    "json list": Case(p.Json[having(list[having(int, ge=3)], max_length=2)], ["[3, 40]", "[]"], ["[2]", "3"]),
    "json record": Case(
        p.Json[record(day=(date, ...), pet=(having(Cat | Dog, discriminator="kind"), None))],
        ['{"day": "2020-01-31"}', '{"day":"2020-01-31","pet":{"kind":"dog"}}'],
        ['{"day": "2020-01-32"}', '{"day":"2020-01-31","pet":{}}'],
    ),
    "json tree": Case(p.Json[Tree], ['{"size": 1, "twigs": [{"size": 2}]}'], ['{"size": 0}']),
    "json map": Case(p.Json[dict[int, tuple[bool, str]]], ['{"1": [true, "a\\n"]}'], ['{"a": [true, ""]}']),
}

ADDRESSES = {
    "email": Case(
        p.EmailStr,
        ["mira@holt.org", "o'neil+tag@mail.our--shop.co.uk", "josé@bücher.de"],
        ["mira@intranet", "a@b.test", "a@b.Local", "a..b@c.org", "a@b.c1", "a@ab--c.org", '"a"@b.org'],
    ),
    "email in Punycode": Case(p.EmailStr, ["a@xn--bcher-kva.de"], [f"a@{'b' * 64}.org"]),
    "email with checks": Case(
        having(p.EmailStr, max_length=14, pattern=r"@acme\.com$"),
        ["bo@acme.com"],
        ["bo@b.com", "robert@acme.com"],
    ),
    "email under a class's limit": Case(p.EmailStr, ["a@b.org"], ["abc@b.org"], {"str_max_length": 8}),
    "named email": Case(
        p.NameEmail,
        ["Mira Holt <mira@holt.org>", '"Holt, M." <m@holt.org>', "m@holt.org"],
        ["Mira <m@local>"],
    ),
    "web address": Case(
        p.HttpUrl,
        [
            "https://deploy-preview-7--shop.netlify.app/cart",
            "https://xn--bcher-kva.de",
            "https://bücher.de/Köln?a[]=1",
            "https://me:pw@my_site.example.com:8443/a?b=c#d",
            "http://10.0.0.1",
            "http://[::1]:80/",
        ],
        ["shop", "ftp://a.org", "http://a.org:65536", "http://1.2.3.999", "https://"],
    ),
    "any address": Case(
        p.AnyUrl, ["s3://bucket/key", "mailto:a@b.org", "file:///tmp/a", "https://a.org"], ["http://", "a"]
    ),
    "short address": Case(
        Annotated[p.AnyUrl, p.UrlConstraints(max_length=16, allowed_schemes=["git+ssh"], host_required=True)],
        ["git+ssh://a.b/cd"],
        ["git+ssh://a.b/cde", "git+ssh:a", "https://a.b"],
    ),
    "address with late lengths": Case(
        having(p.HttpUrl, min_length=12, max_length=14),
        ["http://a.org/b", "http://ab.org"],
        ["http://abc.org"],
    ),
    "file address": Case(p.FileUrl, ["file:///tmp/a", "file://host/a"], ["http://a.org"]),
    "database": Case(p.PostgresDsn, ["postgresql+asyncpg://u:p@a:1,b:2/db?ssl=1"], ["postgres:///db"]),
    "cache": Case(p.RedisDsn, ["redis://:secret@localhost:6379/0"], ["http://localhost"]),
    "ip address": Case(tuple[p.IPvAnyAddress, IPv4Address], [["::1", "10.0.0.1"]], [["a", "10.0.0.1"]]),
    "ip interface": Case(IPv4Interface | IPv6Interface, ["10.0.0.1/8", "fe80::1/64"], ["10.0.0.1/33"]),
    "ipv4 network": Case(
        IPv4Network, ["172.16.0.0/12", "0.0.0.0/0", "10.0.0.0/24", "1.2.3.4"], ["10.0.0.1/8"]
    ),
    "ipv6 network": Case(
        IPv6Network, ["2001:db8::/32", "fe80::/10", "::/0", "2001:db8::100/120"], ["2001:db8::/16", "::1/64"]
    ),
    "any network": Case(p.IPvAnyNetwork, ["10.0.0.0/8", "fc00::/7"], ["10.0.0.0/6"]),
}

COLLECTIONS = {
    "tagged union": Case(having(Cat | Dog, discriminator="kind") | None, [{"kind": "cat"}, None], [{}]),
    "patterned keys": Case(dict[having(str, pattern="^[a-z]+$"), int], [{"ab": 1}], [{"A": 1}]),
    "late patterned keys": Case(dict[having(str, AFTER, pattern="^k"), int], [{"k": 1}], [{"a": 1}]),
    "integer keys": Case(dict[int, bool], [{"-12": True, "3": False}], [{"a": True}]),
    "bounded keys": Case(
        dict[having(int, gt=-8, le=125), int], [{"-7": 1, "0": 1, "125": 1}], [{"-8": 1}, {"126": 1}]
    ),
    "keys in steps": Case(OrderedDict[having(int, multiple_of=25), int], [{"-1075": 1, "0": 1}], [{"30": 1}]),
    "keys in odd steps": Case(Counter[having(int, ge=0, lt=99, multiple_of=7)], [{"98": 1}], [{"8": 1}]),
    "float keys": Case(dict[having(float, gt=0, lt=1), bool], [{"0.5": True}], [{"0.0": True}, {"1": True}]),
    "decimal keys": Case(dict[having(Decimal, ge=0, decimal_places=1), int], [{"2.5": 1}], [{"2.55": 1}]),
    "boolean keys": Case(dict[bool | None, int], [{"true": 1}], [{"null": 1}]),
    "enum keys": Case(tuple[Level, dict[Level, bool]], [[2, {"-1": True}]], [[2, {"0": True}]]),
    "mixed enum keys": Case(dict[Mixed, int], [{"word": 1}], [{"1": 1}]),
    "literal keys": Case(dict[Literal[1, "a"], int], [{"a": 1}], [{"1": 1}]),
    "converted keys": Case(
        dict[Annotated[Literal[1, 2], p.BeforeValidator(int)], int], [{"2": 1}], [{"3": 1}]
    ),
    "date keys": Case(dict[having(date, ge=date(2020, 1, 1)), int], [{"2020-01-01": 1}], [{"2019-01-01": 1}]),
    "union keys": Case(dict[p.PositiveInt | Literal["all"], int], [{"1": 1, "all": 2}], [{"0": 1}]),
    "network keys": Case(dict[IPv4Network, int], [{"10.0.0.0/8": 1}], [{"a": 1}]),
    "typed extras": Case(
        record({"extra": "allow"}, own=int, __pydantic_extra__=dict[having(str, max_length=1), bool]),
        [{"own": 1, "a": True}],
        [{"own": 1, "ab": True}],
    ),
    "unreadable members": Case(Mixed | type[int], [1, "word"], [[1, 2]]),
    "set of anything": Case(set, [[1, "a", None]], [[[1]]]),
    "set of tuples": Case(frozenset[tuple[int, Any] | dict[str, int]], [[[1, "a"]]], [[[1, {}]]]),
    "hashable": Case(Hashable, [1, "a"], [[1]]),
}

ALIASES = {
    "path": Case(
        record(town=read_from(str, AliasPath("address", "town"))),
        [{"address": {"town": "Graz"}}],
        [{"town": "Graz"}],
    ),
    "paths with a shared start": Case(
        record(
            first=read_from(str, AliasPath("user", "names", 0)),
            third=read_from(int, AliasPath("user", "names", 2, "n"), 0),
            age=read_from(p.PositiveInt, AliasPath("user", "age")),
        ),
        [{"user": {"names": ["a"], "age": 1}}, {"user": {"names": ["a", None, {"n": 1}], "age": 1}}],
        [{"user": {"names": [], "age": 1}}, {"user": {"names": ["a", 1, {"n": "b"}], "age": 1}}],
    ),
    "path from the end": Case(
        record(last=read_from(int, AliasPath("all", -1))),
        [{"all": ["a", 2]}, {"all": [1] * 20}],
        [{"all": []}],
    ),
    "paths from both ends": Case(
        record(a=read_from(bool, AliasPath("all", 0)), z=read_from(date, AliasPath("all", -1))),
        [{"all": [True, 1, "2020-01-01"]}],
        [{"all": [True]}],
    ),
    "path into another field": Case(
        record(cat=(Cat, ...), lives=read_from(having(int, le=9), AliasPath("cat", "lives"))),
        [{"cat": {"kind": "cat", "lives": 3}}],
        [{"cat": {}}, {"cat": {"lives": 10}}],
    ),
    "optional paths without extras": Case(
        record(
            {"extra": "forbid"},
            a=read_from(int, AliasPath("in", "a"), 0),
            b=read_from(int, AliasPath("in", "b"), 0),
        ),
        [{}, {"in": {"b": 1}}, {"in": {"a": 1, "b": 1}}],
        [{"in": {}}],
    ),
    "choices": Case(
        record({"extra": "forbid"}, zip=read_from(int, AliasChoices(AliasPath("post", 0), "code", "zip"))),
        [{"post": [1]}, {"code": 1}, {"zip": 1}],
        [{}, {"code": 1, "zip": 1}],
    ),
    "choices with extras": Case(
        record({"extra": "allow"}, a=read_from(int, AliasChoices("p", "q"))),
        [{"q": 1, "more": []}],
        [{"q": 1, "p": "a"}],
    ),
    "a choice that another field takes": Case(
        record(a=read_from(int, AliasChoices("b", "c")), b=(float, ...)), [{"b": 1}], [{"c": 1, "b": 1.5}]
    ),
    "by name or alias": Case(
        create_model("Wide", __base__=Camel, **{f"part_{name}": (int, ...) for name in "abcdef"}),
        [{f"part{name}": 1 for name in "ABCDEF"}, {f"part_{name}": 1 for name in "abcdef"}],
        [{}],
    ),
    "by name only": Case(
        record({"validate_by_alias": False, "validate_by_name": True}, a=read_from(int, "b")),
        [{"a": 1}],
        [{"b": 1}],
    ),
    "tags by name or alias": Case(
        having(Van | Bus, discriminator="body_type"),
        [{"bodyType": "van", "seat_count": 2}, {"body_type": "bus"}],
        [{"seatCount": 2}],
    ),
    "other records": Case(tuple[Span, Spot], [[{"ends": [1]}, {"at": {"north": 0.5}}]], [[{"start": 1}, {}]]),
}

CASES = LATE_CHECKS | NUMBERS | TIMES | STRINGS | ADDRESSES | COLLECTIONS | ALIASES
