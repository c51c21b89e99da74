"""The request bodies. `api/http/body.py` has the rule for the fields that are not declared here."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, StrictInt, field_validator, model_validator

from sampler_service.api.http.body import Fields, Unsupported
from sampler_service.api.http.field_names import is_blank
from sampler_service.api.openai.chat_messages import ChatMessage
from sampler_service.api.openai.tools import Function, OfferedTool, ToolChoice
from sampler_service.core.errors import RequestError
from sampler_service.core.request import UNSET

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


def is_default(value: Any) -> bool:
    """Whether an effort leaves the choice to the model."""
    return is_blank(value) or value in ("default", "auto")


def is_plain_text(value: Any) -> bool:
    """Whether a format asks for nothing."""
    return is_blank(value) or value == "text"


def _is_empty_text(value: Any) -> bool:
    """The test for a field that holds a schema, since false and `{}` are schemas."""
    return bool(value == "")


def _as_stops(value: Any) -> Any:
    stops = value if isinstance(value, list) else [value]
    return [each for each in stops if not is_blank(each)]


Stops = Annotated[list[str], BeforeValidator(_as_stops)]
# Some clients number their users.
_Owner = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]

_NO_STATE = "this server keeps no state, so "
_WHOLE_HISTORY = _NO_STATE + "send the whole history each time: "
NEEDS_STATE = {
    "previous_response_id": Unsupported(
        _WHOLE_HISTORY + "leave previous_response_id unset, and set store: false (in openai-agents, use a "
        "Session or result.to_input_list(); in LangChain, use_previous_response_id=False)"
    ),
    "conversation": Unsupported(
        _WHOLE_HISTORY + "leave conversation unset, and set store: false (in openai-agents, use a local "
        "Session in place of conversation_id)"
    ),
    "background": Unsupported(_NO_STATE + "a reply cannot be fetched later: set background: false"),
}


class NamedSchema(Fields):
    name: str = ""
    description: str = ""
    strict: bool = True  # every schema is held strictly
    definition: Any = Field(alias="schema")


class ResponseFormat(Fields):
    """Servers agree on `type`, but each has its own field for the schema, the pattern or the grammar."""

    unset_by = {
        **dict.fromkeys(["json_schema", "pattern", "grammar"], is_blank),
        **dict.fromkeys(["schema", "value"], _is_empty_text),
    }

    type: Literal["text", "json_object", "json", "json_schema", "regex", "grammar", "structural_tag"]
    json_schema: NamedSchema | None = None  # OpenAI's chat
    definition: Any = Field(default=None, alias="schema")  # OpenAI's responses, and llama.cpp
    value: Any = None  # TGI
    pattern: str | None = None  # Together
    grammar: str | None = None  # Fireworks
    name: str = ""
    description: str = ""
    strict: bool = True
    # A structural tag's, which its compiler checks.
    format: Any = None
    structures: Any = None
    triggers: Any = None


class StructuredOutputs(Fields):
    unset_by = {
        **dict.fromkeys(["json_object", "regex", "choice", "grammar", "structural_tag"], is_blank),
        "json": lambda value: value is False or value == "",
    }

    json_schema: Any = Field(None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    structural_tag: Any = None
    whitespace_pattern: str | None = None
    disable_any_whitespace: bool = False
    disable_additional_properties: Literal[False] = False
    disable_fallback: bool = False  # there is none
    any_order: bool = False
    exact: bool = False
    longest_match: bool = False


class StreamOptions(Fields):
    include_usage: bool = False


class CallerBody(Fields):
    """What every route takes. Requests share cached prompts only if they agree in who is calling."""

    model: str = ""
    user: _Owner = ""
    safety_identifier: _Owner = ""
    prompt_cache_key: _Owner = ""
    cache_salt: _Owner = ""

    @property
    def salt(self) -> str:
        owners = [self.user, self.safety_identifier, self.prompt_cache_key]
        return json.dumps([self.cache_salt, *owners]) if any(owners) else self.cache_salt


class Body(CallerBody):
    """What the routes that generate take."""

    # These ask for another text, or for more in the reply than the text.
    unsupported: ClassVar[Mapping[str, Unsupported]] = {
        **dict.fromkeys(
            [
                *(
                    "echo",
                    "suffix",
                    "include_stop_str_in_output",
                    "no_stop_trim",
                    "ignore_eos",
                    "ban_eos_token",
                ),
                *("use_beam_search", "watermarking", "lora", "lora_path", "chat_template", "prompt_embeds"),
                *("return_tokens_as_token_ids", "return_token_ids", "return_token_offsets", "return_tokens"),
                *("return_prompt_text", "return_hidden_states", "prompt_logprobs", "logprob_token_ids"),
            ],
            Unsupported(),
        ),
        "best_of": Unsupported("this server does not support it: ask for n samples, and choose", (1,)),
        "n_cmpl": Unsupported("this server calls it n", (1,)),
        "n_probs": Unsupported("this server calls it logprobs", (0,)),
        "modalities": Unsupported("this server writes only text", (["text"],)),
        "audio": Unsupported("this server writes only text"),
        **dict.fromkeys(["images", "image_data"], Unsupported("this server reads only text")),
        **NEEDS_STATE,
    }
    harmless = frozenset({"prediction"})
    unset_by = {
        **dict.fromkeys(["guided_regex", "guided_choice", "guided_grammar", "structural_tag"], is_blank),
        **dict.fromkeys(["structured_outputs", "grammar", "regex", "ebnf"], is_blank),
        **dict.fromkeys(["guided_json", "json_schema"], _is_empty_text),
        "response_format": is_plain_text,
        "format": lambda value: value in (False, "", {}, "text", {"type": "text"}),
    }

    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = 1
    max_tokens: int | None = None
    min_tokens: int = 0
    stop: Stops = []
    stop_token_ids: list[int] = []
    skip_special_tokens: bool = True
    add_special_tokens: bool | None = None
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: dict[int, float] = {}
    seed: int | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")
    structured_outputs: StructuredOutputs | None = None
    guided_json: Any = None
    guided_regex: str | None = None
    guided_choice: list[str] | None = None
    guided_grammar: str | None = None
    structural_tag: Any = None
    guided_whitespace_pattern: str | None = None
    json_schema: Any = None  # llama.cpp and SGLang
    grammar: str | None = None  # llama.cpp
    regex: str | None = None  # SGLang
    ebnf: str | None = None  # SGLang
    format: Any = None  # Ollama: "json", or a schema
    finish_in_budget: bool | None = None
    stop_loops: bool = True
    search: bool | None = None
    quote_from: str | None = None
    choice_probabilities: bool = False

    def formats(self) -> dict[str, ResponseFormat]:
        """Return each format that the body gives, by its place."""
        return {"response_format": self.response_format}

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _from_pairs(cls, value: Any) -> Any:
        """llama.cpp's clients send a list of pairs, in which false bans a token."""
        if isinstance(value, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in value):
            return {str(token): -100 if bias is False else bias for token, bias in value}
        return value


