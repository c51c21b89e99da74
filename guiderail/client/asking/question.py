"""A type and its settings, which can be asked of many prompts."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from guiderail.client.asking.answer import Answer, LeftOut
from guiderail.client.asking.fields import ALTERNATIVES, Chances, Field, Path, dotted
from guiderail.client.asking.leaving_out import may_leave_out, without
from guiderail.client.asking.lists import ListShape
from guiderail.client.asking.plans import Call, Plan
from guiderail.client.asking.retrying import problems_in, summary
from guiderail.client.asking.wrapping import lead_for, wrapped
from guiderail.client.requests import Prompt, Settings, as_chat, build_request
from guiderail.client.results import Result, read_result
from guiderail.constraints import Choice, Constraint, JsonSchema, Regex, ShapedReply, subschemas
from guiderail.constraints.quote import Placements, Quote
from guiderail.constraints.schema_text import dump_schema, parse_json
from guiderail.constraints.serialization import mentions
from guiderail.errors import AnswerError, BudgetError, ConstraintError, GuiderailError, ServiceError
from guiderail.limits import DEFAULT_LIMITS

SMALLEST_PIECE = 200  # characters; a piece of a source that is no longer than this is never cut again

# The fields of a request that all the prompts of a question share. The service calls the settings
# `reasoning_marker` and `reasoning_tokens` parts of its field `reasoning`.
_SHARED_FIELDS = Settings.__optional_keys__ - {"quote_from"} | {"reasoning"}


class Question:
    """Thread-safe. Raises `ConstraintError` for a type that has no JSON Schema.

    If it `has_source`, each prompt comes with a text. That is the caller's `source` if it `shows_source`, and
    else the caller's `quote_from`.
    """

    def __init__(
        self,
        wanted: Any,
        settings: Mapping[str, Any],
        *,
        is_scored: bool,
        has_source: bool,
        shows_source: bool = False,
    ) -> None:
        given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
        self.timeout: float | None = given.get("timeout")
        reasons, self._least = given.pop("reason", False), given.pop("min_confidence", 0)
        is_detailed = given.pop("detailed", False)
        self.retries: int = given.pop("retries", 0)
        if not isinstance(self.retries, int) or self.retries < 0:
            raise ValueError(f"retries must be a whole number, 0 or more, not {self.retries!r}")
        self.piece_size: int | None = given.pop("piece_size", None)
        self.shows_source, self.has_max_tokens = shows_source, "max_tokens" in given
        if "choice_probabilities" in given:
            raise TypeError("choice_probabilities is for generate: ask takes confidence=True")
        self._constraint: Constraint | None = wanted if isinstance(wanted, Constraint) else None
        self._schema: Any = None
        self._is_wrapped = self._is_plain = self._has_quotes = False
        self._lead = ""
        if isinstance(wanted, Choice):
            self._take_schema(JsonSchema({"enum": [*wanted.options]}))
        elif isinstance(wanted, JsonSchema):
            self._take_schema(wanted)
        elif isinstance(wanted, Regex) and not reasons:
            self._lead = lead_for(wanted.pattern)
            self._constraint = Regex(f"{self._lead}(?:{wanted.pattern})") if self._lead else wanted
        elif isinstance(wanted, str | dict | bool):
            raise ConstraintError("ask takes a type or a constraint: for a schema, pass JsonSchema(schema)")
        elif self._constraint is None and wanted is not str:
            self._take_schema(JsonSchema(wanted))
        if self._schema is None:
            given.pop("schema_in_prompt", None)

        defaults: dict[str, Any] = {"temperature": 0}
        if reasons and (self._constraint or given.get("tools")):
            marker = "\n\nThe final answer" + ", in JSON" * (self._schema is not None) + ":\n"
            defaults["reasoning_marker"] = marker
        elif reasons:
            raise ValueError("reason=True needs a type other than str, whose reply is free text already")
        self._check_least()
        self._gives_answer, self._is_scored = is_scored or is_detailed, is_scored or self._least > 0
        if self._is_scored:
            given["top_logprobs"] = max(given.get("top_logprobs", 0), ALTERNATIVES)
        self._settings = cast(Settings, defaults | given)
        self.list_shape = None if given.get("tools") else ListShape.of(self._schema)
        self._may_quote = bool(
            given.get("tools") or (self._constraint and mentions(self._constraint, "x-quote"))
        )
        self._require_source(has_source)
        self._check_piece_size(has_source)
        self.request("?", None)  # which refuses a bad keyword

    def request(self, prompt: Prompt, source: str | None, schema: Any = None, **changes: Any) -> Any:
        """Build a request. A `schema` takes the place of the type's, and `changes` that of some settings."""
        constraint = self._constraint
        if schema is not None and isinstance(constraint, JsonSchema):
            constraint = replace(constraint, schema=schema)
        changes["quote_from"] = source if self._may_quote else None
        return build_request(as_chat(prompt), constraint, 1, self._settings | cast(Settings, changes))

    def send(self, prompt: Prompt, source: str | None, schema: Any = None, **changes: Any) -> Plan[Result]:
        """Send the `request` for these arguments, and return its reply."""
        response = yield Call("Generate", self.request(prompt, source, schema, **changes))
        return read_result(response.samples[0], self._constraint)

    def returned(self, answer: Answer[Any]) -> Any:
        """Return the value, or the whole `Answer` if that was asked for."""
        if not self._gives_answer:
            return answer.value
        return answer if self._is_scored else replace(answer, confidence=math.nan)

    def answer(self, result: Result) -> Answer[Any]:
        """Turn a reply into a value. Raises `AnswerError`."""
        result.require_finished()
        if self._schema is not None and not result.tool_calls:
            quotes: dict[Path, Quote] = {(number,): each for number, each in enumerate(result.quotes)}
            return self.validated(result, self.chances(result), quotes)
        value = (
            result.parsed
            if isinstance(self._constraint, ShapedReply)
            else result.calls or result.text.removeprefix(self._lead)
        )
        overruled = [
            replace(
                each, text=each.text.removeprefix(self._lead), wanted=each.wanted.removeprefix(self._lead)
            )
            for each in result.overruled
        ]
        return Answer(value, Chances(result).whole(), {}, result, overruled=overruled)

    def outcome(self, error: Exception) -> GuiderailError:
        """Return one item's failure. Raise it if it is the constraint's or a setting's, and so all items'."""
        if (
            (isinstance(error, BudgetError) and not self._has_quotes)
            or (isinstance(error, ConstraintError) and (error.pointer, error.position) != (None, None))
            or (isinstance(error, ServiceError) and self._is_about_a_setting(error))
        ):
            raise error
        if isinstance(error, GuiderailError):
            return error
        failure = GuiderailError(f"the prompt cannot be sent: {error}")
        failure.__cause__ = error
        return failure

    def _is_about_a_setting(self, error: ServiceError) -> bool:
        """Whether the service would refuse any other prompt in the same way."""
        if error.limit == "max_context":  # a shorter prompt may leave room for the same `max_tokens`
            return False
        if error.field == "max_tokens" and self._has_quotes and "max_tokens" not in self._settings:
            return False  # the shortest match is too long, and that depends on the item's source
        return (error.field or "").partition(".")[0] in _SHARED_FIELDS

    def _read_schema(self, wanted: JsonSchema) -> Any:
        """Return the schema as a value, and take note of how a reply becomes a value of its type."""
        self._validate: Callable[..., Any] = lambda text, context: json.loads(text)
        if isinstance(wanted.schema, str | dict | bool):
            text = wanted.text
        else:
            from guiderail.constraints.model_schema import adapted  # it loads Pydantic

            adapter, written = adapted(wanted.schema)
            self._validate, text = adapter.validate_json, dump_schema(written, DEFAULT_LIMITS)
        schema = parse_json(text)
        dump_schema(schema, DEFAULT_LIMITS)  # which refuses one too deep to walk
        return schema

    def _take_schema(self, wanted: JsonSchema) -> None:
        schema = self._read_schema(wanted)
        outer, self._is_plain = wrapped(schema), subschemas.is_plain(schema)
        self._schema, self._is_wrapped = outer or schema, outer is not None
        self._has_quotes = any(part.get("x-quote") is True for part in subschemas.parts(self._schema))
        self._constraint = replace(wanted, schema=self._schema)

    def _check_least(self) -> None:
        if not 0 <= self._least <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, not {self._least}")
        if self._least and not (self._is_plain and may_leave_out(self._schema)):
            raise ConstraintError("min_confidence needs a type with a field that can be left out, or be null")

    def _require_source(self, is_given: bool) -> None:
        if self._has_quotes and not is_given:
            raise ConstraintError('the type has a Quote, or a string with "x-quote", so quote_from is needed')
        if is_given and not (self._may_quote or self.shows_source):
            hint = "; to name a long text that has to be read in pieces, pass source" * bool(self.list_shape)
            raise ConstraintError(f'quote_from needs a type with a Quote, or a string with "x-quote"{hint}')

    def _check_piece_size(self, has_source: bool) -> None:
        if (size := self.piece_size) is None:
            return
        if not isinstance(size, int) or size < SMALLEST_PIECE:
            raise ValueError(
                f"piece_size must be a number of characters, {SMALLEST_PIECE} or more, not {size!r}"
            )
        if not (self.list_shape and has_source):
            raise ConstraintError(
                "piece_size needs a type that is a list, no tools, and source or quote_from"
            )

    def _root(self, text: str) -> Field:
        root = Field.read(text)
        return root.inner[0] if self._is_wrapped else root

    def chances(self, result: Result) -> dict[Path, float]:
        """Return the confidence in each value of a JSON reply, or nothing if it was not asked for."""
        if not self._is_scored:
            return {}
        scores, chances = Chances(result), {}
        for leaf in self._root(result.text).leaves():
            is_string = result.text[leaf.start] == '"'
            own = subschemas.at(self._schema, leaf.path) if self._is_plain and is_string else []
            chances[leaf.path] = scores.of(leaf, is_quote=any(each.get("x-quote") is True for each in own))
        return chances

    def validated(
        self, result: Result, chances: Mapping[Path, float], quotes: Mapping[Path, Quote]
    ) -> Answer[Any]:
        """Turn a JSON reply into a value, leaving out what is under `min_confidence`. Raises `AnswerError`.

        `quotes` are the reply's, in order. Their keys only matter where one text is quoted from several
        places, and must then be their paths.
        """
        text, root = result.text, self._root(result.text)
        written: dict[Path, LeftOut] = {}
        changes: dict[Path, str | None] = {}
        overruled = [
            replace(each, path=each.path.partition(".")[2]) if self._is_wrapped else each
            for each in result.overruled
        ]
        for leaf in root.leaves() if self._is_scored else ():
            path, value = leaf.path, json.loads(text[leaf.start : leaf.end])
            written[path] = LeftOut(value, chances[path])
            if value is not None and chances[path] < self._least:
                changes |= without(self._schema, path)

        def answer(changes: dict[Path, str | None]) -> Answer[Any]:
            with Placements(quote for path, quote in quotes.items() if path not in changes) as context:
                value = self._validate(root.written(text, changes), context=context)
            names = {path: dotted(path[self._is_wrapped :]) for path in written}
            whole = math.prod(
                (written[path].confidence for path in written if path not in changes), start=1.0
            )
            fields = {name: written[path].confidence for path, name in names.items() if name}
            left_out = {names[path]: written[path] for path in changes}
            return Answer(value, whole, fields, result, left_out, overruled)

        if changes:
            with suppress(Exception):  # a validator may need what was left out
                return answer(changes)
        try:
            return answer({})
        except Exception as error:  # a validator may raise anything
            cause = summary(problems_in(error)) or f"{type(error).__name__}: {error}"
            raise AnswerError(f"the reply {text[:300]!r} is refused: {cause}", text=text) from error
