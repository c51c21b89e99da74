"""guiderail's two services, asked through OpenAI's chat API as any user would ask them."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import openai

from benchmarks.documents import MAX_TOKENS
from benchmarks.footprint import Footprint
from benchmarks.race.course import MOST_STREAMS, STREAM_CONTEXT, Reply, Task
from harness.services import start_indexer, start_sampler


def _body(job):
    body = {"model": "any", "messages": [{"role": "user", "content": job.prompt}], "temperature": 0}
    if job.tools:
        tools = [{"type": "function", "function": tool} for tool in job.tools]
        return body | {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    form = {"type": "json_schema", "json_schema": {"name": "record", "schema": job.schema}}
    return body | {"response_format": form}


class Guiderail:
    name = "guiderail"

    def __init__(self, api, footprint):
        self._api, self.footprint = api, footprint

    def task(self, job):
        prompt = self._api.post("/chat/completions/render", body=_body(job), cast_to=object)["token_ids"]
        assert len(prompt) + MAX_TOKENS < STREAM_CONTEXT, f"a stream has no room for this: {job.prompt}"
        return Task(job, prompt, MAX_TOKENS)

    def run(self, tasks, streams):
        with ThreadPoolExecutor(streams) as pool:
            return [*pool.map(self._ask, tasks)]

    def _ask(self, task):
        # By default, a warm-up's limit would be refused, as no whole reply fits in it.
        extra = {} if task.max_tokens == MAX_TOKENS else {"finish_in_budget": False}
        answer = self._api.chat.completions.create(
            **_body(task.job), max_tokens=task.max_tokens, extra_body=extra
        )
        message = answer.choices[0].message
        text = message.content or ""
        for call in message.tool_calls or ():
            text = f'{{"name": {json.dumps(call.function.name)}, "arguments": {call.function.arguments}}}'
        return Reply(text, answer.usage.prompt_tokens)


@contextmanager
def serving(course):
    """It has the peers' room. The rest is the default, so search is on and the prompt shows the schema."""
    flags = [f"--dtype={course.dtype}", f"--threads={course.threads}"]
    flags += [f"--max-batch={MOST_STREAMS}", f"--max-context={STREAM_CONTEXT}"]
    with ExitStack() as stack:
        enter = stack.enter_context
        indexer = enter(start_indexer(enter(tempfile.TemporaryDirectory())))
        sampler = enter(start_sampler(f"--indexer={indexer.address}", *flags, model=course.model))
        assert (enter(sampler.client()).model().dtype == "int8") == (course.dtype == "int8")
        api = enter(openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0))
        yield Guiderail(api, enter(Footprint(sampler.process.pid, indexer.process.pid)))
