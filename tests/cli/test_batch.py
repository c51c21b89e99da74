"""`guiderail batch`, against a real sampler."""

import codecs
import csv
import json
import subprocess
import sys

import pytest

from guiderail.cli import main
from harness.services import clean_environment, wait_until

ROWS = [{"id": "1", "text": "Zoë; hi"}, {"id": "2", "text": 'two\nlines, "quoted"'}]
CLEAN = 'id,text\n1,Zoë; hi\n2,"two\nlines, ""quoted"""\n'
SEMICOLONS = 'id;text\r\n1;"Zoë; hi"\r\n2;"two\nlines, ""quoted"""\r\n'
ASKED = ["--prompt", "Is {text} spam?", "--choice", "yes", "--choice", "no"]


@pytest.fixture
def batch(tiny_sampler, tmp_path, capsys, monkeypatch):
    """Save an input, run the command, and return its status and its messages."""
    monkeypatch.chdir(tmp_path)

    def run(data, *flags, name="in.csv", output="out.jsonl", asked=ASKED):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        status = main(["batch", name, "--output", output, "--address", tiny_sampler.address, *asked, *flags])
        return status, capsys.readouterr().err

    return run


def lines(path="out.jsonl"):
    with open(path, encoding="utf-8") as file:
        return [*map(json.loads, file)]


def cells(path, separator=","):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return [*csv.reader(file, delimiter=separator)]


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        (CLEAN, []),
        (codecs.BOM_UTF8 + SEMICOLONS.encode(), []),
        ("Text\n" + CLEAN, []),
        ("sep=;\r\n" + SEMICOLONS, []),
        ('"Mail, by day";\r\n;\r\n' + SEMICOLONS + ";\r\n\r\n", []),
        (CLEAN.replace("id,text", " id , text ,,"), []),
        (SEMICOLONS.replace("id;", "id\t").replace(';"', '\t"').encode("utf-16"), ["--encoding", "utf-16"]),
        (CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        ("\r\n\r\n".join(map(json.dumps, ROWS)), []),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(batch, data, flags):
    assert batch(data, *flags)[0] == 0
    assert [row.pop("answer") in ("yes", "no") and row for row in lines()] == ROWS


def test_a_column_is_found_in_any_letter_case_and_alone_keeps_its_commas(batch):
    assert batch("TEXT\nwell, hello\n")[0] == 0
    assert lines()[0]["TEXT"] == "well, hello"


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        ("Title\nid;body\n1;x\n", "in.csv", "no column 'text'; it has 'id', 'body'"),
        ('{"body": 1}\n', "in.jsonl", "no column 'text'; it has 'body'"),
        ("id,type\n1,image\n2,text\n3,image\n", "in.csv", "no column 'text'; it has 'id', 'type'"),
        ("text,text\na,b\n", "in.csv", "2 columns named 'text'"),
        (CLEAN + "3,a,b\n", "in.csv", "line 5, has 3 cells"),
        (CLEAN + '3,"open\n4,x\n', "in.csv", "line 5, is not CSV"),
        (CLEAN.encode("cp1252"), "in.csv", "line 2, is not utf-8"),
        (CLEAN.encode("utf-16"), "in.csv", "--encoding utf-16"),
        ('{"text": "a"}\n{"text": \n', "in.jsonl", "line 2, is not JSON"),
        ("\n\n", "in.csv", "is empty"),
        ("PK", "in.xlsx", "save its sheet as CSV"),
    ],
)
def test_a_fault_is_named_before_any_work(batch, tmp_path, data, name, cause):
    status, said = batch(data, name=name)
    assert (status, [each.name for each in tmp_path.iterdir()]) == (2, [name])
    assert cause in said


def test_the_input_comes_back_as_it_was(batch, tmp_path):
    batch("id,text\n1,  indented\n", output="spaces.jsonl")
    assert lines("spaces.jsonl")[0]["text"] == "  indented"
    batch('{"text": "a", "n": 12345678901234567.25}\n')
    assert "12345678901234567.25" in (tmp_path / "out.jsonl").read_text()


@pytest.mark.parametrize("flags", [["--top-p", "5"], ["--max-tokens", "1"], ["--quote-from", "notes.txt"]])
def test_a_bad_setting_marks_no_row(batch, tmp_path, flags):
    assert batch(CLEAN, *flags)[0] == 2
    assert [each.name for each in tmp_path.iterdir()] == ["in.csv"]


