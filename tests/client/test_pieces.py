"""Cutting a source, and merging the pieces' replies. These need no sampler."""

import json
import math
import random
import re
from itertools import pairwise
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter

from guiderail import AnswerError, Quote
from guiderail.client.asking.answering import answering
from guiderail.client.asking.items import question_and_sources
from guiderail.client.asking.lists import ListShape
from guiderail.client.asking.pieces.cutting import Span, cut
from guiderail.client.asking.plans import Run
from guiderail.constraints.quote import Placements
from guiderail.v1 import sampler_pb2 as wire


def pieces_of(text, size):
    return [piece.of(text) for piece in cut(text, Span(0, len(text)), size)]


def test_pieces_cover_any_text_within_their_size():
    rng = random.Random(0)
    for _ in range(200):
        bits = rng.sample(["a", "word ", "End. ", "\nx", "\n\nx", "字", "。", "\r\nx", "x" * 90], 3)
        text, size = "".join(rng.choices(bits, k=300)), rng.randrange(130, 600)
        pieces = cut(text, Span(0, len(text)), size)
        assert (pieces[0].start, pieces[-1].end) == (0, len(text))
        assert all(piece.size <= size for piece in pieces)
        assert all(one.start < other.start < one.end < other.end for one, other in pairwise(pieces))


@pytest.mark.parametrize(
    "unit",
    [
        "One. Two\nThree.\n\n",
        "One. Two\r\nThree.\r\n\r\n",
        "Row 1. a, b\n",
        "We met Dr. J. Lee, a vet. ",
        "A line that\nis wrapped. ",
        "这是一句话。",
        "word ",
    ],
)
def test_cuts_fall_at_the_strongest_boundary(unit):
    assert all(piece == unit * piece.count(unit) for piece in pieces_of(unit * 200, 300))


def read(text, wanted, model, size=200, longest_reply=math.inf, **settings):
    """Run `ask` with a function, from a piece to its list, in place of a sampler."""
    settings |= {"source": text, "piece_size": size, "detailed": True}
    question, source = question_and_sources(wanted, settings, is_scored="min_confidence" in settings)
    run = Run(answering(question, [], source))
    while run.ready:
        [step] = run.take(1)
        if step.call.method == "GetModel":
            run.resume(step, wire.GetModelResponse(context_length=10_000))
            continue
        items = model(*(each.content for each in step.call.request.messages))
        sample = wire.Sample(text=json.dumps({"answer": items}))
        is_whole = len(sample.text) <= longest_reply
        sample.finish.reason = wire.FINISH_REASON_STOP if is_whole else wire.FINISH_REASON_LENGTH
        for character in sample.text:  # the model is sure of everything but a question mark
            sample.scores.add(token=character.encode(), logprob=math.log(0.25 if character == "?" else 1))
        for number, item in enumerate(items):
            sample.finish.overruled.add(path=f"answer.{number}", text=str(item))
        run.resume(step, wire.GenerateResponse(samples=[sample]))
    return run.value


NAMES = [f"Ann{number} van Lee{number}" for number in range(60)]


@pytest.mark.parametrize("size", range(200, 260, 7))
def test_a_name_that_a_cut_halves_leaves_no_fragment(size):
    def model(piece):
        return [each.strip() for each in piece.split("and") if each.strip(" .")]

    answer = read(" and ".join(NAMES), list[str], model, size)
    assert answer.value == NAMES
    assert [(each.path, each.text) for each in answer.overruled] == [(str(n), v) for n, v in enumerate(NAMES)]


@pytest.mark.parametrize("size", range(200, 260, 7))
def test_a_record_that_a_cut_halves_is_taken_from_the_piece_that_saw_all_of_it(size):
    def model(piece):
        found = re.finditer(r"(?:Who (\w+)\n?)?(?:Age (\d+))?", piece)
        return [{"who": each[1] or "nobody", "age": int(each[2] or 0)} for each in found if each[0]]

    people = [{"who": f"Ann{number}", "age": 20 + number % 7} for number in range(60)]
    text = "\n".join(f"Who {each['who']}\nAge {each['age']}" for each in people)
    assert read(text, list[dict], model, size).value == people


def test_confidence_and_left_out_have_the_paths_of_the_whole_list():
    class Guess(BaseModel):
        name: str
        code: str | None

    def model(piece):
        names = re.findall(r"Ann\d+ van Lee\d+", piece)
        return [{"name": name, "code": {NAMES[7]: "??", NAMES[50]: "?"}.get(name, "x")} for name in names]

    answer = read(" ".join(f"{name} came." for name in NAMES), list[Guess], model, min_confidence=0.1)
    doubts = {path: chance for path, chance in answer.field_confidence.items() if chance < 1}
    assert (
        doubts == pytest.approx({"7.code": 1 / 16, "50.code": 1 / 4}) and len(answer.field_confidence) == 120
    )
    assert [*answer.left_out] == ["7.code"] and answer.value[7].code is None
    assert answer.confidence == pytest.approx(1 / 4)
    assert read("Nobody came. " * 50, list[Guess], model, min_confidence=0.1).confidence == 1


