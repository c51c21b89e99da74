"""Structural tags: each type of format against a regex that says the same, and the styles of arguments."""

import copy
import itertools
import json
import random
import re

import pytest

import guiderail
from guiderail import ConstraintError, StructuralTag
from tests.index.test_tokens import CLOSE, EOS, OPEN, SMALL
from tests.matching import BYTES, accepts, random_walk


def form(kind, **fields):
    return {"type": kind, **fields}


def const(value):
    return form("const_string", value=value)


def tag(begin, content, end):
    return form("tag", begin=begin, content=content, end=end)


def token(name):
    return form("token", token=name)


TEXT = form("any_text")
TAGS = [tag("<a", const("b"), ">"), tag("<b", TEXT, [">", "aa"])]
A_TAG = "<ab>|<b(?:(?!>|aa).)*(?:>|aa)|<b(?:(?!>|aa).)*a(?:aa)"

BY_TEXT = [
    (const("a<"), "a<"),
    ({"value": "a"}, "a"),
    (form("regex", pattern="^a+b?$"), "a+b?"),
    (form("grammar", grammar='root ::= "a" root "b" | ""'), "|ab|aabb"),
    (form("grammar", grammar='start: "a" "b"+', syntax="lark"), "ab+"),
    (form("any_text", excludes=["ab", "<"]), "(?:(?!ab|<).)*"),
    (form("any_text", max_chars=3, excludes=["aa"]), "(?:(?!aa).){0,3}"),
    (form("any_text", max_chars=4, max_tokens=3), ".{0,3}"),
    (form("any_text", max_chars=2, max_tokens=3), ".{0,2}"),
    (form("sequence", elements=[TEXT, const("<"), const(">")]), ".*<>"),
    (form("or", elements=[const("a"), const("")]), "a?"),
    (form("optional", content=const("ab")), "(ab)?"),
    (form("plus", content=const("ab")), "(ab)+"),
    (form("star", content=const("ab")), "(ab)*"),
    (form("repeat", min=2, max=3, content=const("a")), "a{2,3}"),
    (form("repeat", min=2, max=-1, content=const("a")), "a{2,}"),
    (tag("<", form("sequence", elements=[TEXT, const("a")]), ">"), "<[^>]*a>"),
    (form("triggered_tags", triggers=["<"], tags=TAGS), f"(?:[^<]|{A_TAG})*"),
    (
        form("triggered_tags", triggers=["<a", "<b"], tags=TAGS, excludes=["bb"]),
        f"(?:(?!<a|<b|bb).|{A_TAG})*",
    ),
    (form("triggered_tags", triggers=["<"], tags=TAGS, at_least_one=True), f"(?:{A_TAG})(?:[^<]|{A_TAG})*"),
    (form("triggered_tags", triggers=["<"], tags=TAGS, stop_after_first=True), f"[^<]*(?:{A_TAG})?"),
    (form("triggered_tags", triggers=["<"], tags=TAGS, at_least_one=True, stop_after_first=True), A_TAG),
    (form("tags_with_separator", tags=[tag("<", const(""), ">")], separator="a"), "(<>(a<>)*)?"),
    (form("tags_with_separator", tags=TAGS, separator="a", at_least_one=True, stop_after_first=True), A_TAG),
    (form("dispatch", rules=[["<", const("a")], ["bb", const(">")]]), "(?:(?!<|bb).|<a|bb>)*"),
    (form("dispatch", rules=[["<", const("a")]], loop=False, excludes=[">"]), "[ab]*(<a)?"),
    (tag("<", form("dispatch", rules=[["a", const("b")]]), ">"), "<(?:[b<]|ab)*>"),
]

# Over SMALL's tokens, with O and C for its two control tokens.
BY_TOKEN = [
    (token("<a>"), "O"),
    (token(1), "b"),
    (const("<a>a"), "(O|<a>)a"),
    (form("any_text"), "[ab<>]*"),
    (form("exclude_token", exclude_tokens=["<b>", 0]), "[^Ca]"),
    (form("any_tokens", exclude_tokens=["a"], max_tokens=2), "[^a]{0,2}"),
    (tag(token(OPEN), form("any_tokens"), token("<b>")), "O[^C]*C"),
    (
        form(
            "token_triggered_tags",
            trigger_tokens=["<a>"],
            tags=[tag(token("<a>"), const("a"), token(CLOSE))],
            exclude_tokens=["b"],
        ),
        "([^Ob]|OaC)*",
    ),
    (
        form(
            "token_triggered_tags",
            trigger_tokens=[OPEN],
            tags=[tag(token("<a>"), const("a"), "b")],
            at_least_one=True,
            stop_after_first=True,
        ),
        "Oab",
    ),
    (form("token_dispatch", rules=[[OPEN, const("a")]]), "([^O]|Oa)*"),
    (form("token_dispatch", rules=[["a", const("b")]], loop=False, exclude_tokens=["<b>"]), "[^aC]*(ab)?"),
]


