"""Lists from long sources, against a real sampler with a small context that lists people by rule."""

import json
from itertools import pairwise
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, RootModel

from guiderail import AnswerError, ConstraintError, JsonSchema, Quote, ServiceError
from guiderail.cli import main
from harness.services import wait_until

CITIES = ["Oslo", "Lima", "Cairo"]
PEOPLE = [(f"Ann{number} Lee{number}", CITIES[number % 3]) for number in range(40)]
NAMES = [name for name, _ in PEOPLE]
FILLER = "Nothing was said about anybody here. "


def written(people, between="\n", gap="\n"):
    return between.join(f"Name: {name}{gap}City: {city}" for name, city in people)


TEXT = written(PEOPLE[:20]) + f"\n\n{FILLER * 40}\n\n" + written(PEOPLE[20:])
PROMPT = f"List the people: {TEXT}"


class Person(BaseModel, frozen=True):
    name: Quote
    city: Quote


class People(BaseModel):
    people: list[str] = []


def test_a_long_source_gives_one_list_in_order_with_offsets_into_the_whole(call_reader):
    answer = call_reader("ask", PROMPT, list[Person], quote_from=TEXT, detailed=True)
    assert [(each.name, each.city) for each in answer.value] == PEOPLE
    for each in answer.value:  # each city is the occurrence that is beside the name
        assert TEXT[each.name.start : each.city.end] == f"{each.name}\nCity: {each.city}"
    assert (answer.pieces[0][0], answer.pieces[-1][1]) == (0, len(TEXT)) and len(answer.pieces) > 5
    assert all(later[0] < earlier[1] for earlier, later in pairwise(answer.pieces))
    assert len(json.loads(answer.result.text)["answer"]) == 40 and answer.result.prompt_tokens > 3 * 512


def test_many_sources_are_each_read_in_pieces_even_one_call_at_a_time(call_reader):
    texts = [written(PEOPLE[:25]), written(PEOPLE[:1]), FILLER * 80]
    lists = call_reader("ask_many", ["List the people."] * 3, list[str], source=texts, concurrency=1)
    assert lists == [NAMES[:25], NAMES[:1], []]


def test_batch_reads_a_long_cell_in_pieces_once_its_column_is_named_as_the_source(reader_sampler, tmp_path):
    rows, schema = tmp_path / "in.jsonl", tmp_path / "names.json"
    rows.write_text(json.dumps({"text": TEXT}))
    schema.write_text('{"type": "array", "items": {"type": "string"}}')

    def written_row(output, *flags):
        common = f"--address={reader_sampler.address}", f"--json-schema={schema}"
        main(["batch", str(rows), f"--output={tmp_path / output}", *common, *flags])
        return json.loads((tmp_path / output).read_text())

    assert "--source" in written_row("whole.jsonl", "--prompt=List the people: {text}")["error"]
    assert written_row("pieces.jsonl", "--prompt=List the people.", "--source={text}")["answer"] == NAMES


def test_a_short_source_that_the_prompt_has_by_chance_is_still_shown(reader):
    assert reader.ask('List lines such as "Name: Ann".', list[str], source="Name: An") == ["Ann", "An"]


def test_the_source_may_be_in_any_message_and_stripped_there(reader):
    chat = [{"role": "system", "content": "List the people."}, {"role": "user", "content": TEXT}]
    padded = f"\n\n  {TEXT}\n"
    names = reader.ask(chat, list[Quote], source=padded)
    assert [padded[each.start : each.end] for each in names] == NAMES


def test_a_source_past_the_samplers_limit_on_quotes_is_read(reader):
    text = written(PEOPLE[:1]) + " " * 200_000 + written(PEOPLE[1:2])
    assert [each.start for each in reader.ask("List.", list[Quote], source=text)] == [6, text.index("Ann1")]


def test_a_person_who_really_occurs_twice_is_listed_twice_unless_items_are_unique(reader):
    text = written([*PEOPLE[:25], PEOPLE[0]])
    names = reader.ask("List.", list[Quote], source=text)
    assert names == [*NAMES[:25], NAMES[0]] and names[-1].start == text.rindex(NAMES[0])
    unique = JsonSchema({"type": "array", "items": {"type": "string"}, "uniqueItems": True})
    assert reader.ask("List.", unique, source=text) == NAMES[:25]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (set[str], set(NAMES)),
        (tuple[str, ...], tuple(NAMES)),
        (list[str] | None, NAMES),
        (RootModel[list[str]], RootModel[list[str]](NAMES)),
        (People, People(people=NAMES)),
        (Annotated[list[str], Field(min_length=40, max_length=40)], NAMES),
        (Annotated[list[str], AfterValidator(lambda names: [names[-1], len(names)])], [NAMES[-1], 40]),
    ],
    ids=["set", "tuple", "optional", "root", "record", "bounds", "validator"],
)
def test_the_type_holds_for_the_whole_list_and_not_for_a_piece(reader, wanted, expected):
    assert reader.ask(PROMPT, wanted, source=TEXT) == expected


