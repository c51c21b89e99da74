"""The masks of a Pydantic class allow what people write, and only what the class's own validation passes."""

import json
import random
import warnings
from datetime import date, datetime, timedelta
from enum import Enum
from typing import Annotated, Literal

import pydantic as p
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, create_model

import guiderail
from guiderail import ConstraintError, JsonSchema
from guiderail.constraints import subschemas
from guiderail.constraints.model_schema import model_schema
from guiderail.constraints.shown import as_shown
from tests.matching import accepts, index_of
from tests.schema.model_types import (
    ADDRESSES,
    AFTER,
    BEFORE,
    CASES,
    NUMBERS,
    STRINGS,
    TIMES,
    Camel,
    Cat,
    having,
    read_from,
    record,
)
from tests.schema.walks import JSON_PIECES, walk


class Shade(Enum):
    DARK = "dark"


def is_valid(model, text):
    try:
        model.model_validate_json(text)
    except (p.ValidationError, TypeError):  # a late check raises TypeError for a value of another type
        return False
    return True


def assert_verdicts(model, index, key, allowed, refused):
    for value, verdict in [*[(each, True) for each in allowed], *[(each, False) for each in refused]]:
        text = json.dumps({key: value}, ensure_ascii=False)
        assert (is_valid(model, text), accepts(index, text)) == (verdict, verdict), text


@pytest.mark.parametrize("name", CASES)
def test_masks_agree_with_the_class(name):
    case = CASES[name]
    model = case.model()
    index = guiderail.compile(JsonSchema(model), JSON_PIECES)
    assert_verdicts(model, index, "x", case.allowed, case.refused)
    rng = random.Random(0)
    texts = [walk(index, rng, spare_tokens) for spare_tokens in [0, 3, 10, 40, 100] * 3]
    assert [text for text in texts if not is_valid(model, text)] == []


def test_a_model_reads_no_generated_pattern():
    for name, case in CASES.items():
        shown = json.dumps(as_shown(model_schema(case.model())))
        assert len(shown) < 1200 and '"x-' not in shown and "(?:" not in shown, name


REPORTED = [
    ("url", p.HttpUrl, "https://deploy-preview-7--shop.netlify.app/cart", "shop"),
    ("link", p.AnyHttpUrl, "http://r3---sn-4g5e.example.net/xn--a", "example.net"),
    ("starts", datetime, "2027-05-04T19:30:00", "2027-05-04T25:00:00"),
    ("due", having(date, ge=date(2027, 1, 1), le=date(2027, 12, 31)), "2027-03-03", "2023-03-03"),
    ("wait", having(timedelta, lt=timedelta(hours=3)), "PT2H59M", "PT180M"),
    ("stars", having(int, BEFORE, ge=1, le=5), 4, 9),
    ("currency", having(str, p.BeforeValidator(str.strip), pattern="^[A-Z]{3}$"), "NOK", "kroner"),
    ("email", p.EmailStr, "mira@holt.org", "mira@intranet"),
]


@pytest.mark.parametrize(("key", "annotation", "good", "bad"), REPORTED)
def test_reported_faults(key, annotation, good, bad):
    model = create_model("Model", **{key: annotation})
    assert_verdicts(model, index_of(JsonSchema(model)), key, [good], [bad])


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"any_order": True}])
def test_an_alias_path_is_what_must_be_written(options):
    model = record(town=Annotated[str, Field(validation_alias=AliasPath("address", "town"))])
    index = index_of(JsonSchema(model, **options))
    assert accepts(index, '{"address": {"town": "Graz"}}') and not accepts(index, '{"town": "Graz"}')


