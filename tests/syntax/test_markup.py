"""The XML styles of a structural tag's arguments, against a plain writer and a plain reader of each."""

import json
import random
import re
from contextlib import suppress
from html import unescape

import pytest

import guiderail
from guiderail import ConstraintError, StructuralTag, Vocabulary
from tests.matching import BYTES, accepts
from tests.schema.generated import random_schema, random_value
from tests.schema.judge import faults

M3 = "]<]minimax[>["
KIMI_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
COHERE_TYPES = {str: "raw", list: "list", dict: "dict"}


def compiled(style, schema, vocabulary=BYTES, **fields):
    format = {"type": "json_schema", "json_schema": schema, "style": style, **fields}
    return guiderail.compile(StructuralTag(format), vocabulary)


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def write(style, members):
    """Return a dict's members or a list's items as the model's chat template would."""
    pairs = members.items() if isinstance(members, dict) else [(None, item) for item in members]
    return "".join(write_element(style, key, value) for key, value in pairs)


def write_element(style, key, value):
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if style == "deepseek_v4_1_xml":
        is_string = json.dumps(isinstance(value, str))
        return f'<｜DSML｜ parameter name="{key}" string="{is_string}">{text}</｜DSML｜ parameter>'
    escaped = key and key.replace("&", "&amp;").replace('"', "&quot;")
    if style == "kimi_k3_xml":
        kind = KIMI_TYPES.get(type(value), "number")
        return f'<|open|>argument key="{escaped}" type="{kind}"<|sep|>{text}<|close|>argument<|sep|>'
    if isinstance(value, list | dict):
        text = write(style, value)
    if style == "minimax_m3_xml":
        return f"{M3}<{key or 'item'}>{text}{M3}</{key or 'item'}>"
    name = "" if key is None else f' name="{escaped}"'
    return f'<cofl:value{name} type="{COHERE_TYPES.get(type(value), "json")}">{text}</cofl:value>'


# For each style whose tags name a type: an opening tag, the closing tag, and the name of a raw string's type.
TYPED = {
    "deepseek_v4_1_xml": (
        r'<｜DSML｜ parameter name="([^"]*)" string="(\w+)">',
        "</｜DSML｜ parameter>",
        "true",
    ),
    "kimi_k3_xml": (
        r'<\|open\|>argument key="([^"]*)" type="(\w+)"<\|sep\|>',
        "<|close|>argument<|sep|>",
        "string",
    ),
    "cohere_xml": (r'<cofl:value(?: name="([^"]*)")? type="(\w+)">', "</cofl:value>", "raw"),
}
STYLES = [*TYPED, "minimax_m3_xml"]


def read(style, text):
    """Return the keys and values of the elements that `text` starts with, and what is left after them."""
    opening, close, raw = TYPED[style]
    pairs = []
    while tag := re.match(rf"\s*{opening}", text):
        key, kind, text = tag[1], tag[2], text[tag.end() :]
        if kind in ("list", "dict"):
            inner, text = read(style, text)
            assert text.startswith(close) and all((name is None) == (kind == "list") for name, _ in inner)
            value = dict(inner) if kind == "dict" else [item for _, item in inner]
            text = text.removeprefix(close)
        else:
            body, text = text.split(close, 1)  # as the engines' parsers do, even inside a JSON string
            value = body if kind == raw else json.loads(body)
        assert write_element(style, None, value).count(f'="{kind}"')
        pairs.append((key and re.sub("&(amp|quot|lt|gt);", lambda entity: unescape(entity[0]), key), value))
    return pairs, text.lstrip()


def walk(index, rng):
    """Return a text drawn through the masks, in which a token past the single bytes comes often."""
    cursor, token_ids = index.cursor(index.min_tokens + rng.choice([10, 100])), []
    while not cursor.is_finished:
        allowed = cursor.allowed_ids()
        likely = [each for each in allowed if each > 255 or each in b'"<]}']
        token_ids.append(rng.choice(likely if likely and rng.random() < 0.5 else allowed))
        cursor.advance(token_ids[-1])
    return index.vocabulary.decode(token_ids).decode()


ORDER = record(
    id={"type": "integer", "minimum": 1},
    note={"type": ["string", "null"]},
    code={"type": "string", "pattern": "^[A-Z]{2}$"},
    tags={"type": "array", "items": {"enum": ["new", "gift"]}, "uniqueItems": True},
    lines={"type": "array", "items": {"$ref": "#/$defs/line"}, "minItems": 1},
) | {
    "$defs": {
        "line": record(paid={"type": "boolean"}, parts={"type": "array", "items": {"$ref": "#/$defs/line"}})
    }
}
AN_ORDER = {
    "id": 7,
    "note": ' a "b" <c> &amp;\n',
    "code": "NO",
    "tags": ["gift", "new"],
    "lines": [{"paid": True, "parts": [{"paid": False, "parts": []}]}],
}


