"""What a caller asks of the sampler, free of protobuf, HTTP and torch.

Each class checks itself when it is made, and raises `RequestError`. What depends on the model or on
the operator's limits is checked by `Sampler.submit`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from guiderail.constraints import Choice, Constraint, JsonSchema, ShapedReply, StructuralTag
from guiderail.replies.tools import INPUT, Offer
from sampler_service.core.errors import RequestError

MAX_TOP_LOGPROBS = 20
MAX_STOP_STRINGS = 16
MAX_OPTION_TOKENS = 1024  # in an option whose probability is asked for
MAX_MARKER_SIZE = 256  # characters in a marker or a stop string
GREEDY_BELOW = 1e-5  # dividing by a smaller temperature could overflow
UNSET = -1  # how the clients of llama.cpp, Ollama and vLLM ask for no limit
ROLES = ("system", "developer", "user", "assistant", "tool")


def _require_range(name: str, value: float | None, low: float, high: float | None = None) -> None:
    # Written so that NaN fails.
    if value is not None and not (value >= low and (high is None or value <= high)):
        span = f"at least {low}" if high is None else f"from {low} to {high}"
        raise RequestError(f"{name} must be {span}, not {value}", field=name)


def _require_text(name: str, *texts: str) -> None:
    for text in texts:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            message = f"{name} has a lone surrogate at position {error.start}, which UTF-8 cannot encode"
            raise RequestError(message, field=name) from None


def _require_marker(name: str, marker: str) -> None:
    _require_text(name, marker)
    if not 1 <= len(marker) <= MAX_MARKER_SIZE:
        message = f"{name} must have 1 to {MAX_MARKER_SIZE} characters, not {len(marker)}"
        raise RequestError(message, field=name)


@dataclass(frozen=True)
class ToolCall:
    """A call that the assistant made earlier in the chat. `arguments` is JSON text."""

    name: str
    arguments: str = "{}"
    id: str = ""

    def __post_init__(self) -> None:
        _require_text("messages", self.name, self.arguments, self.id)

    @classmethod
    def custom(cls, name: str, text: str, id: str) -> ToolCall:
        return cls(name, json.dumps({INPUT: text}, ensure_ascii=False), id)


@dataclass(frozen=True)
class Message:
    """One turn of a chat. A turn of the role `tool` is the result of the call `tool_call_id`."""

    role: str
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    reasoning: str = ""

    def __post_init__(self) -> None:
        _require_text("messages", self.content, self.tool_call_id, self.reasoning)
        if self.role not in ROLES:
            message = f"a message's role must be one of {', '.join(ROLES)}, not {self.role[:40]!r}"
            raise RequestError(message, field="messages")


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a token is sampled from those that the mask allows. The defaults change nothing."""

    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0  # 0 is off
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0  # on the tokens of the prompt and the output
    frequency_penalty: float = 0.0  # this and the next: on the tokens of the output
    presence_penalty: float = 0.0
    logit_bias: tuple[tuple[int, float], ...] = ()  # added to those tokens' logits
    seed: int | None = None

    def __post_init__(self) -> None:
        _require_range("temperature", self.temperature, 0, 100)
        _require_range("top_k", self.top_k, 0)
        _require_range("top_p", self.top_p, 0, 1)
        _require_range("min_p", self.min_p, 0, 1)
        _require_range("repetition_penalty", self.repetition_penalty, 0.01, 100)
        _require_range("frequency_penalty", self.frequency_penalty, -2, 2)
        _require_range("presence_penalty", self.presence_penalty, -2, 2)
        for _, bias in self.logit_bias:
            _require_range("logit_bias", bias, -100, 100)
        _require_range("seed", self.seed, -(2**63), 2**64 - 1)

    @property
    def is_greedy(self) -> bool:
        """Whether the settings leave only the likeliest token."""
        return self.temperature < GREEDY_BELOW or self.top_k == 1 or self.top_p == 0 or self.min_p == 1


@dataclass(frozen=True)
class Reasoning:
    """Free text first, and then always the answer.

    The free text ends at `marker`, at an EOS, or after any `max_tokens` tokens. The request's own
    `max_tokens` does not count it. If the model did not write the marker, it is written for it.
    """

    marker: str | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.marker is not None:
            _require_marker("reasoning.marker", self.marker)
        _require_range("reasoning.max_tokens", self.max_tokens, 1)


