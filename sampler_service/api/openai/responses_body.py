"""The body of `/v1/responses`. Items of its input may change the tools, the format and the effort."""

from __future__ import annotations

from pydantic import Field

from sampler_service.api.http.body import Unsupported
from sampler_service.api.openai.bodies import ChattingBody, Effort, ResponseFormat
from sampler_service.api.openai.items import Items, Text, Thinking, ToolUpdate, Update, messages_of
from sampler_service.api.openai.tools import ToolSet
from sampler_service.core.errors import RequestError
from sampler_service.core.request import Message

LOGPROBS = "message.output_text.logprobs"


class ResponsesBody(ChattingBody):
    unsupported = {
        **ChattingBody.unsupported,
        "prompt": Unsupported("this server keeps no state, so give the prompt's text as instructions"),
        "messages": Unsupported("this route takes them as input"),
        "functions": Unsupported("this route takes them as tools"),
        "function_call": Unsupported("this route takes it as tool_choice", ("auto",)),
        "enable_response_messages": Unsupported(),
        **dict.fromkeys(["system", "system_prompt"], Unsupported("this route takes it as instructions")),
    }

    input: Items
    instructions: str | None = None
    n: int = Field(1, ge=1, le=1)
    max_output_tokens: int | None = None
    max_tool_calls: int | None = Field(None, ge=1)
    text: Text = Text()
    reasoning: Thinking = Thinking()
    include: list[str] = []  # all but `LOGPROBS` are parts of items that this server never writes

    def messages(self) -> tuple[Message, ...]:
        system = (Message("system", self.instructions),) if self.instructions else ()
        if not (messages := system + messages_of(self.input)):
            raise RequestError("input has no message", field="input")
        return messages

    def formats(self) -> dict[str, ResponseFormat]:
        texts = {"text": self.text} | {f"input.{at}.text": each.text for at, each in self._updates().items()}
        given = [(f"{place}.format", text.format) for place, text in texts.items() if text.format]
        return dict(given[-1:]) | super().formats()

    def effort(self) -> Effort | None:
        given = [self.reasoning, *(each.reasoning for each in self._updates().values())]
        return next((each.effort for each in reversed(given) if each.effort), None)

    def tool_set(self) -> ToolSet:
        tools = ToolSet()
        tools.add(self.tools, "/tools")
        for at, item in enumerate(self.input):
            tools.add(item.tools, f"/input/{at}/tools")
            if item.update is not None:
                _update(tools, item.update.tools, f"/input/{at}/tools")
        return tools

    def _updates(self) -> dict[int, Update]:
        return {at: item.update for at, item in enumerate(self.input) if item.update is not None}


def _update(tools: ToolSet, update: ToolUpdate, pointer: str) -> None:
    if update.replace is not None:
        tools.remove()
    for reference in update.remove:
        tools.remove(reference)
    for name, entries in {"replace": update.replace or [], "add": update.add}.items():
        for at, entry in enumerate(entries):
            if entry.definition is not None:
                tools.put(entry.definition, f"{pointer}/{name}/{at}/definition")
            elif entry.reference is not None:
                tools.restore(entry.reference)
