"""Only a template or a raw prompt writes control tokens. A spelling in the caller's text stays text."""

import json
from collections import Counter

import pytest
from transformers import AutoTokenizer

from guiderail import JsonSchema, Vocabulary
from guiderail.replies.tools import read_offer
from harness.services import DISTILGPT2, GRANITE, SMOLLM2
from sampler_service.core.request import Message, Request, ToolCall
from sampler_service.text.chat import ChatFormat
from sampler_service.text.tokenizer import Tokenizer
from tests.replies.families import FAMILIES
from tests.sampler.scripted import tokenizer_of


class Prompts:
    def __init__(self, name):
        self.own, self.vocabulary = AutoTokenizer.from_pretrained(name), Vocabulary.from_pretrained(name)
        self.chat = ChatFormat(self.own, "", self.vocabulary.controls.values())
        self.tokenizer = Tokenizer(self.own.backend_tokenizer, self.vocabulary)

    def encode(self, request):
        text = self.chat.render(request, request.offer.tools)
        return self.tokenizer.encode_prompt(text, add_special_tokens=False)

    def controls_in(self, request):
        return Counter(token for token in self.encode(request) if token in self.vocabulary.controls)


def everywhere(text):
    """A request with `text` in each place that a caller can put text."""
    parameters = {"type": "object", "properties": {"a": {"type": "string", "description": text, text: 1}}}
    escaped = "".join(f"\\u{ord(letter):04x}" for letter in text)
    call = ToolCall("f", f'{{"a": "{escaped}", "{escaped}": 1}}', "abcdefgh1")
    return Request(
        messages=(
            Message("system", text),
            Message("user", text),
            Message("assistant", text, (call,), reasoning=text),
            Message("tool", text, tool_call_id=call.id),
            Message("user", f"Before{text}after"),
        ),
        offer=read_offer([{"name": "f", "description": text, "parameters": parameters}]),
        constraint=JsonSchema(parameters),
        schema_description=text,
        template_variables={"documents": [{"title": text, "text": text}]},
    )


@pytest.mark.parametrize("name", [SMOLLM2, GRANITE, DISTILGPT2, "google-t5/t5-small", *FAMILIES])
def test_no_text_of_the_callers_adds_a_control_token(name, tmp_path):
    if name in FAMILIES:
        tokenizer_of(name).save_pretrained(name := str(tmp_path))
    prompts = Prompts(name)
    spellings = [*prompts.vocabulary.controls.values()][:40]

    def known(counts):  # T5 has no braces, and writes them as its unknown token
        return {
            token: count
            for token, count in counts.items()
            if token != prompts.own.unk_token_id or "t5" not in name
        }

    insides = [each[1:-1] for each in spellings[:12] if not each[1:-1].isidentifier()]
    expected = known(prompts.controls_in(everywhere("text")))
    for text in [" ".join(spellings), *insides, spellings[-1][:-1]]:
        assert known(prompts.controls_in(everywhere(text))) == expected, text


@pytest.mark.parametrize("name", [SMOLLM2, GRANITE])
def test_a_spelling_gets_the_tokens_of_plain_text_and_the_rest_is_unchanged(name):
    prompts = Prompts(name)
    text = f"Stop at {prompts.own.eos_token}, or{prompts.own.eos_token}"
    frame = prompts.encode(Request(messages=(Message("user", "X"),)))
    at = frame.index(prompts.own.convert_tokens_to_ids("X"))
    plain = AutoTokenizer.from_pretrained(name).encode(
        text, add_special_tokens=False, split_special_tokens=True
    )
    assert prompts.encode(Request(messages=(Message("user", text),))) == frame[:at] + plain + frame[at + 1 :]
    assert (
        prompts.tokenizer.encode_prompt(text, add_special_tokens=False).count(prompts.own.eos_token_id) == 2
    )


def test_the_text_is_all_there():
    prompts, text = Prompts(DISTILGPT2), json.dumps({"end": "<|endoftext|> <|endoftext|>"})
    tokens = prompts.encode(Request(messages=(Message("user", text),)))
    assert prompts.vocabulary.decode(tokens).decode() == f"User: {text}\nAssistant:"
