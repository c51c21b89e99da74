"""How many tokens a reply may take.

A `max_tokens` past the context or the operator's limit means all that they leave, because frameworks send one
large number to every model. A request with room for no match at all is refused.
"""

from __future__ import annotations

from guiderail.errors import BudgetError
from guiderail.replies.thought import Thought
from sampler_service.core.errors import RequestError
from sampler_service.core.prepared import Budget
from sampler_service.core.request import Request
from sampler_service.core.settings import SamplerLimits


def budget_for(
    request: Request, thought: Thought | None, needed: int, prompt: int, context: int, limits: SamplerLimits
) -> Budget:
    """The shortest match takes `needed` tokens, and the prompt takes `prompt` of the model's `context`."""
    least, answer = 1 if request.finish_in_budget is False else max(needed, 1), request.max_tokens
    if answer is not None and answer < least:
        message = f"max_tokens = {answer} is too few to be sure of a whole match: {needed} would do"
        raise BudgetError(message, needed=needed)
    limits.require("max_output_tokens", least, "the shortest match's length", "max_tokens")

    reserved = unbounded = 0  # for reasoning, which `max_tokens` does not count
    if thought is not None and thought.is_apart:
        markers = thought.open + thought.close + thought.gap
        reserved = (thought.most_tokens or 0) + len(markers.encode())  # the model may spell them out
        unbounded = limits.max_output_tokens if thought.most_tokens is None else 0
    left = context - prompt
    if least > left - reserved:
        reasoning = f", {reserved} for reasoning" if reserved else ""
        message = (
            f"{prompt} tokens of prompt{reasoning} and {least} of output are past "
            f"the limit max_context = {context}"
        )
        raise RequestError(message, field="prompt", limit="max_context")

    given = answer or (request.default_max_tokens and max(request.default_max_tokens, least))
    answer = min(given or left, left, limits.max_output_tokens)
    return Budget(answer, min(answer + reserved + unbounded, left), left, is_given=answer == given)
