"""`/v1/completions`: raw prompts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from starlette.responses import Response

from sampler_service.api.http.sending import Json
from sampler_service.api.openai.bodies import CompletionBody
from sampler_service.api.openai.replies import Reply, finite, request_for
from sampler_service.core.events import Chunk, TokenScore
from sampler_service.core.request import Request
from sampler_service.core.sampler import Sampler


def _text(token: bytes) -> str:
    return token.decode(errors="replace")


class _CompletionReply(Reply):
    id_prefix = "cmpl-"
    whole_object = piece_object = "text_completion"

    def __init__(self, body: CompletionBody, model: str) -> None:
        super().__init__(body, model, wants_logprobs=body.logprobs is not None)
        self._offsets: Counter[int] = Counter()

    def piece(self, chunk: Chunk) -> Json:
        return self.whole([chunk])

    def whole(self, chunks: Sequence[Chunk]) -> Json:
        scores = [score for chunk in chunks for score in chunk.scores]
        logprobs = self._logprobs(chunks[0].sample, scores) if self._wants_logprobs else None
        return {"text": "".join(chunk.text for chunk in chunks), "logprobs": logprobs}

    def _logprobs(self, index: int, scores: Sequence[TokenScore]) -> Json:
        offsets = []
        for score in scores:
            offsets.append(self._offsets[index])
            self._offsets[index] += sum(byte & 0xC0 != 0x80 for byte in score.token)  # characters begun
        return {
            "tokens": [_text(score.token) for score in scores],
            "token_logprobs": [finite(score.logprob) for score in scores],
            "top_logprobs": [{_text(o.token): finite(o.logprob) for o in s.alternatives} for s in scores],
            "text_offset": offsets,
        }


def requests_of(body: CompletionBody) -> list[Request]:
    """Return a request for each prompt."""
    scoring = {"logprobs": body.logprobs is not None, "top_logprobs": body.logprobs or 0}
    return [request_for(body, prompt=text, max_tokens=body.max_tokens, **scoring) for text in body.prompt]


def complete(sampler: Sampler, body: CompletionBody) -> Response:
    sampler.limits.require("max_samples", len(body.prompt) * max(body.n, 1), "n for all the prompts", "n")
    return _CompletionReply(body, sampler.model.name).response(sampler, requests_of(body))
