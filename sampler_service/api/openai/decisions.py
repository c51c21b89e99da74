"""`/v1/decisions`: predicates, choices and scores about one input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictStr
from starlette.responses import Response

from guiderail.constraints.labels import Option
from guiderail.service.logs import request_id
from sampler_service.api.http.body import Fields, Unsupported
from sampler_service.api.http.sending import GeneratedResponse, Json, SendEvent
from sampler_service.api.openai.bodies import NEEDS_STATE, CallerBody
from sampler_service.api.openai.items import Items, messages_of
from sampler_service.api.openai.parts import Parts, text_of
from sampler_service.api.openai.responses import usage_of
from sampler_service.core.decisions import MAX_QUESTIONS
from sampler_service.core.questions import MAX_OPTIONS, Question
from sampler_service.core.request import Request
from sampler_service.core.sampler import Sampler


class _Asked(Fields):
    instructions: Parts
    name: str | None = None


class Predicate(_Asked):
    type: Literal["predicate"]

    def question(self) -> Question:
        return Question(text_of(self.instructions), (Option(True), Option(False)))

    def answer(self, probabilities: Sequence[float]) -> Json:
        return {"probability": probabilities[0]}


class ChoiceOption(Fields):
    value: StrictStr | StrictBool
    description: str = ""


class Choice(_Asked):
    type: Literal["choice"]
    choices: list[ChoiceOption]

    def question(self) -> Question:
        options = tuple(Option(each.value, each.description) for each in self.choices)
        return Question(text_of(self.instructions), options)

    def answer(self, probabilities: Sequence[float]) -> Json:
        best = max(probabilities)
        return {
            "choice": self.choices[probabilities.index(best)].value,
            "confidence": best,
            "probabilities": [
                {"value": each.value, "probability": probability}
                for each, probability in zip(self.choices, probabilities, strict=True)
            ],
        }


class Level(Fields):
    label: str
    description: str = ""


class Score(_Asked):
    type: Literal["score"]
    levels: list[Level]

    def question(self) -> Question:
        options = tuple(Option(each.label, each.description) for each in self.levels)
        return Question(text_of(self.instructions), options, is_scale=True)

    def answer(self, probabilities: Sequence[float]) -> Json:
        """The levels count from 0, and the score is their mean, weighted by probability."""
        return {
            "score": sum(value * probability for value, probability in enumerate(probabilities)),
            "confidence": max(probabilities),
            "probabilities": [
                {"label": level.label, "value": value, "probability": probabilities[value]}
                for value, level in enumerate(self.levels)
            ],
        }


class DecisionsBody(CallerBody):
    unsupported = {
        "stream": Unsupported("decisions are not streamed"),
        "instructions": Unsupported("give it in each question, or as a system message in input"),
        **NEEDS_STATE,
    }
    most_objects = CallerBody.most_objects + MAX_QUESTIONS * MAX_OPTIONS

    input: Items
    questions: list[Annotated[Predicate | Choice | Score, Field(discriminator="type")]]


def decide(sampler: Sampler, body: DecisionsBody) -> Response:
    subject = Request(messages=messages_of(body.input), cache_salt=body.salt, id=request_id.get())
    questions = [each.question() for each in body.questions]

    async def produce(send_event: SendEvent) -> Json:
        found = await sampler.decide(subject, questions)
        return {
            "model": sampler.model.name,
            "answers": [
                {"type": asked.type, "name": asked.name, **asked.answer(probabilities)}
                for asked, probabilities in zip(body.questions, found.probabilities, strict=True)
            ],
            "usage": usage_of(found.prompt_tokens, found.cached_tokens),
        }

    return GeneratedResponse(produce)
