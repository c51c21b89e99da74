import json
import re

import pytest

from guiderail import JsonSchema
from guiderail.automata.charset import CharSet
from guiderail.cli import main
from guiderail.explain.mismatch import find_mismatch
from guiderail.explain.notation import describe_characters
from guiderail.syntax.regex import parse_regex
from tests.replies.families import TOOLS, folder_of, written

GPT2 = "--model=openai-community/gpt2"
EXAMPLE_1 = [r"--regex=([0-9]*)?\.?[0-9]*", *(f"--token={token}" for token in ("A", ".", "42", ".2", "1"))]
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 5},
        "a/b": {"type": "array", "items": {"enum": ["red", True, {"k": [1]}]}, "minItems": 1, "maxItems": 2},
        "age": {"type": "integer", "minimum": 10, "maximum": 150},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}


@pytest.fixture
def run(capfd):
    def run(*arguments):
        status = main(arguments)
        output, errors = capfd.readouterr()
        return status, json.loads(output) if "--json" in arguments else output, errors

    return run


def test_check_reads_a_reply_in_the_models_own_format(run, tmp_path):
    (tmp_path / "tools").write_text(json.dumps(TOOLS, indent=1))
    flags = ["check", f"--tools={tmp_path / 'tools'}", f"--model={folder_of('qwen3_5_think', tmp_path)}"]
    reply = written("qwen3_5_think", [("get_weather", {"city": "Oslo", "days": 2})], thought="Hm.").strip()
    assert run(*flags, reply)[:2] == (0, "match\n")
    status, output, _ = run(*flags, reply.replace("2", "two"))
    assert status == 1 and "unexpected 't'" in output
    assert run(*flags, "--tool-choice=get", reply)[0] == 1
    (tmp_path / "tools").write_text('[\n{"name": "f", "parameters": {"required": 1}}]')
    status, _, errors = run(*flags, reply)
    assert status == 2 and "tools:2:30" in errors


def test_a_tag_that_names_or_counts_tokens_is_read_in_a_models_tokens(run):
    content = {"type": "any_tokens", "max_tokens": 2}
    tag = {
        "type": "tag",
        "begin": {"type": "token", "token": "<|im_start|>"},
        "content": content,
        "end": "s!",
    }
    flags = [f"--structural-tag={json.dumps(tag)}", "--model=HuggingFaceTB/SmolLM2-135M-Instruct"]
    assert run("check", *flags, "<|im_start|>two words!")[0] == 0  # though " words" is the longer token
    assert "column 20" in run("check", *flags, "<|im_start|>one two three words!")[1]
    assert "expected '<|im_start|>'" in run("check", *flags, "two words!")[1]
    status, _, errors = run("check", flags[0], "s!")
    assert status == 2 and "--model must say whose" in errors
    status, report, _ = run("explain", *flags, "<|im_start|>a<|im_start|>s!", "--json")
    taken = [report["tokens"][str(step["token_id"])] for step in report["steps"][:-1]]
    assert (status, taken) == (0, ["<|im_start|>", "a", "<|im_start|>", "s", "!"])
    assert report["samples"]
    assert all(re.fullmatch(r"(?s)<\|im_start\|>.*s!", sample) for sample in report["samples"])


def test_check_passes_a_match(run):
    assert run("check", "--regex=a+", "aa")[:2] == (0, "match\n")
    assert run("check", "--regex=a*", "", "--json")[:2] == (0, {"matches": True, "mismatch": None})


def test_check_shows_the_place_and_what_was_expected(run):
    status, output, _ = run("check", "--regex=a\n天气(晴|多云|[0-9]+)?", "a\n天气雨")
    assert status == 1
    assert output.splitlines()[:3] == ["no match: unexpected '雨' in line 2, column 3", "  天气雨", "      ^"]
    assert output.splitlines()[3] == "expected '多云', [0-9晴] or the end of the text"


@pytest.mark.parametrize(
    ("flags", "text", "position", "found", "expected"),
    [
        (["--choice=yes", "--choice=no"], "", 0, None, ["'no'", "'yes'"]),
        (["--choice=yes"], "yes!", 3, "!", ["the end of the text"]),
        (["--regex=[é-ë]"], "ì", 0, "ì", ["'é'", "'ê'", "'ë'"]),
        ([r"--regex=\d"], "x", 0, "x", ["[0-9]", "some characters beyond ASCII"]),
        (["--regex=.a"], "\udcff", 0, "\udcff", [r"[\x00-\t\x0b-\x7f]", "some characters beyond ASCII"]),
    ],
)
def test_check_as_json(run, flags, text, position, found, expected):
    status, report, _ = run("check", *flags, "--json", text)
    mismatch = report["mismatch"]
    assert (status, mismatch["position"], mismatch["found"], mismatch["expected"]) == (
        1,
        position,
        found,
        expected,
    )


@pytest.mark.parametrize(
    ("text", "pointer"),
    [
        ("[]", ""),
        ('{"name":1}', "/name"),
        ('{"name":"a\\"cdef","age":10}', "/name"),
        ('{"name":"a', "/name"),
        ('{"name":"a"}', ""),
        ('{"name":"a","other":1}', "/other"),
        ('{"name":"a","a/b":["red","blue"]}', "/a~1b/1"),
        ('{"name":"a","a/b":[]}', "/a~1b"),
        ('{"name":"a","a/b":[true,true,true]}', "/a~1b"),
        ('{"name":"a","a/b":[{"k":[1]},{"k":[2]}]}', "/a~1b/1/k/0"),
        ('{"name":"a","a/b":["red"]}', ""),
        ('{"name":"a","age":151}', "/age"),
        ('{"name":"a","age":"10"}', "/age"),
        ('{"name":"a","age":5}', "/age"),
        ('{"name":"a","age":15,"x":1}', "/x"),
        ('{"name":"a","age":15}}', ""),
    ],
)
def test_a_schema_gives_the_pointer(text, pointer):
    assert find_mismatch(JsonSchema(SCHEMA), text).pointer == pointer


