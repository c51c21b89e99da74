"""`guiderail batch`, against a real sampler."""

import codecs
import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from guiderail import Choice
from guiderail.cli import main
from guiderail.cli.batch.cells import line_of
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
        ("Saved on,Monday\n\n" + CLEAN, []),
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
    # The model's weights are random, so it is always overruled.
    assert [row.pop("answer") == row.pop("overruled")[0]["text"] and row for row in lines()] == ROWS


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
        ('[\n{"text": "a"}]', "in.json", "line 1, starts a JSON array"),
        ("\n\n", "in.csv", "is empty"),
        (CLEAN, "in.xlsx", "if it is CSV, give it the suffix .csv"),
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


@pytest.mark.parametrize(
    "flags",
    [
        ["--retries", "1"],
        ["--sheet", "Mail"],
        ["--top-p", "5"],
        ["--max-tokens", "1"],
        ["--quote-from", "notes.txt"],
    ],
)
def test_a_bad_setting_marks_no_row(batch, tmp_path, flags):
    assert batch(CLEAN, *flags)[0] == 2
    assert [each.name for each in tmp_path.iterdir()] == ["in.csv"]


def test_a_header_alone_gives_an_empty_output(batch):
    assert (batch("id,text\n")[0], lines()) == (0, [])


def test_a_failed_row_has_its_error_and_the_rest_their_answers(batch):
    data = "id,text,answer\n1,,a\n2," + "long " * 9000 + ",b\n3,fine,c\n"
    status, said = batch(data)
    empty, long, fine = lines()
    assert (status, "2 of them with an error. Rows to review: 1 with overruled." in said) == (1, True)
    assert "nothing in text" in empty["error"] and "max_context" in long["error"]
    assert (fine["input_answer"], fine["answer"] in ("yes", "no"), "error" in fine) == ("c", True, False)
    assert batch(data)[0] == 1


def test_text_in_a_cell_stays_text(batch):
    texts = ["=1+1", "+49 30", "@home", "-x", "-1,5", "a=b"]
    data = "\n".join(json.dumps({"text": text, "=n": -2}) for text in texts)
    batch(data, output="out.csv", asked=["--prompt", "{text}", "--choice", "=A1"])
    header, *rows = cells("out.csv")
    assert header == ["text", "'=n", "answer", "overruled", "error"]
    assert [row[:3] for row in rows] == [
        ["'" * (at < 4) + text, "-2", "'=A1"] for at, text in enumerate(texts)
    ]


