import pytest
from transformers import AutoTokenizer

from guiderail import JsonSchema
from guiderail.replies.tools import Tool
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Message, Request, ToolCall
from sampler_service.text.chat import ChatFormat
from tests.sampler.rig import SMOLLM2

WEATHER = Tool("weather", "Today's weather", '{"type": "object", "properties": {"city": {"type": "string"}}}')
CALLED = (
    Message("user", "Rain in Zürich?"),
    Message("assistant", tool_calls=(ToolCall("weather", '{"city": "Zürich"}', "c1"),)),
    Message("tool", "dry", tool_call_id="c1"),
)


def chat_format(template=...):
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    if template is not ...:
        tokenizer.chat_template = template
    return ChatFormat(tokenizer)


def test_a_template_that_knows_no_tools_gets_them_as_plain_turns():
    text = chat_format().render(Request(messages=CALLED), [WEATHER])
    assert text.startswith("<|im_start|>system\nYou can call these functions:\n")
    assert "Today's weather" in text
    assert text.endswith(
        '<|im_start|>assistant\n<tool_call>\n{"name": "weather", "arguments": {"city": "Zürich"}}\n'
        "</tool_call><|im_end|>\n<|im_start|>user\n<tool_response>\ndry\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\n"
    )


def test_a_template_that_knows_tools_gets_them_as_data():
    template = (
        "{% for t in tools or [] %}[{{ t.function.name }}]{% endfor %}{% for m in messages %}{{ m.role }}="
        "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments.items() | list }}"
        "{% endfor %}{{ m.tool_call_id }}{{ m.content }};{% endfor %}"
    )
    text = chat_format(template).render(Request(messages=CALLED), [WEATHER])
    assert text == "[weather]user=Rain in Zürich?;assistant=weather[('city', 'Zürich')];tool=c1dry;"


def test_a_model_with_no_template_gets_a_transcript():
    messages = (Message("developer", "Be brief."), Message("user", "Hi"))
    assert (
        chat_format(None).render(Request(messages=messages), []) == "System: Be brief.\nUser: Hi\nAssistant:"
    )


def test_the_schema_joins_the_system_turn_or_the_first_if_the_template_has_none():
    schema = JsonSchema({"type": "string", "description": "a café's name"})
    request = Request(messages=(Message("user", "Hi"),), constraint=schema, schema_in_prompt=True)
    assert "a café's name\"}<|im_end|>\n<|im_start|>user\nHi" in chat_format().render(request, [])
    strict = chat_format(
        "{% for m in messages %}{% if m.role != 'user' %}{{ raise_exception('users only') }}{% endif %}"
        "<{{ m.content }}>{% endfor %}"
    )
    assert strict.render(request, []).endswith("a café's name\"}\n\nHi>")
    with pytest.raises(RequestError, match="users only"):
        strict.render(Request(messages=(Message("assistant", "Hi"),)), [])


def test_malformed_messages_are_refused():
    with pytest.raises(RequestError, match="role"):
        Message("wizard", "Hi")
    with pytest.raises(RequestError, match="lone surrogate at position 1"):
        Message("user", "a\udc00")


def test_a_message_that_is_continued_is_prompt_and_not_output(rig):
    options = {"max_tokens": 3, "temperature": 0}
    messages = (Message("user", "Count."), Message("assistant", "1, 2, 3,"))
    chat = rig.one(messages=messages, continue_final_message=True, add_generation_prompt=False, **options)
    assert chat.text == rig.one("User: Count.\nAssistant: 1, 2, 3,", **options).text
