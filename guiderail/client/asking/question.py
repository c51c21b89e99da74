"""A type and its settings, which can be asked of many prompts. `benchmarks.accuracy` chose each default."""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar, cast

from guiderail.client.asking import schemas
from guiderail.client.asking.fields import ALTERNATIVES, Chances, Field, Path
from guiderail.client.requests import Prompt, Settings, build_request
from guiderail.client.results import FinishReason, Result, read_result
from guiderail.constraints import Choice, Constraint, JsonSchema, ShapedReply
from guiderail.constraints.quote import SOURCE_KEY
from guiderail.constraints.schema_text import dump_schema, parse_json
from guiderail.errors import AnswerError, ConstraintError, GuiderailError
from guiderail.limits import DEFAULT_LIMITS
from guiderail.v1.sampler_pb2 import GenerateRequest, GenerateResponse

Value = TypeVar("Value")
Item: TypeAlias = tuple[Prompt, str | None]  # with its source

DEFAULT_CONCURRENCY = 64
_MAX_TOKENS, _REASONING_TOKENS = 1024, 512
_LEAST_QUOTE_CONFIDENCE = 0.3

_FORM = "Reply with JSON that is valid under this JSON Schema."
_FORM_AFTER_REASONS = "Work the answer out in your own words. It is then to be given under this JSON Schema."
_OMISSIONS = " Leave out what is not known."
_REMINDER = f'Reply in JSON, with the best option under the key "{schemas.ANSWER}".'
_REASONS_FIRST = "Think step by step."


@dataclass(frozen=True)
class Answer(Generic[Value]):
    """A value, and how likely the model found it.

    Attributes:
        confidence: The probability of the whole value.
        field_confidence: That of each field, by its path: "city", or "items.0.price".
        result: The reply, with its text, reasoning and counts.
    """

    value: Value
    confidence: float
    field_confidence: dict[str, float]
    result: Result = field(repr=False)