@pytest.mark.parametrize(
    ("annotation", "reason"),
    [
        (having(dict[Literal[1, 2], int], min_length=1), "reads no JSON key"),
        (dict[having(int, multiple_of=7), int], "multiple_of=7 cannot be enforced"),
        (having(float, AFTER, multiple_of=0.1), "refuses most multiples"),
        (having(p.HttpUrl, pattern="org"), "pattern='org' cannot be enforced"),
        (having(p.Base64Str, pattern="a"), "pattern='a' cannot be enforced"),
        (having(date, gt=date(2020, 1, 1), lt=date(2020, 1, 2)), "no value is within its bounds"),
        (p.Json[p.Json[int]], "one Json"),
        (p.Json[having(set[int], min_length=2)], "a set's length"),
        (Literal[Shade.DARK], "accepts none of"),
        (type[int], "cannot spell a class"),
    ],
)
def test_what_no_mask_can_keep_valid_is_refused_by_its_field(annotation, reason):
    with pytest.raises(ConstraintError, match=f"the field 'odd': .*{reason}"):
        index_of(JsonSchema(record(fine=int, odd=annotation)))


@pytest.mark.parametrize(
    ("annotation", "empty", "full"),
    [
        (dict[Literal[1, 2], int], {}, {"1": 1}),
        (dict[tuple[int, int], int], {}, {"[1,2]": 1}),
        (set[Cat], [], [{}]),
    ],
)
def test_a_collection_that_can_hold_nothing_stays_empty_with_a_warning(annotation, empty, full):
    model = record(odd=annotation)
    with pytest.warns(UserWarning, match="the field 'odd' will always be empty"):
        index = index_of(JsonSchema(model))
    assert_verdicts(model, index, "odd", [empty], [full])


def test_an_optional_field_that_json_cannot_spell_is_left_out():
    model = record(shade=(Literal[Shade.DARK], Shade.DARK), size=(int, 0))
    index = index_of(JsonSchema(model))
    assert accepts(index, '{"size": 1}') and not accepts(index, '{"shade": "dark"}')


def test_a_model_reads_bounds_descriptions_and_the_first_alias():
    model = record(
        due=having(date, ge=date(2027, 1, 1), description="The deadline."),
        starts=datetime,
        code=having(str, AFTER, pattern=r"^\w+$"),
        mail=read_from(p.EmailStr, AliasChoices("e-mail", "mail")),
    )
    shown = as_shown(model_schema(model))["properties"]
    assert {
        key: {word: each[word] for word in each.keys() - {"title", "type"}} for key, each in shown.items()
    } == {
        "due": {"format": "date", "formatMinimum": "2027-01-01", "description": "The deadline."},
        "starts": {"format": "date-time-local"},
        "code": {"pattern": r"^\w+$"},
        "e-mail": {"format": "email"},
    }


def test_a_hook_still_finds_the_properties_of_a_class_with_aliases():
    def hook(schema):
        schema["properties"]["seatCount"]["maximum"] = 9

    class Coach(Camel, json_schema_extra=hook):
        seat_count: int

    index = index_of(JsonSchema(Coach))
    assert accepts(index, '{"seat_count": 9}') and not accepts(index, '{"seat_count": 10}')


def test_schemas_stay_plain_enough_for_ask_to_wrap_them_and_leave_fields_out():
    cases = (
        NUMBERS | TIMES | STRINGS | ADDRESSES | {name: CASES[name] for name in ("patterned keys", "choices")}
    )
    assert [name for name, case in cases.items() if not subschemas.is_plain(model_schema(case.model()))] == []


def test_a_card_number_has_the_length_of_its_brand():
    with warnings.catch_warnings(action="ignore"):  # Pydantic has deprecated the type
        index = index_of(JsonSchema(record(card=p.PaymentCardNumber)))
    assert accepts(index, '{"card": "4242424242424242"}') and not accepts(index, '{"card": "42424242424242"}')


def test_a_class_that_writes_its_own_schema_keeps_it():
    class Fixed(BaseModel):
        @classmethod
        def model_json_schema(cls):
            return {"const": 1}

    assert JsonSchema(Fixed).text == '{"const":1}'