def test_a_header_alone_gives_an_empty_output(batch):
    assert (batch("id,text\n")[0], lines()) == (0, [])


def test_a_failed_row_has_its_error_and_the_rest_their_answers(batch):
    data = "id,text,answer\n1,,a\n2," + "long " * 9000 + ",b\n3,fine,c\n"
    status, said = batch(data)
    empty, long, fine = lines()
    assert (status, "2 of them with an error" in said) == (1, True)
    assert "nothing in text" in empty["error"] and "max_context" in long["error"]
    assert (fine["input_answer"], fine["answer"] in ("yes", "no"), "error" in fine) == ("c", True, False)
    assert batch(data)[0] == 1


def test_text_in_a_cell_stays_text(batch):
    texts = ["=1+1", "+49 30", "@home", "-x", "\t=2", "-1,5", "a=b"]
    data = "\n".join(json.dumps({"text": text, "=n": -2}) for text in texts)
    batch(data, output="out.csv", asked=["--prompt", "{text}", "--choice", "=A1"])
    header, *rows = cells("out.csv")
    assert header == ["text", "'=n", "answer", "error"]
    assert rows == [["'" * (at < 5) + text, "-2", "'=A1", ""] for at, text in enumerate(texts)]


def test_a_schema_with_quotes_and_confidence(batch):
    schema = {
        "properties": {"word": {"type": "string", "x-quote": True}},
        "required": ["word"],
        "type": "object",
    }
    asked = ["--prompt", "{{Quote}} {text}", "--json-schema", json.dumps(schema), "--quote-from", "{text}"]
    assert batch(CLEAN, "--confidence", "--system", "Be exact.", asked=asked)[0] == 0
    for row in lines():
        assert row["answer"]["word"] in row["text"]
        assert row["field_confidence"] == {"word": row["confidence"]}


@pytest.mark.parametrize("output", ["out.jsonl", "out.tsv"])
def test_an_output_that_is_cut_anywhere_is_finished_as_it_was(batch, tmp_path, output):
    batch(CLEAN, output=output)
    whole = (tmp_path / output).read_bytes()
    for size in range(0, len(whole) + 1, 3):
        (tmp_path / output).write_bytes(whole[:size])
        assert batch(CLEAN, output=output)[0] == 0
        assert (tmp_path / output).read_bytes() == whole


def test_other_input_settings_or_output_are_not_resumed(batch, tmp_path):
    batch(CLEAN)
    whole = (tmp_path / "out.jsonl").read_text()
    assert "another input" in batch(CLEAN + "3,more\n")[1]
    assert "another constraint" in batch(CLEAN, "--choice", "maybe")[1]
    assert "another --system" in batch(CLEAN, "--system", "Be kind.")[1]
    assert "another model" in batch(CLEAN, "--model", "other")[1]
    assert (tmp_path / "out.jsonl").read_text() == whole
    (tmp_path / "out.jsonl").write_text(whole.partition("\n")[2])
    assert "changed at row 1" in batch(CLEAN)[1]
    (tmp_path / "out.jsonl.job").unlink()
    assert "says how it was made" in batch(CLEAN)[1]
    assert "other than the input" in batch(CLEAN, output="in.csv")[1]


def test_a_killed_run_goes_on_with_each_row_once(tiny_sampler, tmp_path):
    rows = [[str(number), f"mail {number};\r\nsecond line"] for number in range(700)]
    with open(tmp_path / "in.csv", "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["id", "text"], *rows])
    output = tmp_path / "out.csv"
    command = [sys.executable, "-m", "guiderail.cli", "batch", tmp_path / "in.csv", "--output", output]
    command += ["--address", tiny_sampler.address, "--prompt", "{text}", "--regex", "[ab]"]
    with subprocess.Popen(command, env=clean_environment()) as first:
        wait_until(lambda: output.exists() and len(cells(output, ";")) > 300)
        first.kill()
    assert len(cells(output, ";")) < 700
    subprocess.run(command, env=clean_environment(), check=True)
    _, *written = cells(output, ";")
    assert [row[:2] for row in written] == rows
    assert {row[2] for row in written} <= {"a", "b"}