class Question:
    """Thread-safe. Raises `ConstraintError` for a type that has no JSON Schema."""

    def __init__(
        self, wanted: Any, settings: Mapping[str, Any], *, is_scored: bool, has_source: bool
    ) -> None:
        given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        self.timeout: float | None = given.get("timeout")
        self._reasons = given.pop("reason", False)
        self._least: float | None = given.pop("min_confidence", None)
        if self._least is not None and not 0 <= self._least <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, not {self._least}")
        self._constraint: Constraint | None = wanted if isinstance(wanted, Constraint) else None
        self._schema: Any = None
        self._is_wrapped = self._is_plain = self._has_quotes = False
        self._notes = "", ""  # for the system's turn, and for the end of the user's
        if isinstance(wanted, Choice):
            self._take_schema(JsonSchema({"enum": [*wanted.options]}))
        elif isinstance(wanted, JsonSchema):
            self._take_schema(wanted)
        elif isinstance(wanted, str | dict | bool):
            raise ConstraintError("ask takes a type or a constraint: for a schema, pass JsonSchema(schema)")
        elif self._constraint is None and wanted is not str:
            self._take_schema(JsonSchema(wanted))
        if not given.pop("schema_in_prompt", True):
            self._notes = "", ""

        defaults: dict[str, Any] = {"temperature": 0}
        if self._reasons and (self._constraint or given.get("tools")):
            marker = "\n\nThe final answer" + ", in JSON" * (self._schema is not None) + ":\n"
            defaults |= {"reasoning_marker": marker, "reasoning_tokens": _REASONING_TOKENS}
        elif self._reasons:
            raise ValueError("reason=True needs a type other than str, whose reply is free text already")
        self._gives_answer = is_scored
        self._is_scored = is_scored or self._may_prune()
        if self._is_scored:
            given["top_logprobs"] = max(given.get("top_logprobs", 0), ALTERNATIVES)
        self._settings = cast(Settings, defaults | given)
        self._require_source(has_source)
        self.request("?", None)  # which refuses a bad keyword

    def request(self, prompt: Prompt, source: str | None) -> GenerateRequest:
        settings = self._settings | {"quote_from": source}
        request = build_request(_with_notes(prompt, *self._notes), self._constraint, 1, settings)
        request.default_max_tokens = _MAX_TOKENS
        return request

    def _require_source(self, is_given: bool) -> None:
        if self._has_quotes and not is_given:
            raise ConstraintError('the type has a Quote, or a string with "x-quote", so quote_from is needed')
        if is_given and self._is_plain and not (self._has_quotes or self._settings.get("tools")):
            raise ConstraintError('quote_from needs a type with a Quote, or a string with "x-quote"')

    def read(self, response: GenerateResponse) -> Any:
        """Return the value, or if it `is_scored` the `Answer`. Raises `AnswerError`."""
        answer = self._answer(read_result(response.samples[0], self._constraint))
        return answer if self._gives_answer else answer.value

    def _answer(self, result: Result) -> Answer[Any]:
        if result.finish_reason == FinishReason.LENGTH:
            raise AnswerError("the reply was cut off at max_tokens", text=result.text)
        if result.budget_narrowed and "max_tokens" not in self._settings:
            warnings.warn("a reply was ended early to fit its budget; max_tokens allows more", stacklevel=4)
        if self._schema is not None and not result.tool_calls:
            return self._read_json(result)
        value = result.parsed if isinstance(self._constraint, ShapedReply) else result.calls or result.text
        return Answer(value, Chances(result).whole(), {}, result)

    def _take_schema(self, wanted: JsonSchema) -> None:
        self._validate: Callable[..., Any] = lambda text, context: json.loads(text)
        if isinstance(wanted.schema, str | dict | bool):
            text = wanted.text
        else:
            from guiderail.constraints.model_schema import adapted  # it loads Pydantic

            adapter, written = adapted(wanted.schema)
            self._validate, text = adapter.validate_json, dump_schema(written, DEFAULT_LIMITS)
        schema = parse_json(text)
        dump_schema(schema, DEFAULT_LIMITS)  # which refuses one too deep to walk
        schema = schemas.closed(schema)
        outer, self._is_plain = schemas.wrapped(schema), schemas.is_plain(schema)
        self._schema, self._is_wrapped = outer or schema, outer is not None
        parts = schemas.parts(self._schema)
        self._has_quotes = any(part.get("x-quote") is True for part in parts)
        # In the schema's order, a model that begins with a later key has lost the optional ones before it.
        has_optional = any(map(schemas.optional_keys, parts))
        self._constraint = replace(wanted, schema=self._schema, any_order=wanted.any_order or has_optional)
        self._notes = self._describe(has_optional)

    def _describe(self, has_optional: bool) -> tuple[str, str]:
        shown = schemas.shown(self._schema)
        value = shown["properties"][schemas.ANSWER] if self._is_wrapped else {}
        text = json.dumps(shown, ensure_ascii=False)
        if self._reasons:
            return (
                ("", "") if value.keys() == {"type"} else (f"{_FORM_AFTER_REASONS}\n{text}", _REASONS_FIRST)
            )
        is_choice = any("enum" in each for each in schemas.branches(value, shown))
        return f"{_FORM}{_OMISSIONS * has_optional}\n{text}", _REMINDER * is_choice

    def _may_prune(self) -> bool:
        if not (self._is_plain and (self._has_quotes if self._least is None else self._least)):
            return False
        return any(schemas.optional_keys(part) or _is_nullable(part) for part in schemas.parts(self._schema))

    def _read_json(self, result: Result) -> Answer[Any]:
        text, root = result.text, Field.read(result.text)
        root = root.inner[0] if self._is_wrapped else root
        chances: dict[Path, float] = {}
        changes: dict[Path, str | None] = {}
        if self._is_scored:
            scores = Chances(result)
            for leaf in root.leaves():
                own = schemas.at(self._schema, leaf.path) if self._is_plain else []
                is_quote = text[leaf.start] == '"' and any(each.get("x-quote") is True for each in own)
                chances[leaf.path] = scores.of(leaf, is_quote=is_quote)
                least = _LEAST_QUOTE_CONFIDENCE * is_quote if self._least is None else self._least
                if own and chances[leaf.path] < least and text[leaf.start : leaf.end] != "null":
                    changes |= self._without(leaf.path, own)

        def answer(changes: dict[Path, str | None]) -> Answer[Any]:
            value = self._validate(root.written(text, changes), context={SOURCE_KEY: result.quotes})
            kept = {path[self._is_wrapped :]: each for path, each in chances.items() if path not in changes}
            named = {".".join(map(str, path)): chance for path, chance in kept.items() if path}
            return Answer(value, math.prod(kept.values(), start=1.0), named, result)

        if changes:
            with suppress(Exception):  # a validator may need what was left out
                return answer(changes)
        try:
            return answer({})
        except Exception as error:  # a validator may raise anything
            raise AnswerError(f"the reply {text[:300]!r} is refused: {error}", text=text) from error

    def _without(self, path: Path, own: list[schemas.Schema]) -> dict[Path, str | None]:
        """Return the change that leaves a member out or makes it null, if the schema allows either."""
        if not path or isinstance(name := path[-1], int):
            return {}
        holders = schemas.at(self._schema, path[:-1])
        declared = [each["properties"][name] for each in holders if name in each.get("properties", {})]
        if declared and not any(name in each.get("required", ()) for each in holders):
            return {path: None}
        takes_null = [any(map(_is_nullable, schemas.branches(each, self._schema))) for each in declared]
        return {path: "null"} if takes_null and all(takes_null) else {}


