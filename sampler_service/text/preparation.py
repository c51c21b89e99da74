"""Checks a request against the model, opens its index, and works out what all its samples share."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from functools import cache

import numpy as np

from guiderail.errors import ConstraintError
from guiderail.index.index import NO_SOURCE, Index
from guiderail.index.mask import MaskWords, pack
from guiderail.replies.format import ReplyFormat
from sampler_service.core.backend import Model
from sampler_service.core.errors import RequestError
from sampler_service.core.prepared import Budget, Healing, Prepared, Rendered
from sampler_service.core.request import MAX_OPTION_TOKENS, Request
from sampler_service.core.settings import SamplerLimits
from sampler_service.masks.cache import IndexCache
from sampler_service.text.budget import budget_for
from sampler_service.text.chat import ChatFormat
from sampler_service.text.choice_scores import is_label
from sampler_service.text.healing import Healer
from sampler_service.text.schema_prompt import notes_for
from sampler_service.text.shaping import Shaped, Shaper
from sampler_service.text.tokenizer import Tokenizer, continues_word


def _quoting(request: Request, index: Index | None) -> Index | None:
    """Return the index with the request's source, if it needs one."""
    has_quotes, source = index is not None and index.automaton.has_quotes, request.quote_from
    if index is None or not (has_quotes or (source is not None and not request.offer.tools)):
        return index  # `tool_choice` may have left out the tools that quote
    if source is None:
        raise RequestError(NO_SOURCE, field="quote_from")
    try:
        return index.quoting(source)
    except ConstraintError as error:
        raise RequestError(str(error), field="quote_from", limit=error.limit) from None