def agreement(format, pattern, letters, size):
    """Return the sequences on which the tag and the regex differ."""
    index, ids = (
        guiderail.compile(StructuralTag(format), SMALL),
        dict(zip("ab<>OC", [0, 1, 2, 3, OPEN, CLOSE], strict=True)),
    )
    wrong = []
    for text in map(
        "".join, itertools.chain(*[itertools.product(letters, repeat=n) for n in range(size + 1)])
    ):
        cursor = index.cursor()
        is_taken = all(cursor.allows(ids[letter]) and not cursor.advance(ids[letter]) for letter in text)
        if (is_taken and cursor.is_complete) != bool(re.fullmatch(pattern, text)):
            wrong.append(text)
    return wrong


@pytest.mark.parametrize(("format", "pattern"), BY_TEXT)
def test_each_format_of_text_means_what_its_regex_does(format, pattern):
    assert agreement(format, pattern, "ab<>", 5) == []


@pytest.mark.parametrize(("format", "pattern"), BY_TOKEN)
def test_each_format_of_tokens_means_what_its_regex_does(format, pattern):
    assert agreement(format, pattern, "ab<>OC", 4) == []


def test_any_token_is_never_eos():
    assert EOS not in guiderail.compile(StructuralTag(form("exclude_token")), SMALL).cursor().allowed_ids()


SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "array", "items": {"type": "integer"}},
        "unit": {"enum": ["C"]},
    },
    "required": ["city", "days"],
    "additionalProperties": True,
}
STYLES = {
    "json": '{"city": "a\\"b", "days": [1, 2], "unit": "C", "more": null}',
    "qwen_xml": '<parameter=city>a"b</parameter>\n<parameter=days>\n[1, 2]\n</parameter>'
    "<parameter=unit>\nC\n</parameter><parameter=more>x</parameter>",
    "minimax_xml": '<parameter name="city">a"b</parameter><parameter name="days">[1, 2]</parameter>\n'
    '<parameter name="unit">C</parameter>\n',
    "glm_xml": "<arg_key>city</arg_key>\n<arg_value>a</arg_value><arg_key>days</arg_key>"
    "<arg_value>[1, 2]</arg_value><arg_key>unit</arg_key><arg_value>C</arg_value>",
    "deepseek_xml": "".join(
        f'<｜DSML｜parameter name="{key}" string="{kind}">{value}</｜DSML｜parameter>\n'
        for key, kind, value in [("city", "true", "a"), ("days", "false", "[1, 2]"), ("unit", "true", "C")]
    ),
    "gemma": '{city:<|"|>a"b<|"|>,days:[1, 2],unit:<|"|>C<|"|>,more:{a:<|"|><|"|>}}',
}


@pytest.mark.parametrize(("style", "text"), STYLES.items())
def test_each_style_writes_and_checks_its_arguments(style, text):
    for any_order in (False, True):
        index = guiderail.compile(
            StructuralTag(form("json_schema", json_schema=SCHEMA, style=style, any_order=any_order)), BYTES
        )
        assert accepts(index, text)
        for old, new in [
            ("[1, 2]", "[1, 2.5]"),
            ("C", "F"),
            ("city", "town"),
            ("unit", "city"),
            ("[1, 2]", "1"),
        ]:
            assert not accepts(index, text.replace(old, new)), new
        assert (
            accepts(
                index,
                text.replace("city", "?")
                .replace("unit", "city")
                .replace("?", "unit")
                .replace('a\\"b', "C")
                .replace('a"b', "C")
                .replace(">a<", ">C<"),
            )
            == any_order
        )


def test_the_options_of_a_schema():
    def takes(text, schema=True, **fields):
        return accepts(StructuralTag(form("json_schema", json_schema=schema, **fields)), text)

    record = {"type": "object", "properties": {"a": {"type": "integer", "nullable": True}}}
    assert [takes('{"a": 1, "b": 2}', record, exact=exact) for exact in (False, True)] == [False, True]
    assert [takes('{"a": null}', record, exact=exact) for exact in (False, True)] == [True, False]
    assert takes("[1,  2]", max_whitespace_cnt=2) and not takes("[1,  2]", max_whitespace_cnt=1)
    assert takes('{"a\\n": ["b\\"<"]}', excludes=["</", "nb"])
    assert not any(takes(text, excludes=["</", "nb"]) for text in ('["</"]', '{"a</": 1}', '"\\nb"'))
    assert [takes(text, {"enum": ["a", "</"]}, excludes=["</"]) for text in ('"a"', '"</"')] == [True, False]
    assert not takes('"aaa"', {"maxLength": 2}, excludes=["b"])
    assert takes("raw", {"type": "string"}, style="qwen_xml")
    for properties, has_others in [({}, False), ({"a": {}}, False), (None, True)]:  # as in xgrammar
        schema = {"type": "object"} | ({} if properties is None else {"properties": properties})
        assert takes("{}", schema) and takes('{"b": 1}', schema) == has_others
        assert takes("<parameter=b>1</parameter>", schema, style="qwen_xml") == has_others
    assert accepts(StructuralTag(form("qwen_xml_parameter", json_schema=SCHEMA)), STYLES["qwen_xml"])


