"""Patterns that bound a text's length, as those of host names do, against `re` and `jsonschema`."""

import json
import random
import re

import pytest
from jsonschema import Draft202012Validator

from guiderail import JsonSchema, Limits, Regex
from guiderail.compiler import build_automaton
from tests.matching import accepts, index_of, random_walk

LABEL = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
HOST = rf"{LABEL}(?:\.{LABEL})*"
ZOD_HOSTNAME = rf"^(?=.{{1,253}}\.?$){HOST}\.?$"
HOST_PATTERNS = [
    ZOD_HOSTNAME,
    rf"^(?=.{{1,253}}$){HOST}$",
    rf"^(?=.{{1,253}}$)({LABEL}\.)+[a-zA-Z]{{2,63}}$",
    rf"\A(?=[a-z0-9.-]{{3,200}}\Z){HOST}\Z",
    r"(?=^.{4,253}$)(^((?!-)[a-zA-Z0-9-]{1,63}(?<!-)\.)+[a-zA-Z]{2,63}$)",
    r"^(?=.{1,255}\.?$)(?:(?!-)[a-z0-9-]{1,63}(?<!-)(?:\.|$)){2,}$",
    rf"(?=.{{1,253}}$)^{HOST}$",
    rf"^(?!.{{254}}){HOST}$",
    rf"^(?!.{{256,}}$){HOST}$",
    rf"^(\*\.)?(?=.{{1,253}}$){HOST}$",
    rf"^(?=.{{1,253}}$)(?:{LABEL}\.){{1,126}}[a-z]{{2,63}}$",
    rf"^$|^(?=.{{1,253}}$){HOST}$",
    rf"^((?=.{{1,253}}$){HOST})?$",
]


def is_valid(schema, text):
    """Python's `re` judges, as the ECMA-262 engine backtracks for minutes on a long host name."""
    strict = json.loads(json.dumps(schema).replace("$", r"\\Z"))  # ECMA-262's `$` is Python's `\Z`
    validator = Draft202012Validator(strict, format_checker=Draft202012Validator.FORMAT_CHECKER)
    return validator.is_valid(json.loads(text))


def host_of(length):
    return "".join("." if place % 50 == 49 and place < length - 3 else "a" for place in range(length))


HOSTS = [
    *[
        "",
        "db-1.example.org",
        "example.org.",
        "-db.org",
        "a." * 125 + "org",
        "a." * 126 + "org",
        "db-.org",
        "a..b",
        "a_b.org",
        "*.ab.org",
        "a",
    ],
    *["xn--bcher-kva.example", "ab--c.org", f"{'a' * 63}.org", f"{'a' * 64}.org"],
    *[
        f"{start}{host_of(length)}{end}"
        for length in (99, 100, 101, 200, 201, 252, 253, 254, 255, 256)
        for start, end in (("", ""), ("", "."), ("*.", ""))
    ],
]


@pytest.mark.parametrize("pattern", HOST_PATTERNS, ids=range(len(HOST_PATTERNS)))
def test_a_host_pattern_needs_few_states_as_a_regex_and_beside_other_keywords(pattern):
    index = index_of(Regex(pattern))
    assert [host for host in HOSTS if accepts(index, host)] == [
        host for host in HOSTS if re.fullmatch(pattern, host)
    ]
    for others in ({}, {"format": "hostname"}, {"minLength": 4, "maxLength": 100}):
        schema = JsonSchema({"type": "string", "pattern": pattern} | others)
        build_automaton(schema, Limits(max_fsm_states=8000))  # unrolled, the bound would take over 25,000
        index = index_of(schema)
        for host in HOSTS:
            expected = bool(re.search(pattern, host)) and is_valid(others, json.dumps(host))
            expected &= not ("format" in others and host.endswith("."))  # which RFC 1123 does not allow
            assert accepts(index, json.dumps(host)) == expected, (others, host)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "not": {"pattern": HOST_PATTERNS[1]}},
        {"type": "string", "oneOf": [{"pattern": HOST_PATTERNS[1]}, {"const": "a"}]},
        {"type": "string", "allOf": [{"pattern": f"^{HOST}$"}, {"pattern": "^[a-z.]{1,200}$"}]},
        {"enum": HOSTS, "pattern": ZOD_HOSTNAME},
    ],
    ids=["not", "oneOf", "allOf", "enum"],
)
def test_a_lifted_bound_keeps_its_meaning_in_combinations(schema):
    index, texts = index_of(JsonSchema(schema)), list(map(json.dumps, HOSTS))
    assert [text for text in texts if accepts(index, text)] == [
        text for text in texts if is_valid(schema, text)
    ]
    rng = random.Random(0)
    for spare in (0, 20, 300):
        text = random_walk(index, rng, index.min_tokens + spare)
        assert is_valid(schema, text), text


