"""The request bodies. As in OpenAI's API, null means unset and an unknown field is an error."""

from __future__ import annotations

import json
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BeforeValidator,
    Field,
    StrictInt,
    field_validator,
    model_validator,
)

from sampler_service.api.http.body import Echoed, Fields
from sampler_service.core.errors import RequestError

# Fields that cannot change the text.
_WITHOUT_EFFECT = {
    *("metadata", "store", "service_tier", "prediction"),
    *("prompt_cache_options", "prompt_cache_retention", "guided_decoding_backend"),
    *("request_id", "session_id", "stream_interval"),
}
_MEDIA = "image_url", "image", "input_image", "input_audio", "audio_url", "video_url", "file", "input_file"
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


def as_parts(value: Any) -> Any:
    for part in value if isinstance(value, list) else ():
        if isinstance(part, dict) and (kind := part.get("type")) in _MEDIA:
            raise ValueError(f"this server reads only text, not {kind} parts")
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


class NamedSchema(Fields):
    name: str = ""
    description: str = ""
    strict: bool = True  # every schema is held strictly
    definition: Any = Field(alias="schema")


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema", "structural_tag"]
    json_schema: NamedSchema | None = None
    # A structural tag's, which its compiler checks.
    format: Any = None
    structures: Any = None
    triggers: Any = None


class StructuredOutputs(Fields):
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
    include_obfuscation: bool = False
    continuous_usage_stats: Literal[False] = False


class CallerBody(Fields):
    """What every route takes. Requests share cached prompts only if they agree in who is calling."""

    model: str = ""
    user: str = ""
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    cache_salt: str = ""

    @property
    def salt(self) -> str:
        owners = [self.user, self.safety_identifier, self.prompt_cache_key]
        return json.dumps([self.cache_salt, *owners]) if any(owners) else self.cache_salt


class Body(CallerBody):
    """What the routes that generate take. The `neutral` fields are accepted only if they ask for nothing."""

    neutral: ClassVar[dict[str, Any]] = {
        **dict.fromkeys(
            ["echo", "use_beam_search", "include_stop_str_in_output", "ignore_eos", "watermarking"], False
        ),
        **dict.fromkeys(["return_tokens_as_token_ids", "return_token_ids", "return_token_offsets"], False),
        **dict.fromkeys(["return_weight_versions", "return_prompt_text", "return_mm_kwargs"], False),
        **{name: {} for name in ("media_io_kwargs", "mm_processor_kwargs", "vllm_xargs")},
        **{name: [] for name in ("bad_words", "logprob_token_ids")},
        "best_of": 1,
        "length_penalty": 1,
        "priority": 0,
        "routed_experts_prompt_start": 0,
        "suffix": "",
        "modalities": ["text"],
        "mm_payload": "tensors",
        "spaces_between_special_tokens": True,
        "verbosity": "medium",
    }

    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = 1
    max_tokens: int | None = None
    min_tokens: int = 0
    stop: list[str] = []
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
    finish_in_budget: bool | None = None
    stop_loops: bool = True
    search: bool | None = None
    quote_from: str | None = None
    choice_probabilities: bool = False

    @model_validator(mode="before")
    @classmethod
    def _drop_harmless(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name in cls.neutral.keys() & data.keys():
            if data[name] not in (None, cls.neutral[name]):
                message = (
                    f"{name}: this server does not support it, and takes only {json.dumps(cls.neutral[name])}"
                )
                raise RequestError(message, field=name)
        return {k: v for k, v in data.items() if k not in _WITHOUT_EFFECT and k not in cls.neutral}

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


class CompletionBody(Body):
    prompt: list[str | tuple[StrictInt, ...]] = Field(min_length=1)
    logprobs: int | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_prompts(cls, value: Any) -> Any:
        is_one = isinstance(value, str) or (isinstance(value, list) and value and isinstance(value[0], int))
        return [value] if is_one else value


class TextPart(Echoed):
    type: Literal["text"]
    text: str


class CalledFunction(Echoed):
    name: str
    arguments: str = "{}"


class CalledCustom(Echoed):
    name: str
    input: str = ""


class MadeCall(Echoed):
    id: str = ""
    function: CalledFunction | None = None
    custom: CalledCustom | None = None


class ChatMessage(Echoed):
    role: str
    content: Annotated[list[TextPart], BeforeValidator(as_parts)] = []
    tool_calls: list[MadeCall] = []
    tool_call_id: str = ""
    reasoning: str = ""
    reasoning_content: str = ""


class ChattingBody(Body):
    """What chat completions and responses both take. `read_offer` checks the tools."""

    tools: list[Any] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    top_logprobs: int = 0
    schema_in_prompt: bool | None = None
    chat_template_kwargs: dict[str, Any] = {}
    include_reasoning: bool = True
    thinking_token_budget: int | None = None
    reasoning_marker: str | None = None
    reasoning_tokens: int | None = None


class ChatBody(ChattingBody):
    messages: list[ChatMessage] = Field(min_length=1)
    max_completion_tokens: int | None = None
    logprobs: bool = False
    reasoning_effort: Effort | None = None
    documents: list[dict[str, str]] | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
