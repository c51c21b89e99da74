"""Every route lists the same overruled values. The model is random, so the mask always overrules it."""

import json
from typing import Annotated

import pytest
from pydantic import Field

from guiderail import JsonSchema
from guiderail.cli import main

CHAT = [{"role": "user", "content": "Which code?"}]
CODE = {"type": "string", "pattern": "^[0-9]{3}$"}
SCHEMA = {"type": "object", "properties": {"code": CODE}, "required": ["code"]}


def rounded(places):
    return [place | {"probability": round(place["probability"], 3)} for place in places]


@pytest.mark.parametrize("search", [True, False])
def test_every_route_lists_the_same_values(api, tiny_sampler, tiny_client, tmp_path, capsys, search):
    settings, fields = {"temperature": 0, "search": search}, {"guided_json": SCHEMA, "search": search}
    result = tiny_client.generate(CHAT, JsonSchema(SCHEMA), **settings)
    [place] = result.overruled
    assert (place.path, place.text) == ("code", result.parsed["code"])
    assert 0.5 <= place.probability <= 1

    body = {"model": "any", "temperature": 0, "extra_body": fields}
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    flags = [f"--address={tiny_sampler.address}", f"--json-schema={tmp_path / 'schema.json'}", "--json"]
    flags += ["--temperature=0", "--search" if search else "--no-search"]
    assert main(["generate", *flags, CHAT[0]["content"]]) == 0
    printed = capsys.readouterr()
    assert 'overruled at "code"' in printed.err
    for listed in [
        map(vars, [*tiny_client.stream(CHAT, JsonSchema(SCHEMA), **settings)][-1].result.overruled),
        api.chat.completions.create(messages=CHAT, **body).choices[0].overruled,
        [*api.chat.completions.create(messages=CHAT, stream=True, **body)][-1].choices[0].overruled,
        api.responses.create(input=CHAT, **body).overruled,
        json.loads(printed.out)["overruled"],
    ]:
        assert rounded(listed) == rounded([vars(place)])


def test_ask_names_a_bare_value_by_the_empty_path(tiny_client):
    answer = tiny_client.ask("Which code?", Annotated[str, Field(pattern=CODE["pattern"])], confidence=True)
    assert [(each.path, each.text) for each in answer.overruled] == [("", answer.value)]


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_say_which_tokens_were_forced_and_which_hold_an_overruled_value(api, tiny_client, stream):
    fields = {"temperature": 0, "logprobs": True, "extra_body": {"guided_json": SCHEMA}}
    reply = api.chat.completions.create(model="any", messages=CHAT, stream=stream, **fields)
    choices = [each.choices[0] for each in (reply if stream else [reply])]
    entries = [entry for choice in choices for entry in choice.logprobs.content]
    result = tiny_client.generate(CHAT, JsonSchema(SCHEMA), temperature=0, logprobs=True)
    forced = [entry.token for entry in entries if entry.forced]
    assert "code" in forced and len(forced) == result.forced_tokens
    masses = [score.masked_mass for score in result.scores]
    assert [entry.masked_mass for entry in entries] == pytest.approx(masses, abs=1e-3)
    [place] = choices[-1].overruled
    held = "".join(entry.token for entry in entries[place["token_start"] : place["token_end"]])
    assert held.strip(":} \t\r\n") == f'"{result.parsed["code"]}"'