@pytest.mark.parametrize(("bound", "words"), [({"maxItems": 39}, "most 39"), ({"minItems": 41}, "least 41")])
def test_a_whole_list_outside_its_bounds_is_refused_and_not_trimmed(reader, bound, words):
    with pytest.raises(AnswerError, match=f"have 40 items, and the type takes at {words}") as caught:
        reader.ask(PROMPT, JsonSchema({"type": "array", "items": {"type": "string"}} | bound), source=TEXT)
    assert json.loads(caught.value.text)["answer"] == NAMES


@pytest.mark.parametrize("finish_in_budget", [None, True])
def test_a_piece_whose_reply_is_cut_short_is_cut_again(reader, finish_in_budget):
    settings = {"source": TEXT, "detailed": True, "finish_in_budget": finish_in_budget}
    usual, tight = (reader.ask(PROMPT, list[str], max_tokens=most, **settings) for most in (None, 70))
    assert usual.value == tight.value == NAMES
    assert len(tight.pieces) > len(usual.pieces) and not tight.result.budget_narrowed


def test_a_reply_that_is_cut_off_however_small_the_piece_is_an_error(reader):
    with pytest.raises(AnswerError, match=r"limit max_tokens\. It was for only characters \d+ to"):
        reader.ask(PROMPT, list[str], source=TEXT, max_tokens=15)


def test_a_source_is_read_whole_if_it_fits_with_its_reply(reader):
    def pieces(count, **settings):
        answer = reader.ask("List.", list[Person], source=written(PEOPLE[:count]), detailed=True, **settings)
        assert [each.name for each in answer.value] == NAMES[:count]
        return len(answer.pieces)

    assert pieces(9) == 0 and pieces(9, piece_size=200) > 1
    assert pieces(20) > 1  # the prompt fits, but the reply does not
    with pytest.raises(AnswerError, match="max_tokens"):
        pieces(9, max_tokens=40)


def test_only_the_piece_with_a_refused_item_is_asked_again(reader):
    def capitalized(city):
        assert city.istitle(), "a city starts with a capital"
        return city

    class Checked(BaseModel):
        name: str
        city: Annotated[str, AfterValidator(capitalized)]

    text = written([*PEOPLE[:9], (NAMES[9], "oslo")])
    with pytest.raises(AnswerError, match=r"9\.city = 'oslo': a city starts"):
        reader.ask("List.", list[Checked], source=text, piece_size=200)
    answer = reader.ask("List.", list[Checked], source=text, piece_size=200, retries=1, detailed=True)
    assert [(each.name, each.city) for each in answer.value] == PEOPLE[:10]
    assert len(answer.failed_attempts) == 1


def test_a_refusal_of_the_whole_list_is_not_asked_again(reader):
    def short(names):
        assert len(names) < 30, "too many"

    with pytest.raises(AnswerError, match=r"(?s)too many.*about the whole list") as caught:
        reader.ask(PROMPT, Annotated[list[str], AfterValidator(short)], source=TEXT, retries=2)
    assert len(caught.value.failed_attempts) == 1


@pytest.mark.parametrize(
    ("prompt", "wanted", "settings", "words"),
    [
        (PROMPT, list[str], {}, "pass source=text"),
        (PROMPT, Person, {"quote_from": TEXT}, "Only a list can be read"),
        (PROMPT, tuple[str, str], {"source": TEXT}, "Only a list can be read"),
        (PROMPT.replace("\n", " "), list[Person], {"quote_from": TEXT}, "must hold quote_from exactly"),
        (FILLER * 80, list[str], {"source": TEXT}, "too long even without its source"),
    ],
    ids=["no source", "a record", "a pair", "a changed source", "a long instruction"],
)
def test_what_cannot_be_read_in_pieces_says_what_to_do(reader, prompt, wanted, settings, words):
    with pytest.raises(ServiceError, match=words) as caught:
        reader.ask(prompt, wanted, **settings)
    assert caught.value.limit == "max_context"


def test_settings_that_do_not_go_together_are_refused(reader):
    for wanted, settings, kind, words in [
        (list[Quote], {"source": "a", "quote_from": "a"}, TypeError, "not both"),
        (list[str], {"source": b"a"}, TypeError, "a source is text, not bytes"),
        (list[str], {"quote_from": "a"}, ConstraintError, "pass source"),
        (list[str], {"source": "a", "piece_size": 5}, ValueError, "200 or more"),
        (list[str], {"piece_size": 500}, ConstraintError, "piece_size needs"),
        (int, {"source": "a", "piece_size": 500}, ConstraintError, "piece_size needs"),
        (bool, {"source": "a", "question": "Is it?"}, ConstraintError, "source would have no effect"),
    ]:
        with pytest.raises(kind, match=words):
            reader.ask("List.", wanted, **settings)


def test_pieces_run_together_and_one_failure_cancels_the_others(call_reader, reader_sampler):
    def cancelled():
        return reader_sampler.metric("guiderail_sampler_requests_total", outcome="cancelled")

    # The first two pieces never end, so the third is only reached if they run together.
    before, text = cancelled(), f"{'hang ' * 36}\n\n" * 2 + FILLER * 6 + written(PEOPLE[:5])
    with pytest.raises(AnswerError, match="max_tokens"):
        call_reader("ask", "List.", list[str], source=text, piece_size=200, max_tokens=15)
    wait_until(lambda: cancelled() >= before + 2)
