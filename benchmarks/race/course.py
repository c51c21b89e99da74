"""What all the engines in one race share: the model, the room, and each job's prompt as tokens."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from benchmarks.documents import Job

BUILD = (Path(__file__).parents[2] / "build" / "race").resolve()
MOST_STREAMS = 8
STREAM_CONTEXT = 576  # tokens, which hold the longest prompt and the longest reply
CONTEXT = MOST_STREAMS * STREAM_CONTEXT
CALL_OPENING = "<tool_call>\n"


@dataclass(frozen=True)
class Course:
    """`dtype` is guiderail's setting. Each peer has weights of its own to match it."""

    model: str
    dtype: str
    threads: int

    @cached_property
    def folder(self):
        patterns = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
        return Path(snapshot_download(self.model, allow_patterns=patterns, ignore_patterns=["onnx/*"]))

    @cached_property
    def tokenizer(self):
        return Tokenizer.from_file(str(self.folder / "tokenizer.json"))

    def converted(self, suffix, convert):
        """Return the path of a peer's weights. If they are not there yet, `convert` writes them to a path."""
        path = BUILD / "weights" / f"{self.model.replace('/', '--')}-{suffix}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            convert(partly := path.with_name(f"{path.name}.part"))
            partly.rename(path)
        return path


class Task(NamedTuple):
    """A job with the prompt that guiderail renders for it, and the most tokens of its reply."""

    job: Job
    prompt: list[int]
    max_tokens: int

    def opening(self, course):
        """Return the tokens that guiderail forces before a call's JSON. A peer reads them with its prompt."""
        return course.tokenizer.encode(CALL_OPENING * bool(self.job.tools), add_special_tokens=False).ids

    @property
    def schema(self):
        """The schema of the record, or of a call of any of the tools."""
        calls = [
            {
                "type": "object",
                "properties": {
                    "name": {"const": tool["name"]},
                    "arguments": tool["parameters"] | {"additionalProperties": False},
                },
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
            for tool in self.job.tools
        ]
        return self.job.schema or (calls[0] if len(calls) == 1 else {"anyOf": calls})


class Reply(NamedTuple):
    """The JSON as written, and the prompt's length as the engine counted it, without a call's opening."""

    text: str
    prompt_tokens: int