class CompletionBody(Body):
    unsupported = {
        **Body.unsupported,
        **dict.fromkeys(
            ["messages", "tools", "functions", "reasoning_marker", "reasoning_tokens"],
            Unsupported("it needs /v1/chat/completions"),
        ),
        "function_call": Unsupported("it needs /v1/chat/completions", ("auto", "none")),
    }
    unset_by = {**Body.unset_by, "logprobs": is_blank}

    prompt: list[str | tuple[StrictInt, ...]] = Field(min_length=1)
    logprobs: int | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_prompts(cls, value: Any) -> Any:
        is_one = isinstance(value, str) or (isinstance(value, list) and value and isinstance(value[0], int))
        return [value] if is_one else value


class ChattingBody(Body):
    """What chat completions and responses both take."""

    unset_by = {**Body.unset_by, "tool_choice": is_blank}
    variables = frozenset({"chat_template_kwargs"})

    tools: list[OfferedTool] = []
    tool_choice: ToolChoice = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    top_logprobs: int = 0
    schema_in_prompt: bool | None = None
    chat_template_kwargs: dict[str, Any] = {}
    include_reasoning: bool = True
    thinking_token_budget: int | None = None
    reasoning_marker: str | None = None
    reasoning_tokens: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_blocking(cls, data: Any) -> Any:
        """Moderation is hosted, and so is passed over, unless the caller relies on it to block text."""
        match data:
            case {"moderation": {"policy": {"input": {"mode": "block"}} | {"output": {"mode": "block"}}}}:
                raise RequestError("moderation: this server has none, so it cannot block", field="moderation")
        return data

    def token_limit(self, name: str) -> int | None:
        """Return the limit that is given as `max_tokens`, or under the route's own name for it."""
        limits = {self.max_tokens, getattr(self, name)} - {None, UNSET}
        if len(limits) > 1:
            raise RequestError(f"max_tokens and {name} differ", field=name)
        return next(iter(limits), None)


class ChatBody(ChattingBody):
    unsupported = {
        **Body.unsupported,
        **dict.fromkeys(
            ["system", "system_prompt", "instructions"],
            Unsupported("give it as a message with the role system"),
        ),
    }
    unset_by = {**ChattingBody.unset_by, "function_call": is_blank, "reasoning_effort": is_default}

    messages: list[ChatMessage] = Field(min_length=1)
    functions: list[Function] = []  # this and the next are the legacy forms of `tools` and `tool_choice`
    function_call: ToolChoice | None = None
    max_completion_tokens: int | None = None
    logprobs: bool = False
    reasoning_effort: Effort | None = None
    documents: list[dict[str, str]] | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