@pytest.mark.parametrize(("separator", "output"), [(",", "out.csv"), (";", "out.csv"), (",", "out.tsv")])
def test_no_cell_is_a_formula_under_any_separator(batch, separator, output):
    texts = [f"a{mark}{gap}{sign}SUM(1)" for mark in ",;\t|\n" for gap in ("", " ", '"') for sign in "=+-@"]
    answer = {"list": ["x", "=1", -2, -1.5e-7], "text": "a;=1,@b"}
    with open("table", "w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["id", "text"], *enumerate(["\t=2", *texts])])
    asked = ["--prompt", "{text}", "--json-schema", json.dumps({"const": answer}), "--compact", "--no-search"]
    assert batch(Path("table").read_bytes(), output=output, asked=asked)[0] == 0
    for assumed in ",;\t|":
        for cell in (cell.strip(' "') for row in cells(output, assumed) for cell in row):
            assert not cell.startswith(tuple("=+-@")) or re.fullmatch(r"-[\d.e-]+]?", cell), (assumed, cell)
    _, _, *rows = cells(output, "\t" if output == "out.tsv" else separator)
    assert [(text.replace("'", ""), json.loads(cell)) for _, text, cell, *_ in rows] == [
        (text, answer) for text in texts
    ]


EDITS = {
    "a stray quote in a row": lambda text: text.replace("mail 1", 'mail "1'),
    "a stray quote in an answer": lambda text: re.sub("(yes|no)", r'"\1', text, count=1),
    "a stray quote in the last answer": lambda text: re.sub("(?s)(.*)(yes|no)", r'\1"\2', text),
    "the same, with LF": lambda text: re.sub("(yes|no)", r'"\1', text, count=1).replace("\r", ""),
    "a stray quote at the start": lambda text: '"' + text,
    "a note at the end": lambda text: text + "checked by Ann",
    "the end typed over": lambda text: re.sub("(?s)(.*)(yes|no).*", r"\1perhaps", text),
    "a corrected answer, and no last line end": lambda text: re.sub(
        "(?s)(.*)(yes|no)", r"\1maybe", text
    ).rstrip(),
    "a row deleted": lambda text: re.sub(".*mail 1.*\n", "", text),
}


@pytest.mark.parametrize("is_half_done", [False, True])
@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_output_is_never_shortened_or_overwritten(batch, tmp_path, edit, output, is_half_done):
    data = "id,text\n" + "".join(f"{number},mail {number}\n" for number in range(6))
    batch(data, output=output)
    kept = (tmp_path / output).read_bytes().splitlines(keepends=True)[: 4 if is_half_done else None]
    edited = EDITS[edit](b"".join(kept).decode()).encode()
    (tmp_path / output).write_bytes(edited)
    status, said = batch(data, output=output)
    after = (tmp_path / output).read_bytes()
    if status == 0:
        assert after.startswith(edited) and after.count(b"mail") == 6
    else:
        assert (status, after, "changed" in said) == (2, edited, True)
    assert status == 0 or not edit.startswith("a corrected answer")


@pytest.mark.parametrize("has_count", [True, False], ids=["this release", "an earlier one"])
def test_an_unfinished_row_with_another_answer_is_never_lost(batch, tmp_path, has_count):
    batch(CLEAN)
    output, job = tmp_path / "out.jsonl", tmp_path / "out.jsonl.job"
    first, second = output.read_text().splitlines(keepends=True)
    typed = second.partition('"answer"')[0] + '"answer": "ma'
    output.write_text(first + typed)
    facts = {name: value for name, value in json.loads(job.read_text()).items() if name != "rows"}
    job.write_text(json.dumps(facts | ({"rows": 1} if has_count else {})))
    status, said = batch(CLEAN)
    if has_count:
        assert (status, output.read_text(), "last row, 2" in said) == (2, first + typed, True)
    else:
        assert (status, output.read_text(), "out.jsonl.unfinished" in said) == (0, first + second, True)
        assert (tmp_path / "out.jsonl.unfinished").read_text() == typed + "\n"


@pytest.mark.parametrize(
    "text", ["-1,5+SUM(A1:A9)", "-2,3+cmd|' /C calc'!A0", "-1\n*SUM(A1)", "-2, *SUM(A1)"]
)
def test_a_formula_that_starts_like_a_number_stays_text(text):
    def cell(value):
        return next(csv.reader([line_of([value], ";").decode()], delimiter=";"))[0]

    assert (cell(text), cell(f"x;{text}")) == (f"'{text}", f"x;'{text}")
    value = [1, -2, f"x;{text}"]
    assert json.loads(cell(value)) == value and cell(value).startswith('[1, -2, "x;\\u002d')


def test_what_min_confidence_leaves_out_and_a_narrowed_budget_get_columns(batch):
    schema = {
        "type": "object",
        "properties": {key: {"type": "string", "pattern": "^[0-9]{9}$"} for key in "abcd"},
        "required": ["d"],
    }
    asked = ["--prompt", "{text}", "--json-schema", json.dumps(schema)]
    data = "text\n" + "".join(f"mail {number}\n" for number in range(12))
    assert batch(data, "--min-confidence=0.5", "--finish-in-budget", asked=asked)[0] == 0
    assert all(([*row["answer"]], row["budget_narrowed"]) == (["d"], False) for row in lines())
    assert {len(each["value"]) for row in lines() for each in row["left_out"].values()} == {9}


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
def test_a_batch_that_an_earlier_release_began_goes_on_with_its_columns(batch, tiny_model, tmp_path, output):
    """Its job has no columns, its cells are escaped by an older rule, and its last row is torn."""
    shutil.copytree(Path(__file__).parents[1] / "formats" / "v1-batch", tmp_path, dirs_exist_ok=True)
    job = tmp_path / f"{output}.job"
    job.write_text(json.dumps(json.loads(job.read_text()) | {"model": tiny_model}))
    begun = (tmp_path / output).read_bytes().rpartition(b"\n")[0]
    asked = ["--prompt", "{text}", "--json-schema", "schema.json", "--confidence", "--min-confidence=0.5"]
    assert batch((tmp_path / "in.csv").read_bytes(), output=output, asked=asked)[0] == 0
    assert (tmp_path / output).read_bytes().startswith(begun)
    columns = ["id", "text", "answer", "confidence", "field_confidence"]
    if output == "out.csv":
        assert [[row[0], len(row)] for row in cells(output)] == [[name, 6] for name in ["id", *"12345"]]
    else:
        assert [(row["id"], [*row]) for row in lines()] == [(number, columns) for number in "12345"]


def test_a_table_that_was_begun_with_one_answer_column_keeps_it(batch, tiny_model, tmp_path):
    """An earlier release wrote the fixture. It also put an apostrophe before a negative percentage."""
    shutil.copytree(Path(__file__).parents[1] / "formats" / "v1-batch-columns", tmp_path, dirs_exist_ok=True)
    job = tmp_path / "out.csv.job"
    job.write_text(json.dumps(json.loads(job.read_text()) | {"model": tiny_model}))
    begun, asked = Path("out.csv").read_bytes(), ["--prompt", "{text}", "--json-schema", "schema.json"]
    for _ in range(2):  # the second run finds the job as this release has saved it
        assert batch(Path("in.csv").read_bytes(), output="out.csv", asked=asked)[0] == 0
    assert Path("out.csv").read_bytes().startswith(begun)
    header, *rows = cells("out.csv")
    assert header == ["id", "text", "answer.kind", "answer", "overruled", "error"]
    assert [(row[0], [*json.loads(row[3])]) for row in rows] == [(number, ["kind"]) for number in "12345"]


@pytest.mark.parametrize("torn", [b"2,'", b"2,'-5%,y", b'2,\'-5%,y,"{""ki'])
def test_a_row_that_an_earlier_release_escaped_and_left_unfinished_is_written_anew(
    batch, tiny_model, tmp_path, torn
):
    shutil.copytree(Path(__file__).parents[1] / "formats" / "v1-batch-columns", tmp_path, dirs_exist_ok=True)
    job, output = tmp_path / "out.csv.job", tmp_path / "out.csv"
    job.write_text(json.dumps(json.loads(job.read_text()) | {"model": tiny_model, "rows": 1}))
    before, found, _ = output.read_bytes().partition(torn)
    output.write_bytes(before + found)
    asked = ["--prompt", "{text}", "--json-schema", "schema.json"]
    assert batch(Path("in.csv").read_bytes(), output="out.csv", asked=asked)[0] == 0
    assert output.read_bytes().startswith(before + b"2,-5%,y,")
    assert [row[0] for row in cells(output)] == ["id", *"12345"]
    assert Path("out.csv.unfinished").read_bytes() == torn + b"\n"


def test_a_table_with_a_long_cell_is_resumed_whatever_the_input_was(batch):
    data = json.dumps({"text": "hi", "attachment": "x" * 200_000})
    assert batch(data, name="in.jsonl", output="out.csv")[0] == 0
    csv.field_size_limit(131_072)  # as in a new process
    assert "has 1 of the 1 rows already" in batch(data, name="in.jsonl", output="out.csv")[1]


def record(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


def test_a_records_fields_are_columns_whose_text_stays_text(batch):
    values = {"name": "=A1", "=owed": -2.5, "tags": ["a;=1"], "note": None}
    fields = {name: {"const": value} for name, value in values.items()}
    schema = json.dumps(record(**fields, home=record(city={"const": "Oslo"})))
    data, asked = "text,answer.name\nx,mine\n,\ty\n", ["--prompt", "{text}", "--json-schema", schema]
    assert batch(data, "--compact", "--no-search", output="out.csv", asked=asked)[0] == 1
    header, answered, failed = cells("out.csv")
    names = [f"answer.{name}" for name in [*values, "home.city"]]
    assert header == ["text", "input_answer.name", *names, "overruled", "error"]
    assert answered[:7] == ["x", "mine", "'=A1", "-2.5", '["a;\\u003d1"]', "", "Oslo"]
    assert failed[2:] == [""] * 6 + ["the row has nothing in text"]
    whole = Path("out.csv").read_bytes()
    Path("out.csv").write_bytes(whole.splitlines(keepends=True)[0])
    batch(data, "--compact", "--no-search", output="out.csv", asked=asked)
    assert Path("out.csv").read_bytes() == whole


MODULE = """
from typing import Literal
from pydantic import BaseModel, Field, computed_field, field_validator
from guiderail import Quote

class Found(BaseModel):
    word: Quote = Field(alias="theWord")
    kind: Literal["a"]

    @field_validator("word")
    @classmethod
    def check(cls, word):
        if "!" in word:
            raise ValueError("no shouting")
        return word

    @computed_field
    @property
    def start(self) -> int:
        return self.word.start
"""


def test_a_class_validates_each_row_and_is_not_changed_on_the_way(batch, write_module):
    write_module("found", MODULE)
    asked = ["--prompt", "{text}", "--quote-from", "{text}", "--json-schema", "found:Found", "--compact"]

    def run(output="out.csv"):
        return batch("text\nx\n!\n", "--no-search", output=output, asked=asked)

    assert run()[0] == run("out.jsonl")[0] == 1
    header, answered, failed = cells("out.csv")
    assert header == ["text", "answer.theWord", "answer.kind", "answer.start", "overruled", "error"]
    assert (answered[:4], failed[:4]) == (["x", "x", "a", "0"], ["!", "", "", ""])
    assert "no shouting" in failed[-1]
    assert lines()[0]["answer"] == {"theWord": "x", "kind": "a", "start": 0}
    write_module("found", "# A comment changes nothing.\n" + MODULE)
    assert "has 2 of the 2 rows already" in run()[1]
    write_module("found", MODULE.replace('"!"', '"?!"'))
    assert "another version of the class" in run()[1]


def test_a_row_that_was_asked_again_says_why(batch, write_module):
    write_module(
        "found", "seen = []\n" + MODULE.replace('"!" in word', "seen.append(word) or len(seen) == 1")
    )
    asked = ["--prompt", "{text}", "--quote-from", "{text}", "--json-schema", "found:Found", "--compact"]
    assert batch("text\nx\n", "--retries=1", "--no-search", asked=asked)[0] == 0
    [row] = lines()
    assert (row["answer"]["theWord"], ["no shouting" in each for each in row["failed_attempts"]]) == (
        "x",
        [True],
    )


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
def test_the_summary_counts_the_rows_to_review_and_a_log_gets_no_bar(batch, write_module, output):
    write_module(
        "found", "seen = []\n" + MODULE.replace('"!" in word', "seen.append(word) or len(seen) == 1")
    )
    asked = ["--prompt", "{text}", "--quote-from", "{text}", "--json-schema", "found:Found", "--compact"]
    for _ in ("answered", "resumed"):
        _, said = batch("text\nx\ny\n", "--retries=1", "--no-search", asked=asked, output=output)
        if output == "out.csv":
            header, *records = cells(output)
            rows = [{name: cell for name, cell in zip(header, each, strict=True) if cell} for each in records]
        else:
            rows = lines(output)
        assert sum("failed_attempts" in row for row in rows) == 1
        assert said.endswith(" 1 with failed_attempts.\n") and "\r" not in said


def test_a_workbook_is_answered_and_resumed_after_it_is_saved_again(batch, tmp_path):
    def saved(rows, author):
        book = openpyxl.Workbook()
        book.properties.creator = author
        for row in [["Mail"], [], ["id", "text"], *rows]:
            book.active.append(row)
        book.save(tmp_path / "saved")
        return (tmp_path / "saved").read_bytes()

    rows = [[1, "hello"], [2, "#N/A"], [-3, "bye"]]
    assert batch(saved(rows, "Ann"), name="IN.XLSX", output="out.csv")[0] == 1
    _, first, second, third = cells("out.csv")
    assert (first[:2], third[:2], {first[2], third[2]} <= {"yes", "no"}) == (
        ["1", "hello"],
        ["-3", "bye"],
        True,
    )
    assert second == ["2", "#N/A", "", "", "the row has the spreadsheet's error #N/A in text"]
    whole = Path("out.csv").read_bytes()
    Path("out.csv").write_bytes(b"".join(whole.splitlines(keepends=True)[:2]))
    batch(saved(rows, "Bob"), name="IN.XLSX", output="out.csv")
    assert Path("out.csv").read_bytes() == whole
    assert "another input" in batch(saved([*rows, [4, "more"]], "Bob"), name="IN.XLSX", output="out.csv")[1]


def test_a_workbook_as_output_is_refused_before_the_input_is_read(batch):
    status, said = batch("", output="out.XLSX")
    assert (status, "write out.csv, which Excel opens" in said) == (2, True)


def test_a_begun_batch_keeps_its_model_when_none_is_named(tiny_sampler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(CLEAN)
    command = ["batch", "in.csv", "--output", "out.jsonl", *ASKED]
    assert main([*command, "--address", tiny_sampler.address]) == 0
    whole = Path("out.jsonl").read_text()
    Path("out.jsonl").write_text(whole.splitlines(keepends=True)[0])
    assert (main([*command, "--data-dir", "data"]), Path("out.jsonl").read_text()) == (0, whole)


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
    for size in range(0, len(whole) + 1, 7):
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


def test_a_question_has_a_label_decided_for_each_row(batch, tiny_client):
    asked = ["--prompt", "{text}", "--question", "Is this spam?", "--choice", "spam", "--choice", "ham"]
    assert batch(CLEAN, "--confidence", asked=asked)[0] == 0
    for row in lines():
        answer = tiny_client.ask(
            row["text"], Choice(["spam", "ham"]), question="Is this spam?", confidence=True
        )
        assert (row["answer"], row["confidence"]) == (
            answer.value,
            pytest.approx(answer.confidence, abs=1e-3),
        )
    status, message = batch(CLEAN, "--reason", asked=asked, output="other.jsonl")
    assert (status, "reason would have no effect" in message) == (2, True)
