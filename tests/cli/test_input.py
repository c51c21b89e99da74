"""Files as people save them, and errors as the command shows them. No service is needed."""

import codecs
import json
import subprocess
import sys

import pytest

from guiderail.cli import COMMANDS, main
from guiderail.cli.files import read_lines, read_text
from guiderail.cli.report import pointer_position
from guiderail.cli.terminal import excerpt
from guiderail.service.escapes import printable
from guiderail.service.exits import InputError

TEXT = 'start: "é" | "漢😀"\n\n  \nrest: "b"\n'


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        ("utf-8", b""),
        ("utf-8", codecs.BOM_UTF8),
        ("utf-16-le", codecs.BOM_UTF16_LE),
        ("utf-16-be", codecs.BOM_UTF16_BE),
        ("utf-16-le", b""),
        ("utf-16-be", b""),
        ("utf-32-le", codecs.BOM_UTF32_LE),
    ],
)
def test_every_way_of_saving_reads_the_same(tmp_path, encoding, mark, line_end):
    path = tmp_path / "saved"
    path.write_bytes(mark + TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(path) == TEXT
    assert read_lines(path) == [(1, 'start: "é" | "漢😀"'), (4, 'rest: "b"')]


def test_a_legacy_encoding_is_refused_with_its_line(tmp_path):
    path = tmp_path / "saved"
    path.write_bytes("one\ncafé\n".encode("cp1252"))
    with pytest.raises(InputError, match="0xe9 in line 2"):
        read_text(path)


def test_the_caret_sits_under_wide_and_escaped_characters():
    assert excerpt("first\n漢\tx(", 9) == "  漢\\tx(\n       ^"
    line, caret = excerpt("a" * 500 + "!" + "b" * 500, 500).split("\n")
    assert len(line) < 110 and line[caret.index("^")] == "!"


def test_text_cannot_drive_a_terminal():
    assert printable("\x1b[2J\x9b\u202eé\r\n", keep="\n") == "\\x1b[2J\\x9b\\u202eé\\r\n"


def test_a_pointer_is_found_in_json_text():
    text = '{"a": {"x": [1, "]"]}, "b/c": [true, {"~": 1}]}'
    assert pointer_position(text, "/b~1c/1/~0") == text.index('"~"')
    assert pointer_position(text, "") == 0
    assert pointer_position(text, "/a/missing") is None


def test_a_bad_regex_is_shown_with_a_caret_before_any_model_loads(capsys):
    assert main(["generate", "--model", "./nowhere", "--regex", r"(.)b\1", "prompt"]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert err.splitlines()[-2:] == [r"  (.)b\1", "      ^"]


def test_a_schema_error_names_file_line_and_column(tmp_path, capsys):
    path = tmp_path / "schema.json"
    path.write_text('{\n  "properties": {\n    "a": {"type": "text"}\n  }\n}', encoding="utf-16")
    assert main(["generate", "--json", "--json-schema", str(path), "prompt"]) == 2
    out, err = capsys.readouterr()
    assert f"{path}:3:11" in err
    assert json.loads(out)["error"]["pointer"] == "/properties/a/type"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--json-schema", "missing.json", "p"], "cannot read missing.json"),
        (["--regex", "a", "--compact", "p"], "go with --json-schema"),
        (["--regex", "a", "--regex", "b", "p"], "given twice"),
        (["--regex", "a", "--choice", "b", "p"], "not allowed with"),
        (["--regex", "a", ""], "the prompt is empty"),
        (["--max-tokens", "0", "p"], "at least 1"),
        (["--grammar", "-", "-"], "not both"),
        (["--\x1b[2J", "p"], "\\x1b[2J"),
    ],
)
def test_bad_flags_exit_with_2(flags, cause, capsys):
    with pytest.raises(SystemExit) as exit:
        sys.exit(main(["generate", *flags]))
    assert exit.value.code == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("command", ["generate", "serve"])
def test_a_missing_extra_says_which_to_install(command, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert main([command, "prompt"] if command == "generate" else [command]) == 2
    assert "`sampler` extra (missing: transformers)" in capsys.readouterr().err


def test_help_loads_nothing_heavy():
    script = f"""
import contextlib, sys
from guiderail.cli import main
for flags in [["--version"], *([name, "--help"] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main(flags)
assert not {{"grpc", "guiderail.index._kernels", "torch"}} & set(sys.modules)
"""
    shown = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert all(f"usage: guiderail {name}" in shown for name in COMMANDS)