class Preparer:
    """Thread-safe."""

    def __init__(
        self, model: Model, indexes: IndexCache, limits: SamplerLimits, tool_format: str = ""
    ) -> None:
        self.chat = ChatFormat(model.tokenizer, tool_format, model.vocabulary.controls.values())
        self.tokenizer = Tokenizer(model.tokenizer.backend_tokenizer, model.vocabulary)
        self._model, self._indexes, self._limits = model, indexes, limits
        self._healer = Healer(self.tokenizer)
        free_ids = np.array([*self.tokenizer.known_ids(), *model.vocabulary.eos_ids])
        self._free_mask = pack(free_ids, len(model.vocabulary))
        breaks = [token for data, token in self.tokenizer.ids.items() if not continues_word(data)]
        self._word_breaks = pack(np.array(breaks, np.intp), len(model.vocabulary))
        self._marker_ids = cache(self._find_marker_ids)

    def prepare(self, request: Request) -> Prepared:
        """It tokenizes, and may wait for a compile. Every refusal is raised."""
        vocabulary = self._model.vocabulary
        prompt, shaped, index, answer_starts = self._write_prompt(request)
        index, needed = self._framed(request, shaped, index)
        budget = self._budget(request, shaped, needed, len(prompt))
        healing = self._heal(request, prompt, index, budget.answer)
        option_start = len(prompt) - (healing is not None)
        shown_ids: Container[int] = vocabulary.controls
        if index is None and request.skip_special_tokens:
            shown_ids = self._marker_ids(replace(shaped.shape.format, calls=None))
        ending = pack(np.array([*vocabulary.eos_ids, *request.stop_token_ids]), len(vocabulary))
        return Prepared(
            request=request,
            prompt=prompt,
            healing=healing,
            budget=budget,
            index=index,
            free_mask=self._free_mask,
            endless_mask=self._free_mask & ~ending,
            word_breaks=self._word_breaks,
            shape=shaped.shape,
            answer_starts=answer_starts,
            shown_ids=shown_ids,
            is_label=is_label(request.constraint),
            options=self._encode_options(request, prompt, option_start),
            option_start=option_start,
            vocabulary=vocabulary,
            encode=self.tokenizer.encode,
        )

    def render(self, request: Request) -> Rendered:
        """Return the prompt that `prepare` gives the model, even if the context has no room for it."""
        prompt, *_ = self._write_prompt(request)
        return Rendered(self._model.tokenizer.backend_tokenizer.decode(prompt, False), tuple(prompt))

    def _write_prompt(self, request: Request) -> tuple[list[int], Shaped, Index | None, MaskWords | None]:
        """Return the prompt's tokens, the reply's shape, its index, and `Prepared.answer_starts`."""
        self._check_ids(request)
        index = None if request.constraint is None else self._indexes.open(request.constraint)
        shaper = Shaper(self.chat, self.tokenizer, request, index)
        answer_starts = shaper.answer_starts()
        if shaper.has_calls:
            index = self._indexes.open(shaper.calls())
        text = self.chat.render(request, shaper.shown_tools) if request.messages else request.prompt
        shaped = shaper.around(text if isinstance(text, str) else "")
        prompt = list(text) if isinstance(text, tuple) else self._encode_prompt(request, shaped.prompt)
        return prompt, shaped, index, answer_starts

    def _check_ids(self, request: Request) -> None:
        vocabulary = self._model.vocabulary
        named = {
            "prompt": (request.prompt if isinstance(request.prompt, tuple) else (), self._model.input_size),
            "logit_bias": ([token for token, _ in request.sampling.logit_bias], len(vocabulary)),
            "stop_token_ids": (request.stop_token_ids, len(vocabulary)),
        }
        for name, (token_ids, size) in named.items():
            for token in (token for token in token_ids if not 0 <= token < size):
                raise RequestError(
                    f"{name} has the token {token}, and this model's go from 0 to {size - 1}", field=name
                )

    def _framed(self, request: Request, shaped: Shaped, answer: Index | None) -> tuple[Index | None, int]:
        """Return the index of the whole reply, and the tokens that the budget must have room for."""
        if (frame := shaped.frame) is None:
            answer = _quoting(request, answer)
            return answer, 0 if answer is None else answer.min_tokens
        whole = _quoting(request, self._indexes.framed(answer, frame))
        assert whole is not None
        if request.reasoning is None:
            return whole, whole.min_tokens
        # Reasoning has a budget of its own.
        counted = self._indexes.framed(answer, replace(frame, thought=None)) if frame.openings else answer
        counted = _quoting(request, counted)
        return whole, 0 if counted is None else counted.min_tokens

    def _budget(self, request: Request, shaped: Shaped, needed: int, prompt: int) -> Budget:
        context = self._model.context_length
        try:
            return budget_for(request, shaped.shape.thought, needed, prompt, context, self._limits)
        except RequestError as error:
            if error.limit != "max_context" or not any(notes_for(request)):
                raise
            message = f"{error}; the prompt has the schema in it, unless schema_in_prompt is false"
            raise RequestError(message, field=error.field, limit=error.limit) from None

    def _heal(self, request: Request, prompt: list[int], index: Index | None, most: int) -> Healing | None:
        heals = request.token_healing
        if heals is None:
            heals = index is not None and isinstance(request.prompt, str) and request.reasoning is None
        if not heals or len(prompt) < 2:  # the model needs a token to start from
            return None
        return self._healer.heal(prompt[-1], index, most if request.finish_in_budget else None)

    def _find_marker_ids(self, format: ReplyFormat) -> set[int]:
        markers, controls = format.markers(), self._model.vocabulary.controls
        return {token for token, text in controls.items() if any(text in each for each in markers)}

    def _encode_prompt(self, request: Request, text: str) -> list[int]:
        model, adds = self._model, request.add_special_tokens
        if adds is None:  # a chat template writes the special tokens itself
            adds = request.prompt is not None or not model.has_chat_template
        try:
            prompt = self.tokenizer.encode_prompt(text, add_special_tokens=adds)
        except (TypeError, UnicodeEncodeError):
            raise RequestError(
                "the prompt has a lone surrogate, which UTF-8 cannot encode", field="prompt"
            ) from None
        if not prompt:
            raise RequestError("the prompt is empty once it is tokenized", field="prompt")
        if max(prompt) >= model.input_size:
            message = f"the prompt has the token {max(prompt)}, which the tokenizer knows but the model lacks"
            raise RequestError(message, field="prompt")
        return prompt

    def _encode_options(self, request: Request, prompt: list[int], start: int) -> dict[str, tuple[int, ...]]:
        tokenizer, options = self.tokenizer, {}
        lost = tokenizer.vocabulary.decode(prompt[start:])  # to healing
        for option in request.scored_options:
            data = lost + option.encode()
            tokens = tokenizer.encode(data)
            options[option] = tuple(tokens)
            if len(tokens) > MAX_OPTION_TOKENS:
                message = (
                    f"the option {option[:64]!r} is past the {MAX_OPTION_TOKENS} tokens that can be scored"
                )
                raise RequestError(message, field="choice_probabilities")
            if (
                tokenizer.vocabulary.decode(tokens) != data
                or start + len(tokens) > self._model.context_length
            ):
                message = f"the option {option[:64]!r} cannot be written in this model's tokens and context"
                raise RequestError(message, field="choice_probabilities")
        return options
