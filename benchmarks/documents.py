"""The jobs of the speed benchmarks: records and tool calls, from the real text in a corpus's `tasks` folder.

Three kinds take turns. A passage (XQuAD) and a word problem (GSM8K) each give a record, in which some values
are copied from the text and some must be composed. A request (BFCL) gives one call of one of its tools.
"""

import json
import os
import re
from itertools import chain
from typing import Any, NamedTuple

from benchmarks import bfcl
from benchmarks.tasks import rows, word_overlap
from guiderail import JsonSchema
from guiderail.replies.tools import read_offer
from sampler_service.core.request import Message, Request, Sampling

MAX_TOKENS = 160  # of a reply
_LONGEST_TEXT = 700  # characters of a passage, or of a request's tools
_COPIED_RUN = 3  # words


def _record(**properties):
    closed = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _text(most):
    return {"type": "string", "maxLength": most}


_PASSAGE = _record(
    answer=_text(80),
    subject={"enum": ["history", "science", "geography", "politics", "religion", "culture", "sport"]},
    headline=_text(100),
    why_it_matters=_text(200),
)
_ABOUT_A_PASSAGE = (
    "{text}\n\nQuestion: {question}\n\nGive the answer in a few words of the text, the text's subject, "
    "a headline, and in one short sentence of your own why this matters today."
)
_PROBLEM = _record(question=_text(200), hint=_text(140), answer={"type": "integer"})
_ABOUT_A_PROBLEM = (
    "{text}\n\nCopy the last sentence as the question. Then give a pupil a hint in a few words, "
    "and the answer."
)


class Job(NamedTuple):
    """A record has a `schema`, and a call has `tools`. `answer` is the corpus's own."""

    kind: str
    prompt: str
    answer: Any
    schema: dict | None = None
    tools: tuple[dict, ...] = ()

    def request(self, **settings):
        """Return the job as a request to a sampler in this process."""
        if self.tools:
            settings["offer"] = read_offer(self.tools, "required", parallel=False)
        else:
            settings["constraint"] = JsonSchema(self.schema)
        messages, greedy = (Message("user", self.prompt),), Sampling(temperature=0)
        return Request(messages=messages, sampling=greedy, max_tokens=MAX_TOKENS, **settings)

    def is_right(self, value):
        """Judge a valid reply, which is a record or a call's `name` and `arguments`."""
        if self.kind == "call":
            return bfcl.is_right([(value["name"], value["arguments"])], self.answer)
        if self.kind == "passage":
            return word_overlap(value["answer"], self.answer) >= 0.5
        return value["answer"] == self.answer


def add_corpus_flag(parser):
    corpus = os.environ.get("GUIDERAIL_CORPUS")
    parser.add_argument("--corpus", default=corpus, required=not corpus, help="holds tasks/*.jsonl")


def documents(corpus):
    """Return the jobs, a kind at a time in turn. The corpus's rows are already shuffled."""
    passages = [
        Job("passage", _ABOUT_A_PASSAGE.format(**row), row["answer"], _PASSAGE)
        for row in rows(corpus, "passages")
        if len(row["text"]) <= _LONGEST_TEXT
    ]
    problems = [
        Job("problem", _ABOUT_A_PROBLEM.format(**row), row["answer"], _PROBLEM)
        for row in rows(corpus, "sums")
    ]
    calls = [
        Job("call", row["messages"][0]["content"], row["answer"], tools=tuple(row["tools"]))
        for row in rows(corpus, "calls")
        if len(row["answer"]) == 1 and len(json.dumps(row["tools"])) <= _LONGEST_TEXT
    ]
    return [*chain.from_iterable(zip(passages, problems, calls, strict=False))]


def composed_bytes(value, source):
    """Count the bytes of a reply's values that are not copied from `source`.

    A word is copied if it is in a run of three words that the source has too, or if the source has its whole
    value. Keys and JSON's own punctuation are never composed.
    """
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return sum(composed_bytes(part, source) for part in parts)
    words = re.findall(r"\S+\s*", value if isinstance(value, str) else json.dumps(value))
    run, copied = min(_COPIED_RUN, len(words)), set()
    for start in range(len(words) - run + 1):
        if "".join(words[start : start + run]).strip(" .,?") in source:
            copied.update(range(start, start + run))
    return sum(len(word.encode()) for at, word in enumerate(words) if at not in copied)
