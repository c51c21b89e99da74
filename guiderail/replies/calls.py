"""`ToolCalls`: the constraint for a reply that may call tools, in one model's own format."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from guiderail.constraints import ShapedReply
from guiderail.replies.derive import Derived
from guiderail.replies.reader import Reader, Reply, read_whole
from guiderail.replies.shape import Shape
from guiderail.replies.template import Template
from guiderail.replies.thought import thought_after
from guiderail.replies.tools import read_offer


class ToolCalls(ShapedReply):
    """A reply to a chat with tools: any thought, text and calls, each call valid under its tool's schema."""

    def __init__(
        self,
        tools: Sequence[Mapping[str, Any]],
        model: str | os.PathLike[str],
        choice: str | Mapping[str, Any] = "auto",
        *,
        parallel: bool = True,
        prompt: str | None = None,
        format: str | None = None,
        revision: str | None = None,
    ) -> None:
        """Raises `ConstraintError` for a malformed tool, or a format that cannot be worked out.

        Args:
            tools: OpenAI's function tools and custom tools.
            model: A hub id, a model's folder, or a file that holds a chat template.
            choice: "auto", "required", "none", a tool's name, or OpenAI's `tool_choice` object.
            parallel: Allow several calls.
            prompt: The rendered prompt, whose end says whether a thought is open. By default, the one that
                the template makes for a first question.
            format: A format's name, or a template or a model that has it, in place of the model's own.
        """
        offer = read_offer(tools, choice, parallel)
        derived = Derived(Template.load(os.fspath(model), revision), format)
        if offer.names:
            derived.require_calls("format= (to the commands, --tool-format)")
        thought = thought_after(derived.template.prompt if prompt is None else prompt, derived.format)
        super().__init__(Shape(format=derived.format, thought=thought, offer=offer).to_json())

    def parse(self, text: str) -> Reply:
        """Split a reply, whose special tokens are spelled out. Raises `ConstraintError` for a broken call."""
        return read_whole(Shape.from_json(self.text), text)

    def reader(self) -> Reader:
        """Return a reader that splits one reply while it is written."""
        return Reader(Shape.from_json(self.text))
