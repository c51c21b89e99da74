"""The official test suite and MaskBench's schemas, from the folder that GUIDERAIL_CORPUS names.

`official_baseline.json` has, for each file of the suite, how many tests get the suite's verdict, and the
cause of each group's misses. A cause is a phrase of docs/json-schema.md. Counts may only rise.

That folder holds `json_schema_test_suite/draft2020-12/` and `maskbench_quarter.jsonl.gz`, whose lines each
have a `name`, a `schema` and its `tests`.
"""

import gzip
import json
import os
import random
from itertools import islice
from pathlib import Path

import pytest

import guiderail
from guiderail import ConstraintError, JsonSchema
from tests.matching import accepts, index_of
from tests.schema.judge import faults
from tests.schema.walks import JSON_PIECES, walk

CORPUS = os.environ.get("GUIDERAIL_CORPUS")
EVERY = int(os.environ.get("GUIDERAIL_CORPUS_EVERY", "15"))  # 1 takes all of MaskBench's schemas
BASELINE = json.loads((Path(__file__).parent / "official_baseline.json").read_text("utf-8"))

needs_corpus = pytest.mark.skipif(not CORPUS, reason="GUIDERAIL_CORPUS is not set")


def suite_files():
    folder = Path(CORPUS) / "json_schema_test_suite" / "draft2020-12"
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*.json"))}


def accepted(group, any_order):
    """Return the verdict on each of a group's tests. A refused schema accepts nothing."""
    try:
        index = index_of(JsonSchema(group["schema"], any_order=any_order, exact=True))
    except ConstraintError:
        return [False] * len(group["tests"])
    texts = [json.dumps(test["data"], ensure_ascii=False) for test in group["tests"]]
    return [accepts(index, text.encode(errors="backslashreplace").decode()) for text in texts]


@needs_corpus
def test_official_suite():
    files = suite_files()
    assert files.keys() == BASELINE.keys()
    for name, path in files.items():
        right, missed = 0, set()
        for number, group in enumerate(json.loads(path.read_text("utf-8"))):
            verdicts = zip(group["tests"], accepted(group, False), accepted(group, True), strict=True)
            for test, in_order, in_any_order in verdicts:
                assert test["valid"] or not (in_order or in_any_order), (name, group["description"], test)
                right += in_any_order == test["valid"]
                missed |= set() if in_any_order == test["valid"] else {number}
        explained = {number for groups in BASELINE[name].get("missed", {}).values() for number in groups}
        assert missed <= explained, name
        assert right >= BASELINE[name]["right"], name


def test_every_cause_in_the_baseline_is_documented():
    manual = (Path(__file__).parents[2] / "docs" / "json-schema.md").read_text("utf-8")
    causes = {cause for entry in BASELINE.values() for cause in entry.get("missed", {})}
    assert causes and [cause for cause in causes if cause not in manual] == []


def real_schemas(first, every):
    with gzip.open(Path(CORPUS) / "maskbench_quarter.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in islice(lines, first, None, every)]


@needs_corpus
@pytest.mark.parametrize("every", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_98_percent_of_real_schemas_are_right_and_no_invalid_instance_passes(every):
    """A schema is right if it compiles and each instance, in its own order of keys, gets its verdict."""
    rows, missed = real_schemas(0, every), []
    for row in rows:
        try:
            index = index_of(JsonSchema(row["schema"], exact=True))
        except ConstraintError:
            missed.append(row["name"])
            continue
        verdicts = [
            (test["valid"], accepts(index, json.dumps(test["data"], ensure_ascii=False)))
            for test in row["tests"]
        ]
        assert (False, True) not in verdicts, f"{row['name']} accepts an invalid instance"
        if (True, False) in verdicts:
            missed.append(row["name"])
    assert rows and len(missed) <= 0.02 * len(rows), missed


@needs_corpus
@pytest.mark.parametrize("any_order", [False, True])
def test_real_schemas_stop_invalid_instances_and_give_valid_walks(any_order):
    rows = real_schemas(int(any_order), EVERY)
    rng = random.Random(0)
    compiled = 0
    for row in rows:
        try:
            index = guiderail.compile(
                JsonSchema(row["schema"], any_order=any_order, exact=any_order), JSON_PIECES
            )
        except ConstraintError:
            continue
        compiled += 1
        for test in row["tests"]:
            assert test["valid"] or not accepts(index, json.dumps(test["data"], ensure_ascii=False)), row[
                "name"
            ]
        for spare_tokens in (0, 30, 200):
            text = walk(index, rng, spare_tokens)
            assert not faults(row["schema"], text), (row["name"], text)
    assert compiled >= 0.95 * len(rows)
