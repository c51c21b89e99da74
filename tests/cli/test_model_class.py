"""`--json-schema module:Class`, which every command with a constraint takes."""

import json
import sys
from pathlib import Path

import pytest

from guiderail.cli import main
from guiderail.cli.batch.class_digest import class_digest
from guiderail.cli.model_class import class_from

SHOP = """
from pydantic import BaseModel, field_validator

print("loading")
LIMIT = 3

class Order(BaseModel):
    is_paid: bool

    @field_validator("is_paid")
    @classmethod
    def check(cls, is_paid):
        raise ValueError("the shop is closed")
"""


@pytest.mark.parametrize(("path", "reference"), [("shop", "shop:Order"), ("src/shop", "src/shop.py:Order")])
def test_a_class_is_a_schema(write_module, capsys, path, reference):
    write_module(path, SHOP)
    assert main(["check", "--json", "--json-schema", reference, '{"is_paid": true}']) == 0
    assert json.loads(capsys.readouterr().out)["matches"]
    assert main(["check", "--json-schema", reference, '{"is_paid": 3}']) == 1


@pytest.mark.parametrize("name", ["email", "calendar", "mailbox", "shop.v2"])
def test_a_file_may_have_any_name_and_hides_no_library(write_module, name):
    library = sys.modules.get(name)
    Path(f"{name}.py").write_text(SHOP)
    for reference in [f"{name}.py:Order", *[f"{name}:Order"] * name.isidentifier()]:
        assert [*class_from(reference).model_fields] == ["is_paid"]
        assert sys.modules.get(name) is library


def test_a_file_with_a_colon_in_its_name_is_still_a_file(write_module):
    Path("shop:Order").write_text('{"type": "integer"}')
    assert main(["check", "--json-schema", "shop:Order", "3"]) == 0


@pytest.mark.parametrize(
    ("code", "reference", "cause"),
    [
        (SHOP, "shoq:Order", "there is no module shoq in "),
        (SHOP, "shoq.orders:Order", "there is no module shoq.orders in "),
        (SHOP, "shoq.py:Order", "there is no file shoq.py"),
        (SHOP, "shop.py", "name the class in it too, as in shop.py:MyClass"),
        (SHOP, "shop:Ordre", "shop.py has no class Ordre; its Pydantic classes are Order"),
        (SHOP, "shop:LIMIT", "shop:LIMIT is not a Pydantic class"),
        ("class Order: ...", "shop:Order", "derive a record from pydantic.BaseModel"),
        ("\nimport shoq", "shop:Order", "shop.py, line 2): ModuleNotFoundError: No module named 'shoq'"),
        ("\nclass Order(:", "shop:Order", "SyntaxError: invalid syntax (shop.py, line 2)"),
        ("raise SystemExit(0)", "shop:Order", "importing shop failed"),
        (SHOP.replace("bool", '"Missing"'), "shop:Order", "Pydantic cannot make a schema of Order"),
    ],
)
def test_a_bad_reference_is_explained(write_module, capsys, code, reference, cause):
    write_module("shop", code)
    assert main(["check", "--json-schema", reference, "{}"]) == 2
    assert cause in capsys.readouterr().err


def test_generate_runs_the_validators(write_module, tiny_sampler, capsys):
    write_module("shop", SHOP)
    assert main(["generate", "--address", tiny_sampler.address, "--json-schema", "shop:Order", "Paid?"]) == 1
    printed = capsys.readouterr()
    assert ([*json.loads(printed.out)], "the shop is closed" in printed.err) == (["is_paid"], True)


def test_the_digest_covers_a_validator_in_another_module(write_module):
    def digest(rule):
        write_module("rules", f"def check(count):\n    return {rule}\n")
        write_module(
            "shop",
            "from typing import Annotated\nimport pydantic, rules\n"
            "class Order(pydantic.BaseModel):\n"
            "    counts: list[Annotated[int, pydantic.AfterValidator(rules.check)]]\n",
        )
        return class_digest(class_from("shop:Order"))

    assert digest("count") == digest("(count)  # as it is") != digest("count + 1")


def test_the_digest_leaves_out_a_default_that_differs_in_each_run(write_module):
    def digest():
        write_module(
            "shop",
            "import pydantic, uuid\nclass Order(pydantic.BaseModel):\n    run: uuid.UUID = uuid.uuid4()\n",
        )
        return class_digest(class_from("shop:Order"))

    assert digest() == digest()
