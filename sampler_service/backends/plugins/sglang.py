"""The plugin that SGLang loads. It joins SGLang's requests to the mask sources."""

from __future__ import annotations

from typing import Any


def register() -> None:
    """SGLang calls this in each of its processes. The rest loads only if guiderail is chosen."""
    from guiderail.integrations.sglang.hooks import install

    install(_start)


def _start(tokenizer: Any, vocab_size: int) -> Any:
    """Make the back end of one rank's scheduler."""
    from sglang.srt.runtime_context import get_model, get_serving

    from guiderail.integrations.sglang.backend import make_backend
    from guiderail.vocabulary.vocabulary import Vocabulary
    from sampler_service.backends.plugins.masks import open_masks, read_limits

    name, revision = get_serving().tokenizer_path, get_model().revision
    vocabulary = Vocabulary.from_pretrained(name, revision=revision, size=vocab_size)
    return make_backend(tokenizer, vocabulary, open_masks(vocabulary).open, read_limits())