def _is_nullable(part: schemas.Schema) -> bool:
    kinds = part.get("type")
    return "null" in (kinds if isinstance(kinds, list) else [kinds]) and not {"enum", "const"} & part.keys()


def _with_notes(prompt: Prompt, first: str, last: str) -> Prompt:
    """The schema goes in the system's turn, where all the prompts of a batch share its cache."""
    if not isinstance(prompt, str | Sequence):
        raise TypeError(f"a prompt is text or a list of messages, not {type(prompt).__name__}")
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}] * bool(prompt)
    messages = [*prompt]
    if not messages or not all(isinstance(each, Mapping) for each in messages):
        return messages  # which is refused
    if last and messages[-1].get("role") == "user":
        messages[-1] = _extended(messages[-1], last)
    if first and messages[0].get("role") in ("system", "developer"):
        messages[0] = _extended(messages[0], first)
    elif first:
        messages.insert(0, {"role": "system", "content": first})
    return messages


def _extended(message: Mapping[str, Any], note: str) -> Mapping[str, Any]:
    content = message.get("content")
    return {**message, "content": f"{content}\n\n{note}"} if isinstance(content, str) else message


def items_of(prompts: Iterable[Prompt], sources: str | Iterable[str] | None) -> list[Item]:
    if isinstance(prompts, str):
        raise TypeError("ask_many takes a list of prompts; for one, call ask")
    prompts = [*prompts]
    own = [sources] * len(prompts) if sources is None or isinstance(sources, str) else [*sources]
    if len(own) != len(prompts):
        raise ValueError(f"quote_from has {len(own)} sources for {len(prompts)} prompts")
    return [*zip(prompts, own, strict=True)]


def as_outcome(error: Exception) -> GuiderailError:
    """Return one item's failure, or raise it if it is the constraint's, and so every item's."""
    if isinstance(error, ConstraintError) and (error.pointer, error.position) != (None, None):
        raise error
    if isinstance(error, GuiderailError):
        return error
    failure = GuiderailError(f"the prompt cannot be sent: {error}")
    failure.__cause__ = error
    return failure


def at_least_one(concurrency: int) -> int:
    if concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, not {concurrency}")
    return concurrency
