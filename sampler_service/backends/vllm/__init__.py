"""vLLM's engine as a `Backend`, and the plugin that gives its engine core guiderail's masks."""

from __future__ import annotations

from importlib import import_module


def register() -> None:
    """vLLM calls this in each of its processes. The rest loads only if guiderail is chosen."""
    from guiderail.integrations.vllm.hooks import install

    install(lambda *given: import_module(f"{__name__}.plugin").take_over(*given))