@pytest.mark.parametrize(
    "keys",
    [
        {"propertyNames": {"pattern": ZOD_HOSTNAME, "format": "hostname"}},
        {"patternProperties": {ZOD_HOSTNAME: {"type": "integer"}}, "additionalProperties": False},
    ],
    ids=["propertyNames", "patternProperties"],
)
def test_host_names_may_be_keys(keys):
    index = index_of(JsonSchema({"type": "object"} | keys))
    texts = [json.dumps({host: 1}) for host in HOSTS if not host.endswith(".")]
    assert [text for text in texts if accepts(index, text)] == [
        text for text in texts if is_valid(keys, text)
    ]


def test_an_address_may_bound_its_whole_length_and_its_local_part():
    pattern = rf"^(?=.{{1,254}}$)(?=[^@]{{1,64}}@)[a-z0-9]+(?:\.[a-z0-9]+)*@{HOST}$"
    index = index_of(JsonSchema({"type": "string", "format": "email", "pattern": pattern}))
    for local, host in [(1, 3), (64, 189), (64, 190), (65, 3), (1, 252), (1, 253)]:
        address = f"{'a' * local}@{host_of(host)}"
        assert accepts(index, json.dumps(address)) == bool(re.search(pattern, address)), (local, host)


def random_bounded_pattern(rng):
    def bound():
        body, most = rng.choice([".", ".", "[ab]", "(?:a.)", r"[\s\S]"]), rng.randint(9, 26)
        edges = ["", "", "", "b?", "a", "(?:a|bb)", r"\n?", "b{0,2}"]
        if rng.random() < 0.3:
            return f"(?!{body}{{{most}{rng.choice(['', ',', ',30'])}}}{rng.choice(['', '$', '.+', 'b'])})"
        inner = f"{rng.choice(edges)}{body}{{{rng.randint(0, 3)},{most}}}{rng.choice(edges)}"
        return f"(?={rng.choice(['', '', '^'])}{inner}{rng.choice(['$', '$', '$', ''])})"

    start = rng.choice(["^", "^", "", "^b?", "^(?:a|ab)", "^a*"])
    body = rng.choice(["[ab]*", r"[ab\n]+", "a+(?:ba+)*", "[ab]{2,20}b?", "(?:ab?){1,12}", "(?:a|b){0,15}"])
    return start + "".join(bound() for _ in range(rng.choice([1, 1, 2]))) + body + rng.choice(["$", "$", ""])


@pytest.mark.parametrize("seed", range(3))
def test_random_bounds_agree_with_re(seed):
    rng, matches = random.Random(seed), 0
    for _ in range(15):
        pattern = random_bounded_pattern(rng)
        texts = [
            rng.choice(["", "b"])
            + "".join(rng.choices("ab\n", [9, 2, 0.1], k=size))
            + rng.choice(["", "", "b", "\n"])
            for size in [*range(32)] * 2
        ]
        regex = index_of(Regex(f"x|(?:{pattern})"))
        found = {"pattern": pattern} if rng.random() < 0.7 else {"not": {"pattern": pattern}}
        schema = index_of(JsonSchema(found))
        for text in texts:
            matches += (is_match := bool(re.fullmatch(pattern, text)))
            assert accepts(regex, text) == is_match, (pattern, text)
            assert accepts(schema, json.dumps(text)) == is_valid(found, json.dumps(text)), (found, text)
    assert matches >= 30
