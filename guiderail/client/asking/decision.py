"""`ask(text, T, question=...)`: a label that the sampler decides on, from every option's probability."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from guiderail.client.asking.answer import Answer
from guiderail.client.asking.plans import Call, Plan
from guiderail.client.asking.question import Question
from guiderail.client.requests import Prompt
from guiderail.client.results import read_result
from guiderail.constraints import JsonSchema
from guiderail.constraints.labels import Option, listed_labels
from guiderail.errors import AnswerError, ConstraintError, GuiderailError, Reason, ServiceError
from guiderail.v1 import sampler_pb2 as wire

# A decision takes these settings, and these others only at values that ask for nothing.
_SETTINGS = {"question", "cache_salt", "timeout", "detailed"}
_DEFAULTS: dict[str, Any] = {"temperature": 0, "reason": False, "min_confidence": 0, "retries": 0}
_DEFAULTS |= {"tools": [], "tool_choice": "auto"}


class Decision(Question):
    """The prompt is the input, and the setting `question` is what is asked about it."""

    def __init__(self, wanted: Any, settings: Mapping[str, Any], *, is_scored: bool) -> None:
        given = {name: value for name, value in settings.items() if value not in (None, _DEFAULTS.get(name))}
        if others := sorted(given.keys() - _SETTINGS):
            raise ConstraintError(
                f"with a question nothing is generated, so {others[0]} would have no effect"
            )
        instructions = given.pop("question")
        self._labels: list[Option] = []
        self._question = wire.Question(instructions=instructions)
        super().__init__(wanted, given, is_scored=is_scored, has_source=False)
        self._is_scored = True  # the sampler always gives a decision's probabilities
        if not self._labels:
            raise ConstraintError(
                "a question needs a Literal, an enum, bool or a Choice, to pick its answer from"
            )
        for value, description in self._labels:
            self._question.options.add(value=json.dumps(value), description=description)

    def decide(self, prompt: Prompt) -> Plan[Answer[Any]]:
        chat = self.request(prompt, None)
        request = wire.DecideRequest(
            messages=chat.messages, questions=[self._question], cache_salt=chat.cache_salt
        )
        response = yield Call("Decide", request)
        probabilities = [*response.decisions[0].probabilities]
        confidence = max(probabilities)
        value = self._labels[probabilities.index(confidence)].value
        finish = wire.Finish(
            reason=wire.FINISH_REASON_STOP,
            prompt_tokens=response.prompt_tokens,
            cached_tokens=response.cached_tokens,
            options=[
                wire.OptionScore(option=_shown(label.value), probability=probability)
                for label, probability in zip(self._labels, probabilities, strict=True)
            ],
        )
        result = read_result(wire.Sample(text=_shown(value), finish=finish), None)
        try:
            return Answer(self._validate(json.dumps(value), context={}), confidence, {}, result)
        except Exception as error:  # a validator may raise anything
            raise AnswerError(f"the answer {value!r} is refused: {error}", text=result.text) from error

    def outcome(self, error: Exception) -> GuiderailError:
        if isinstance(error, ServiceError) and error.reason == Reason.INVALID_QUESTION:
            raise error
        return super().outcome(error)

    def _take_schema(self, wanted: JsonSchema) -> None:
        from jsonschema import Draft202012Validator, validators  # these are slow to import
        from referencing import Registry

        schema = self._read_schema(wanted)
        try:
            validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
            self._labels = [each for each in listed_labels(schema, schema) if validator.is_valid(each.value)]
        except Exception as error:  # a malformed schema may raise anything
            raise ConstraintError(f"the schema's values cannot be listed: {error}") from error


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def question_for(
    wanted: Any, settings: Mapping[str, Any], *, is_scored: bool, has_source: bool, shows_source: bool = False
) -> Question:
    """Return what `ask` is to send for a type and its settings. `Question` describes the keywords."""
    if settings.get("question") is None:
        return Question(
            wanted, settings, is_scored=is_scored, has_source=has_source, shows_source=shows_source
        )
    return Decision(
        wanted,
        {**settings, "source" if shows_source else "quote_from": has_source or None},
        is_scored=is_scored,
    )
