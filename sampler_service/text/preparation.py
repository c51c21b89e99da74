"""Check a request against the model and the limits, and work out what all its samples share."""

from __future__ import annotations

import json
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from guiderail.constraints import Choice
from guiderail.errors import BudgetError
from guiderail.index.mask import pack
from guiderail.replies.format import ReplyFormat
from guiderail.replies.shape import Shape
from sampler_service.backends.builtin.model import Model
from sampler_service.core.errors import RequestError
from sampler_service.core.request import DEFAULT_MAX_TOKENS, Request
from sampler_service.core.settings import EngineSettings
from sampler_service.guidance.step_masks import StepMasks
from sampler_service.masks import MaskSource, OpenIndex
from sampler_service.text.healing import Healer, Healing
from sampler_service.text.shaping import Shaped, Shaper
from sampler_service.text.tokenizer import Speller


@dataclass(frozen=True)
class Plan:
    request: Request
    speller: Speller
    masks: StepMasks
    opened: OpenIndex | None
    shape: Shape
    prompt: list[int]  # whole, before healing
    max_tokens: int
    uncounted: int  # of those, the ones that were added for a call's markers
    healing: Healing | None
    can_rewind: bool  # whether the model's cache can take a fed token back
    shown_ids: Container[int]  # the special tokens that are part of the text
    stop_ids: frozenset[int]
    free_mask: NDArray[np.int32]  # every id that the tokenizer has: not the logits' padding
    endless_mask: NDArray[np.int32]  # the same, less those that would end the text
    options: dict[str, list[int]]  # for a choice's probabilities: the prompt and then each option
    option_start: int  # where an option's own tokens start in those


