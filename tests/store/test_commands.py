"""`guiderail snapshot` and `guiderail store`."""

import json
from contextlib import closing

import pytest

from guiderail import Choice, Grammar, JsonSchema, Regex
from guiderail.cli import main
from guiderail.cli.constraint_list import read_constraint_list
from guiderail.constraints.serialization import digest_of
from guiderail.service.exits import InputError
from guiderail.store import revisions
from guiderail.store.records import index_name
from guiderail.store.snapshot import open_snapshot
from guiderail.store.store import Store
from harness.stored import flip, save, stored_masks, true_masks, write_snapshot
from tests.matching import BYTES

ROWS = [
    {"regex": "[0-9]{4}é", "name": "year"},
    {"choice": ["yes", "no"]},
    {"json_schema": {"type": "boolean"}, "compact": True},
    {"grammar": 'start: "a"+'},
]
CONSTRAINTS = [
    Regex("[0-9]{4}é"),
    Choice(["yes", "no"]),
    JsonSchema({"type": "boolean"}, compact=True),
    Grammar('start: "a"+'),
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
GPT2 = ["--model", "openai-community/gpt2"]


def run(capsys, *argv):
    status = main([str(part) for part in argv])
    return status, *capsys.readouterr()


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode("utf-8-sig"),
        LINES.replace("\n", "\r\n").encode("utf-16"),
        LINES.encode("utf-16-be"),
        ("\n \n" + LINES.replace("\n", "\n\n\t\n").rstrip()).encode(),
        LINES.replace("\n", "\n\ufeff").encode(),
        json.dumps(ROWS, indent=2).encode(),
        "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    ],
    ids=["BOM", "UTF-16 and CRLF", "UTF-16 with no BOM", "blank lines", "joined", "array", "indented"],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "list").write_bytes(data)
    found = [entry.constraint for entry in read_constraint_list(str(tmp_path / "list"))]
    assert list(map(digest_of, found)) == list(map(digest_of, CONSTRAINTS))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("[0-9]+", "column 3.*each line is a JSON object"),
        ('{"regex": "a",}', "column 15"),
        ("// a comment", "column 1"),
        ('{"type": "object"}', "exactly one of the keys"),
        ('{"name": "n", "schema": {}}', "exactly one of the keys"),
        ('{"regex": "a", "choice": ["a"]}', "exactly one of the keys"),
        ('{"regex": "a", "regex": "b"}', "given twice"),
        ('{"regex": "a", "compact": true}', "does not go with"),
        ('{"json_schema": {}, "any_order": "no"}', "true or false"),
        ('{"choice": "ab"}', "a list"),
        ('{"tools": [{"nam": "f"}]}', "/tools/0/nam"),
        ('{"regex": 4}', "must be a str"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named(tmp_path, line, words):
    (tmp_path / "list").write_text(f'{{"regex": "a"}}\n\n{line}\n')
    with pytest.raises(InputError, match=f"list, line 3.*{words}"):
        read_constraint_list(str(tmp_path / "list"))


def test_snapshot_precompiles_a_list_and_compiles_an_old_snapshot_afresh(tmp_path, capsys, gpt2, monkeypatch):
    (tmp_path / "list").write_text(LINES)
    status, out, err = run(capsys, "snapshot", tmp_path / "list", *GPT2, "-o", tmp_path / "s")
    assert (status, out, "4/4" in err) == (0, "", True)
    monkeypatch.setitem(revisions.COMPILER_REVISIONS, "regex", 1000)
    status, out, _ = run(
        capsys, "snapshot", tmp_path / "s", *GPT2, "-o", tmp_path / "s", "--fill-states=10000", "--json"
    )
    assert (status, json.loads(out)["complete"]) == (0, 4)
    with closing(open_snapshot(tmp_path / "s")) as snapshot:
        for constraint in CONSTRAINTS:
            name = index_name(gpt2.fingerprint, snapshot.automaton_id(constraint))
            assert stored_masks(snapshot, name, gpt2) == true_masks(constraint, gpt2)


def test_snapshot_lists_every_refusal_and_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "list").write_text('{"regex": "(", "name": "first"}\n{"regex": "a"}\n{"regex": "(.)\\\\1"}\n')
    old = write_snapshot(tmp_path / "s", [Regex("old")], BYTES).read_bytes()
    status, _, err = run(capsys, "snapshot", tmp_path / "list", *GPT2, "-o", tmp_path / "s")
    assert (status, "line 1 (first)" in err, "line 2" in err, "line 3" in err) == (2, True, False, True)
    assert (tmp_path / "s").read_bytes() == old
    status, _, err = run(capsys, "snapshot", tmp_path / "list", *GPT2, "-o", tmp_path / "list")
    assert (status, "is not a snapshot" in err) == (2, True)


def test_store_shows_verifies_and_prunes(tmp_path, capsys):
    with closing(Store.open(tmp_path)) as store:
        save(store, Regex("\x1b[a-z]{900}"), BYTES, 1000)
        save(store, Regex("kept"), BYTES)
        store.database.compact()
    status, out, _ = run(capsys, "store", "show", tmp_path)
    assert (status, "all 902" in out, "\\x1b[a-z]{900}" in out, "\x1b" in out) == (0, True, True, False)
    assert run(capsys, "store", "verify", "--data-dir", tmp_path)[0] == 0

    flip(tmp_path / "store.mdb", (tmp_path / "store.mdb").read_bytes().index(b'"revision"'))
    status, out, _ = run(capsys, "store", "verify", tmp_path, "--json")
    assert (status, len(json.loads(out)["problems"])) == (1, 1)

    report = json.loads(run(capsys, "store", "prune", tmp_path, "--max-bytes", "40kB", "--json")[1])
    assert (report["indexes_dropped"], report["damaged_records"]) == (1, 1)
    assert report["bytes_after"] == (tmp_path / "store.mdb").stat().st_size < 40_000
    assert run(capsys, "store", "verify", tmp_path)[0] == 0
    rows = json.loads(run(capsys, "store", "show", tmp_path, "--json")[1])["indexes"]
    assert [(row["preview"], row["states"]) for row in rows] == [("kept", 5)]


def test_verify_reports_a_damaged_file_and_leaves_it(tmp_path, capsys):
    with closing(Store.open(tmp_path / "store")) as store:
        save(store, Regex("a"), BYTES)
    snapshot = write_snapshot(tmp_path / "s", [Regex("a")], BYTES)
    assert run(capsys, "store", "verify", snapshot)[0] == 0
    for path, file in ((snapshot, snapshot), (tmp_path / "store", tmp_path / "store" / "store.mdb")):
        cut = file.read_bytes()[: file.stat().st_size // 2]
        file.write_bytes(cut)
        status, out, _ = run(capsys, "store", "verify", path)
        assert (status, "damaged" in out, file.read_bytes()) == (1, True, cut)


def test_store_makes_no_store_where_there_is_none(tmp_path, capsys):
    status, _, err = run(capsys, "store", "show", tmp_path / "misspelt")
    assert (status, "no store" in err, list(tmp_path.iterdir())) == (2, True, [])