def test_equal_items_are_kept_as_often_as_the_source_has_them():
    numbers = random.Random(0).choices([5, 5, 5, 7, 1200.5], k=150)
    text = " ".join(f"Paid {number:,}." for number in numbers)

    def model(piece):
        return [float(each.replace(",", "")) for each in re.findall(r"Paid (\S+)\.", piece)]

    assert read(text, list[float], model).value == numbers


def test_a_models_repeats_and_disorder_are_undone():
    def model(piece):
        return re.findall(r"Ann\d+ van Lee\d+", piece)[::-1] * 2

    assert read(" ".join(f"{name} came." for name in NAMES), list[str], model).value == NAMES


def test_verdicts_that_happen_to_be_in_the_text_are_neither_dropped_nor_moved():
    ratings = [1, 3, 3, 3, 2, 4, 1, 4, 2, 5]
    text = "Some words. " * 9 + "It took 3 days." + " " * 200
    assert read(text, list[int], lambda piece: ratings).value == ratings
    assert read(text, list[int], lambda piece: [3, 3]).value == [3, 3]


def test_one_retry_mends_a_refused_item_in_both_pieces_that_saw_it():
    def untitled(name):
        assert not name.startswith("Dr"), "leave out titles"
        return name

    def model(piece, reply="", correction=""):
        refused = [int(index) for index in re.findall(r'"(\d+)"', correction)]
        names = re.findall(r"(?:Dr )?Ann\d+ van Lee\d+", piece)
        return [name.removeprefix("Dr ") if index in refused else name for index, name in enumerate(names)]

    text = " ".join(f"Then Dr {name} came." for name in NAMES)
    assert read(text, list[Annotated[str, AfterValidator(untitled)]], model, retries=1).value == NAMES


def test_an_item_that_only_one_of_two_pieces_lists_is_kept():
    seen = set()

    def model(piece):
        new = [each for each in re.findall(r"Ann\d+ van Lee\d+", piece) if each not in seen]
        seen.update(new)
        return new

    assert read(" ".join(f"Then {name} came." for name in NAMES), list[str], model).value == NAMES


@pytest.mark.parametrize(
    "reword", [str.upper, lambda name: ", ".join(name.split()[::-1]), lambda name: name[::-1]]
)
def test_reworded_items_are_not_doubled(reword):
    def model(piece):
        return [*map(reword, re.findall(r"Ann\d+ van Lee\d+", piece))]

    text = " ".join(f"Then {name} came." for name in NAMES)
    assert read(text, list[str], model, 400).value == [*map(reword, NAMES)]


def test_labels_are_read_without_overlap():
    def model(piece):
        return [each == "Good" for each in re.findall("Good|Poor", piece)]

    moods = random.Random(0).choices([True, False], k=100)
    text = "\n".join("Good film." if mood else "Poor film." for mood in moods)
    assert read(text, list[bool], model).value == moods


def test_an_item_longer_than_the_overlap_is_read_again_whole_or_else_refused():
    def model(piece):
        return re.findall(r"[A-Z]\d+(?: [A-Z]\d+)*", piece)

    def passage(words):
        return " ".join(f"W{number}" for number in range(words))

    assert read(f"{'so ' * 40}{passage(50)}{' so' * 90}", list[str], model).value == [passage(50)]
    text = f"{'so ' * 40}{passage(200)}{' so' * 90}"
    assert read(text, list[str], model).value == [passage(200)]
    with pytest.raises(AnswerError, match="characters 120 to 1009 of the source is too long for one piece"):
        read(text, list[str], model, longest_reply=500)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "contains": {"const": 1}},
        {"type": "array", "prefixItems": [{}]},
        {"type": "array", "items": {"$ref": "#"}},
        {"anyOf": [{"type": "array"}, {"type": "string"}]},
        {"properties": {"a": {"type": "array"}, "b": {"type": "array"}}},
        {"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}},
        True,
    ],
)
def test_a_schema_whose_parts_do_not_add_up_is_no_list(schema):
    assert ListShape.of(schema) is None


def test_one_text_quoted_from_several_places_keeps_each_place_under_a_union():
    class Dog(BaseModel):
        name: Quote
        barks: bool

    class Cat(BaseModel):
        model_config = ConfigDict(str_strip_whitespace=True)
        name: Quote

    pets = [{"name": "Rex"}, {"name": "Rex", "barks": True}, {"name": "Rex"}, {"name": " Tom"}]
    quotes = [Quote.at(pet["name"], 10 * number) for number, pet in enumerate(pets)]
    with Placements(quotes) as context:
        value = TypeAdapter(list[Dog | Cat]).validate_json(json.dumps(pets), context=context)
    assert [pet.name.start for pet in value] == [0, 10, 20, 31]