@dataclass(frozen=True, kw_only=True)
class Request:
    """One generation. It has either a raw `prompt`, as text or as token ids, or chat `messages`."""

    prompt: str | tuple[int, ...] | None = field(default=None, repr=False)
    messages: tuple[Message, ...] = field(default=(), repr=False)
    offer: Offer = field(default_factory=Offer, repr=False)
    template_variables: Mapping[str, Any] = field(default_factory=dict, repr=False)
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    add_special_tokens: bool | None = None  # None: unless a chat template has written them
    constraint: Constraint | None = field(default=None, repr=False)
    sampling: Sampling = Sampling()
    n: int = 1
    max_tokens: int | None = None  # lowered to what the context and the limits leave; None: all of that
    default_max_tokens: int | None = None  # in place of an unset `max_tokens`, if the context has room for it
    min_tokens: int = 0  # before free text may end
    finish_in_budget: bool | None = None  # None: as False, but a limit in which no match fits is refused
    stop_loops: bool = True  # end a reply that only repeats itself
    search: bool | None = None  # for a value that the mask overruled; None: if the back end can
    stop: tuple[str, ...] = field(default=(), repr=False)  # this and the next end only free text
    stop_token_ids: tuple[int, ...] = ()
    skip_special_tokens: bool = True  # those that no constraint names
    reasoning: Reasoning | None = None
    thinking_token_budget: int | None = None  # for the model's own thought, within `max_tokens`
    token_healing: bool | None = None  # None: on when a constraint directly follows a raw prompt
    jump_forward: bool = True
    schema_in_prompt: bool | None = None  # None: in a chat whose messages do not have the schema already
    schema_description: str = field(default="", repr=False)  # what the answer is for, shown with the schema
    logprobs: bool = False  # a `TokenScore` for each token
    top_logprobs: int = 0  # this many alternatives in each; implies `logprobs`
    choice_probabilities: bool = False
    scored_replies: tuple[str, ...] = field(default=(), repr=False)  # score these texts, and generate none
    quote_from: str | None = field(default=None, repr=False)  # what strings with "x-quote" are pieces of
    cache_salt: str = field(default="", repr=False)  # only requests with one salt share cached prefixes
    id: str = ""  # for logs; requests that share one also share a turn in the batch

    def __post_init__(self) -> None:
        for name in ("max_tokens", "thinking_token_budget"):
            if getattr(self, name) == UNSET:
                object.__setattr__(self, name, None)
        self._check_prompt()
        _require_text("an option", *self.scored_replies)
        _require_range("n", self.n, 1)
        _require_range("max_tokens", self.max_tokens, 1)
        _require_range("default_max_tokens", self.default_max_tokens, 1)
        _require_range("min_tokens", self.min_tokens, 0, self.max_tokens)
        _require_range("thinking_token_budget", self.thinking_token_budget, 0)
        _require_range("top_logprobs", self.top_logprobs, 0, MAX_TOP_LOGPROBS)
        if len(self.stop) > MAX_STOP_STRINGS:
            raise RequestError(f"stop takes {MAX_STOP_STRINGS} strings at most", field="stop")
        for stop in self.stop:
            _require_marker("stop", stop)
        self._check_combinations()

    @property
    def scored_options(self) -> tuple[str, ...]:
        """The texts whose probabilities `Finish.options` is to give."""
        if self.choice_probabilities and isinstance(self.constraint, Choice):
            return tuple(self.constraint.options)
        return self.scored_replies

    @property
    def prompt_size(self) -> int:
        """Characters in all that goes into the prompt."""
        texts = [
            json.dumps(self.template_variables) if self.template_variables else "",
            self.schema_description,
            *self.scored_replies,
        ]
        for message in self.messages:
            texts += [message.role, message.content, message.tool_call_id, message.reasoning]
            texts += [call.name + call.arguments + call.id for call in message.tool_calls]
        texts += [
            tool.name + tool.description + tool.parameters + tool.definition for tool in self.offer.tools
        ]
        return len(self.prompt or "") + sum(map(len, texts))

    def _check_prompt(self) -> None:
        if self.prompt is not None and self.messages:
            raise RequestError("give a prompt or messages, not both", field="prompt")
        if not self.prompt and not self.messages:
            raise RequestError("the prompt is empty: give some text, or chat messages", field="prompt")
        _require_text("prompt", self.prompt if isinstance(self.prompt, str) else "")

    def _check_combinations(self) -> None:
        guided, is_chat = self.constraint is not None, bool(self.messages)
        is_schema, is_choice = isinstance(self.constraint, JsonSchema), isinstance(self.constraint, Choice)
        is_whole = isinstance(self.constraint, StructuralTag | ShapedReply)
        thinks = self.reasoning is not None or self.thinking_token_budget is not None
        offered, continues = bool(self.offer.tools), self.continue_final_message
        faults = [
            ("tools", offered and not is_chat, "need chat messages, not a raw prompt"),
            (
                "tool_choice",
                is_whole and self.offer.is_required,
                "cannot ask for a call beside a structural tag",
            ),
            ("chat_template_kwargs", self.template_variables and not is_chat, "needs chat messages"),
            (
                "continue_final_message",
                continues and self.add_generation_prompt,
                "needs add_generation_prompt false",
            ),
            ("min_tokens", self.min_tokens and (guided or offered or thinks), "is for unguided text"),
            (
                "thinking_token_budget",
                self.reasoning and self.thinking_token_budget is not None,
                "cannot go with reasoning",
            ),
            ("token_healing", self.token_healing and is_chat, "is for a raw prompt, not messages"),
            ("token_healing", self.token_healing and self.reasoning, "cannot come before reasoning"),
            ("schema_in_prompt", self.schema_in_prompt and not is_schema, "needs a JSON Schema constraint"),
            ("schema_in_prompt", self.schema_in_prompt and not is_chat, "needs chat messages"),
            (
                "quote_from",
                self.quote_from is not None and not (guided or offered),
                'needs a constraint or a tool that has a string with "x-quote"',
            ),
            ("choice_probabilities", self.choice_probabilities and not is_choice, "needs a choice"),
            ("choice_probabilities", self.choice_probabilities and self.reasoning, "cannot follow reasoning"),
            ("choice_probabilities", self.choice_probabilities and offered, "cannot go with tools"),
        ]
        for name, found, reason in faults:
            if found:
                raise RequestError(f"{name} {reason}", field=name)
