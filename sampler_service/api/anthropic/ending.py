"""How a message ended: its stop reason, its stop sequence and its usage."""

from __future__ import annotations

from collections.abc import Sequence

from guiderail.vocabulary.vocabulary import Vocabulary
from sampler_service.api.http.sending import Json
from sampler_service.api.openai.replies import own_fields
from sampler_service.core.events import FinishReason, Result

_REASONS = {
    FinishReason.STOP: "end_turn",
    FinishReason.STOP_STRING: "stop_sequence",
    FinishReason.LENGTH: "max_tokens",
    FinishReason.TOOL_CALLS: "tool_use",
}


def stop_fields(result: Result, stops: Sequence[str], vocabulary: Vocabulary) -> Json:
    """Return the fields that say why the reply ended, with guiderail's own beside them."""
    finish = result.finish
    reason = "model_context_window_exceeded" if finish.cut_by == "max_context" else _REASONS[finish.reason]
    sequence = _stop_sequence(result, stops, vocabulary) if reason == "stop_sequence" else None
    return {"stop_reason": reason, "stop_sequence": sequence, **own_fields(finish)}


def _stop_sequence(result: Result, stops: Sequence[str], vocabulary: Vocabulary) -> str:
    """Return the stop string that ended the text. The text ends before it, but the tokens still spell it."""
    for special in (False, True):  # the text may or may not show the special tokens
        written = vocabulary.decode(result.token_ids, special=special).decode(errors="replace")
        if reached := [stop for stop in stops if result.text + stop in written]:
            return min(reached, key=len)
    # The last token was the stop by itself: a special token, or one of `stop_token_ids`.
    return vocabulary.decode(result.token_ids[-1:], special=True).decode(errors="replace")


def usage_of(prompt: int, cached: int = 0, output: int = 0, thinking: int = 0) -> Json:
    """Each argument is a count of tokens. Unlike OpenAI's, Anthropic's input leaves out the cached ones."""
    return {
        "input_tokens": prompt - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": output,
        "output_tokens_details": {"thinking_tokens": thinking},
    }