@pytest.mark.parametrize("style", STYLES)
def test_a_style_takes_valid_arguments_and_no_others(style):
    index = compiled(style, ORDER)
    assert accepts(index, write(style, AN_ORDER)) and accepts(index, write(style, AN_ORDER | {"note": None}))
    for change in (
        {"id": 0},
        {"code": "NO "},
        {"tags": ["new", "new"]},
        {"lines": []},
        {"lines": [{"paid": True, "parts": [{"paid": 1, "parts": []}]}]},
        {"other": 1},
    ):
        assert not accepts(index, write(style, AN_ORDER | change)), change
    assert accepts(index, write(style, AN_ORDER | {"id": "7"})) == (style not in TYPED)


@pytest.mark.parametrize("style", TYPED)
@pytest.mark.parametrize("count", [20, pytest.param(600, marks=pytest.mark.slow)])
def test_walks_read_back_as_valid_arguments(style, count):
    pieces = [TYPED[style][1].encode(), b"&amp;", b"null", b"[]"]
    vocabulary = Vocabulary.from_tokens([*BYTES.tokens[:256], *pieces, None], eos_ids=[256 + len(pieces)])
    rng, walks = random.Random(0), 0
    for _ in range(count):
        inner = random_schema(rng)
        schema = {"$schema": inner.pop("$schema"), **record(v=inner)}
        try:
            index = compiled(style, schema, vocabulary)
        except ConstraintError:
            continue
        for _ in range(4):
            pairs, rest = read(style, text := walk(index, rng))
            assert not rest and not faults(schema, json.dumps(dict(pairs))), (schema, text)
            walks += 1
    assert walks > count


@pytest.mark.parametrize("style", TYPED)
def test_any_value_can_be_written_with_its_own_type(style):
    index, rng = compiled(style, record(v={})), random.Random(0)
    for _ in range(100):
        assert accepts(index, text := write(style, {"v": random_value(rng)})), text


def test_random_schemas_in_the_untyped_nested_style_close_what_they_open():
    rng, walks = random.Random(0), 0
    for _ in range(60):
        inner = random_schema(rng) | {"type": rng.choice(["array", "object"])}
        inner |= {"items": {"type": "string"}, "additionalProperties": False}
        with suppress(ConstraintError):
            text, unclosed = walk(compiled("minimax_m3_xml", record(v=inner)), rng), []
            for slash, key in re.findall(rf"{re.escape(M3)}<(/?)([^>]*)>", text):
                if slash:
                    assert unclosed.pop() == key, text
                else:
                    unclosed.append(key)
            assert not unclosed, text
            walks += 1
    assert walks > 20


@pytest.mark.parametrize(
    ("style", "markup", "around"),
    [
        ("qwen_xml", "</parameter>", '<parameter=v>["{}"]</parameter>'),
        ("glm_xml", "</arg_value>", '<arg_key>v</arg_key><arg_value>["{}"]</arg_value>'),
        *[(style, close, write(style, {"v": ["{}"]})) for style, (_, close, _) in TYPED.items()],
        ("minimax_m3_xml", M3, write("minimax_m3_xml", {"v": ["{}"]})),
    ],
)
def test_no_string_holds_markup_at_any_depth(style, markup, around):
    index = compiled(style, record(v={"type": "array", "items": {"type": "string"}}))
    assert accepts(index, around.format("\\u00e9" + markup[:2])) and not accepts(index, around.format(markup))


def test_whitespace_goes_only_where_a_parser_drops_it():
    schema = record(n={"type": "integer"}, unit={"enum": ["C"]})
    for style in STYLES:
        index, text = compiled(style, schema), write(style, {"n": 15, "unit": "C"})
        assert accepts(index, f"\n{text}\n") and not accepts(index, text.replace(">C", "> C"))
        assert accepts(index, text.replace("15", "\n15\n")) == (style in TYPED)


def test_keys_are_escaped_or_refused():
    for style in ("kimi_k3_xml", "cohere_xml"):
        index = compiled(style, record(**{'a&"b': {"type": "integer"}}) | {"additionalProperties": True})
        assert accepts(index, write(style, {'a&"b': 1, 'c "d"': "x"}))
        assert not accepts(index, write(style, {'a&"b': 1}) + write(style, {'a&"b': "x"}))
        assert not accepts(index, write(style, {'a&"b': 1}).replace("&amp;", "&"))
    for style, key in [
        ("deepseek_v4_1_xml", 'a"'),
        *[("minimax_m3_xml", key) for key in ("a>", "/a", "invoke")],
    ]:
        with pytest.raises(ConstraintError, match="no way to write"):
            compiled(style, record(**{key: {"type": "integer"}}))


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        (True, ""),
        (record(a=record(b={})), "/properties/a"),
        (record(a={"type": "object", "additionalProperties": {"type": "integer"}}), "/properties/a"),
    ],
)
def test_a_style_that_repeats_keys_refuses_undeclared_ones(schema, pointer):
    with pytest.raises(ConstraintError, match="allows undeclared keys") as refusal:
        compiled("minimax_m3_xml", schema)
    assert refusal.value.pointer == "/json_schema" + pointer