def test_valid_json_that_is_not_generated_gets_a_hint(run):
    flag = f"--json-schema={json.dumps(SCHEMA)}"
    assert "--any-order" in run("check", flag, '{"age":10,"name":"a"}')[1]
    assert run("check", flag, "--any-order", '{"age":10,"name":"a"}')[0] == 0
    assert "spelling" in run("check", flag, "--compact", '{"name": "a", "age": 10}')[1]
    _, output, _ = run("check", flag, '{"name":"a","age":200}')
    assert "at /age" in output
    assert "is not generated" not in output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_files_as_people_save_them(run, tmp_path, encoding, line_end):
    def saved(name, text):
        (tmp_path / name).write_bytes(text.replace("\n", line_end).encode(encoding))
        return str(tmp_path / name)

    grammar = saved("lines.lark", '\nstart: line "\\n" line\n\nline: "é"+\n')
    status, _, errors = run("check", "--grammar", grammar, "--file", saved("good.txt", "é\néé\n"))
    assert status == 0
    assert "without its last line end" in errors
    status, output, _ = run("check", "--grammar", grammar, "--file", saved("bad.txt", "é\néx\n"))
    assert status == 1
    assert "'x' in line 2, column 2" in output


def test_a_bad_constraint_is_shown_with_a_caret(run):
    status, _, errors = run("explain", r"--regex=(.)\1")
    assert status == 2
    assert errors.splitlines()[-2:] == [r"  (.)\1", "     ^"]


def test_control_characters_stay_text(run):
    for command in (["check"], ["explain", "--token=\x1b[2J"]):
        _, output, errors = run(*command, r"--regex=\x1b\[2J", "\x1b[2J\x1b")
        assert r"\x1b[2J" in output and "\x1b" not in output + errors


def test_explain_draws_figure_1(run):
    _, output, _ = run("explain", *EXAMPLE_1)
    assert output.partition("accepts:\n")[2].splitlines() == [
        "--> ((0))  4 tokens and EOS: '.' '42' '.2' '1'",
        "     |-- '.' ----> ((1))",
        "     `-- [0-9] --> ((0))",
        "    ((1))  2 tokens and EOS: '42' '1'",
        "     `-- [0-9] --> ((1))",
    ]
    assert "  0 -> 1 [label=\"'.'\"]\n" in run("explain", *EXAMPLE_1, "--dot")[1]


def test_explain_follows_a_text(run):
    status, report, _ = run("explain", *EXAMPLE_1, "--json", "1.2.")
    steps = [
        (report["tokens"].get(str(step["token_id"])), step["allowed"]["count"]) for step in report["steps"]
    ]
    assert steps == [("1", 4), (".2", 4), (None, 2)]
    assert (status, report["mismatch"]["position"]) == (1, 3)
    assert "do not spell" in run("explain", *EXAMPLE_1, "17")[1]


def test_samples_match_and_follow_the_seed(run):
    pattern = r'"[^"]{1,20}" [0-9]{2,}'
    samples = [
        run("explain", GPT2, "--regex", pattern, "--json", f"--seed={seed}")[1]["samples"] for seed in "112"
    ]
    assert samples[0] == samples[1] != samples[2]
    assert len(samples[0]) == 5
    assert all(re.fullmatch(pattern, sample) for sample in samples[0] + samples[2])


def test_explain_takes_a_schema_and_a_regex_too_large_to_draw(run):
    status, report, _ = run("explain", GPT2, "--json-schema", json.dumps(SCHEMA), "--json")
    assert (status, report["automaton"], len(report["samples"])) == (0, None, 5)
    assert all(10 <= json.loads(sample)["age"] <= 150 for sample in report["samples"])
    status, output, errors = run("explain", GPT2, "--regex=[ab]*a[ab]{16}", "--max-fsm-states=500")
    assert status == 0
    assert "sample matches" in output
    assert "too large to draw" in errors


@pytest.mark.parametrize(
    "pattern", [r"\w", r"[^\W\d]", r"[^\n]", r"[\s,]", r"[ )*+\-./0-9]", r"[\[\\\]\^a-z]"]
)
def test_a_class_is_described_as_it_is_written(pattern):
    characters = parse_regex(pattern)
    assert isinstance(characters, CharSet)
    assert describe_characters(characters) == pattern


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('{"age": 20}', "'name' is a required property (the schema's /required)"),
        ('{"age": 3, "name": ""}', "3 is less than the minimum of 18 (the schema's /properties/age/minimum)"),
    ],
)
def test_check_names_the_keyword_that_is_broken_and_one_that_is_misspelt(run, tmp_path, text, hint):
    properties = {"age": {"minimum": 18}, "name": {"maxlength": 3}, "requried": {}}
    (tmp_path / "s.json").write_text(
        json.dumps({"properties": properties, "required": ["name"], "title": ""})
    )
    status, output, errors = run("check", "--json-schema", str(tmp_path / "s.json"), text)
    assert status == 1 and output.splitlines()[-1] == f"hint: {hint}"
    warning = '"maxlength" at /properties/name/maxlength is no keyword, and has no effect: is it "maxLength"?'
    assert errors == f"guiderail: warning: {warning}\n"