def test_the_legacy_form_the_wrapper_and_text_all_mean_the_same():
    structure = {"begin": "<f>", "schema": {"type": "integer"}, "end": "</f>"}
    format = form(
        "triggered_tags",
        triggers=["<f"],
        tags=[tag("<f>", form("json_schema", json_schema={"type": "integer"}), "</f>")],
    )
    legacy = form("structural_tag", structures=[structure], triggers=["<f"])
    tags = [format, json.dumps(format), form("structural_tag", format=format), legacy]
    assert len({guiderail.compile(StructuralTag(each), BYTES).automaton.id for each in tags}) == 1
    assert accepts(StructuralTag(legacy), "So <f>1</f> and <f>2</f>.") and not accepts(
        StructuralTag(legacy), "<f>x</f>"
    )


@pytest.mark.parametrize(
    ("format", "pointer", "cause"),
    [
        (form("tags"), "/type", "must be one of const_string"),
        (form("structural_tag", format=form("const_string")), "/format/value", "is missing"),
        (form("sequence", elements=[]), "/elements", "must not be empty"),
        (form("star", content=form("any_text", exclude=["a"])), "/content/exclude", "unknown field"),
        (form("repeat", min=3, max=2, content=TEXT), "/max", "less than min"),
        (
            form("json_schema", json_schema={}, style="yaml"),
            "/style",
            '"yaml", which is not supported',
        ),
        (form("json_schema", json_schema={"minimum": "1"}), "/json_schema/minimum", "must be a number"),
        (form("or", elements=[TEXT, form("regex", pattern="a(")]), "/elements/1/pattern", "position 1"),
        (form("triggered_tags", triggers=["<", "<a"], tags=TAGS), "/tags/0/begin", "exactly one trigger"),
        (
            form("triggered_tags", triggers=["<"], tags=[tag(token(1), TEXT, "")]),
            "/tags/0/begin",
            "token_triggered",
        ),
        (
            form("token_triggered_tags", trigger_tokens=[2], tags=[tag(token(1), TEXT, "")]),
            "/tags/0/begin",
            "one of the",
        ),
        (form("dispatch", rules=[["a"]]), "/rules/0", "a pair"),
        (tag("a", TEXT, token("<missing>")), "/end/token", "not one token"),
        (form("any_tokens", exclude_tokens=[999]), "/exclude_tokens", "999"),
    ],
)
def test_a_malformed_tag_is_refused_with_a_pointer(format, pointer, cause):
    with pytest.raises(ConstraintError, match=cause) as refusal:
        guiderail.compile(StructuralTag(format), BYTES)
    assert refusal.value.pointer == pointer and pointer in str(refusal.value)


def test_mutated_tags_give_a_constraint_that_can_be_finished_or_a_refusal():
    rng, outcomes = random.Random(0), {True: 0, False: 0}
    formats = [format for format, _ in BY_TEXT + BY_TOKEN] + [
        form("json_schema", json_schema=SCHEMA, style=s) for s in STYLES
    ]
    for _ in range(600):
        holder = format = copy.deepcopy(rng.choice(formats))
        while (
            isinstance(
                holder[key := rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))],
                dict | list,
            )
            and holder[key]
            and rng.random() < 0.6
        ):
            holder = holder[key]
        holder[key] = rng.choice(
            [None, 0, 3, -1, 2**40, 1.5, "", "a", "\ud800", True, [], [[]], {}, rng.choice(formats)]
        )
        try:
            index = guiderail.compile(StructuralTag(json.dumps(format)), BYTES)
        except ConstraintError:
            outcomes[False] += 1
            continue
        outcomes[True] += 1
        cursor = index.cursor(index.min_tokens + 4)
        while not cursor.is_finished:
            cursor.advance(rng.choice(cursor.allowed_ids()))
    assert min(outcomes.values()) > 25


def test_a_thought_is_closed_in_time_by_its_one_token(granite):
    answer = form("json_schema", json_schema={"enum": ["yes", "no"]})
    index = guiderail.compile(
        StructuralTag(form("sequence", elements=[tag("<think>", TEXT, "</think>"), answer])), granite
    )
    assert index.min_tokens == 5
    for seed in range(3):
        assert re.fullmatch(
            r'<think>.+</think>"(yes|no)"', random_walk(index, random.Random(seed), 12), re.DOTALL
        )