class Planner:
    """Thread-safe. It tokenizes, so call it off the event loop."""

    def __init__(
        self,
        model: Model,
        source: MaskSource,
        masks: StepMasks,
        settings: EngineSettings,
        context_length: int,
    ) -> None:
        self._model = model
        self._source, self._masks = source, masks
        self._settings = settings
        self._context_length = context_length
        self._healer = Healer(model.speller)
        free_ids = np.array([*model.speller.known_ids, *model.vocabulary.eos_ids])
        self._free_mask = pack(free_ids, len(model.vocabulary))
        self._marker_ids = cache(self._find_marker_ids)

    def check_limits(self, request: Request) -> None:
        """Refuse what is too large, before any work is spent on it."""
        require = self._settings.require
        require("max_prompt_size", _prompt_size(request), "the prompt's size", "prompt")
        require("max_samples", request.n, "n", "n")
        require("max_output_tokens", request.max_tokens or 0, "max_tokens", "max_tokens")
        if request.reasoning is not None:
            name = "reasoning.max_tokens"
            require("max_output_tokens", request.reasoning.max_tokens, name, name)
        self._check_ids(request)
        if request.choice_probabilities and isinstance(request.constraint, Choice):
            count = len(request.constraint.options)
            require("max_scored_options", count, "the number of options", "choice_probabilities")

    def _check_ids(self, request: Request) -> None:
        vocabulary = self._model.vocabulary
        named = {
            "prompt": (request.prompt if isinstance(request.prompt, tuple) else (), self._model.input_ids),
            "logit_bias": ([token for token, _ in request.sampling.logit_bias], len(vocabulary)),
            "stop_token_ids": (request.stop_token_ids, len(vocabulary)),
        }
        for name, (token_ids, size) in named.items():
            for token in (token for token in token_ids if not 0 <= token < size):
                raise RequestError(
                    f"{name} has the token {token}, and this model's go from 0 to {size - 1}", field=name
                )
        if request.constraint is not None and set(request.stop_token_ids) - set(vocabulary.eos_ids):
            raise RequestError(
                "stop_token_ids would cut a match short: it is for free text", field="stop_token_ids"
            )

    def plan(self, request: Request, shaper: Shaper, opened: OpenIndex | None) -> Plan:
        """`opened` is all that follows the thought."""
        model, speller = self._model, self._model.speller
        text = model.chat.render(request, shaper.shown_tools) if request.messages else request.prompt
        shaped = shaper.around(text if isinstance(text, str) else "")
        prompt = list(text) if isinstance(text, tuple) else self._encode_prompt(request, shaped.prompt)
        counted = opened  # what the budget must have room for
        if (frame := shaped.frame) is not None:
            if frame.openings:
                counted = self._source.framed(opened, replace(frame, thought=None))
            opened = self._source.framed(opened, frame)
            counted = counted if request.reasoning else opened
        needed = 0 if counted is None else counted.index.min_tokens
        uncounted = self._spared(request, shaped.shape, needed)
        max_tokens = self._budget(request, shaped, needed, len(prompt), uncounted)
        heals = request.token_healing
        if heals is None:
            heals = opened is not None and isinstance(request.prompt, str) and request.reasoning is None
        healing = None
        if heals and len(prompt) > 1:  # the model needs a token to start from
            index = None if opened is None else opened.index
            healing = self._healer.heal(prompt[-1], index, max_tokens, request.finish_in_budget)
        start = len(prompt) - (healing is not None)
        options = self._spell_options(request, prompt[:start], b"" if healing is None else healing.prefix)
        shown_ids: Container[int] = model.vocabulary.controls
        if opened is None and request.skip_special_tokens:
            shown_ids = self._marker_ids(replace(shaped.shape.format, calls=None))
        ending = [*model.vocabulary.eos_ids, *request.stop_token_ids]
        return Plan(
            request=request,
            speller=speller,
            masks=self._masks,
            opened=opened,
            shape=shaped.shape,
            prompt=prompt,
            max_tokens=max_tokens,
            uncounted=uncounted,
            healing=healing,
            can_rewind=self._model.network.batches,
            shown_ids=shown_ids,
            stop_ids=frozenset(request.stop_token_ids),
            free_mask=self._free_mask,
            endless_mask=self._free_mask & ~pack(np.array(ending), len(model.vocabulary))
            if request.min_tokens
            else self._free_mask,
            options=options,
            option_start=start,
        )

    def _find_marker_ids(self, format: ReplyFormat) -> set[int]:
        markers, controls = format.markers(), self._model.vocabulary.controls
        return {token for token, text in controls.items() if any(text in each for each in markers)}

    def _encode_prompt(self, request: Request, text: str) -> list[int]:
        model, adds = self._model, request.add_special_tokens
        if adds is None:  # a chat template writes the special tokens itself
            adds = request.prompt is not None or not model.has_chat_template
        try:
            prompt = model.speller.encode_prompt(text, add_special_tokens=adds)
        except (TypeError, UnicodeEncodeError):
            raise RequestError(
                "the prompt has a lone surrogate, which UTF-8 cannot spell", field="prompt"
            ) from None
        if not prompt:
            raise RequestError("the prompt is empty once it is tokenized", field="prompt")
        if max(prompt) >= model.input_ids:
            message = f"the prompt has the token {max(prompt)}, which the tokenizer knows but the model lacks"
            raise RequestError(message, field="prompt")
        return prompt

    def _spared(self, request: Request, shape: Shape, needed: int) -> int:
        """Return the tokens of a call's markers, if the budget was sized without them and is too small."""
        if not (request.spares_markers and shape.calls and (request.max_tokens or needed) < needed):
            return 0
        frames = [shape.calls.write([(name, "0", {})]) for name in shape.offer.names]
        spared = max(
            len(self._model.speller.encode_prompt(text, add_special_tokens=False)) - 1 for text in frames
        )
        return spared if request.finish_in_budget and needed <= (request.max_tokens or 0) + spared else 0

    def _budget(self, request: Request, shaped: Shaped, needed: int, prompt: int, uncounted: int) -> int:
        """Return `max_tokens`, for a prompt of so many tokens."""
        taken, thought = prompt, shaped.shape.thought
        if request.reasoning is not None and thought is not None:
            markers = thought.open + thought.close + thought.gap
            taken += request.reasoning.max_tokens + len(markers.encode())  # the model may spell them out
        room, max_tokens = self._context_length - taken, request.max_tokens and request.max_tokens + uncounted
        least = max(needed, 1) if request.finish_in_budget else 1
        if max_tokens is not None and max_tokens < least:
            message = f"max_tokens = {max_tokens} is too few to be sure of a whole match: {needed} would do"
            raise BudgetError(message, needed=needed)
        self._settings.require("max_output_tokens", least, "the shortest match's length", "max_tokens")
        if max_tokens is None:
            is_open_ended = (
                request.fills_context
                or shaped.shape.calls
                or (shaped.frame and thought and not thought.is_apart)
            )
            wanted = room if is_open_ended else max(DEFAULT_MAX_TOKENS, needed)
            max_tokens = max(min(wanted, room, self._settings.max_output_tokens), least)
        if max_tokens > room:
            reasoning = f", {taken - prompt} for reasoning" if taken > prompt else ""
            message = (
                f"{prompt} tokens of prompt{reasoning} and {max_tokens} of output are past "
                f"the limit max_context = {self._context_length}"
            )
            raise RequestError(message, field="prompt" if room < least else "max_tokens", limit="max_context")
        return max_tokens

    def _spell_options(self, request: Request, prompt: list[int], lost: bytes) -> dict[str, list[int]]:
        if not (request.choice_probabilities and isinstance(request.constraint, Choice)):
            return {}
        speller, options = self._model.speller, {}
        for option in request.constraint.options:
            data = lost + option.encode()
            tokens = speller.encode(data)
            options[option] = prompt + tokens
            if speller.vocabulary.decode(tokens) != data or len(options[option]) > self._context_length:
                message = f"the option {option[:64]!r} cannot be spelled in this model's tokens and context"
                raise RequestError(message, field="choice_probabilities")
        return options


def _prompt_size(request: Request) -> int:
    texts = [json.dumps(request.template_variables) if request.template_variables else ""]
    for message in request.messages:
        texts += [message.role, message.content, message.tool_call_id, message.reasoning]
        texts += [call.name + call.arguments + call.id for call in message.tool_calls]
    texts += [
        tool.name + tool.description + tool.parameters + tool.definition for tool in request.offer.tools
    ]
    return len(request.prompt or "") + sum(map(len, texts))
