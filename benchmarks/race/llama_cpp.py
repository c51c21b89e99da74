"""llama.cpp's server, which is sent each prompt as tokens, with a JSON Schema."""

import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import ClassVar

import openai

from benchmarks.footprint import Footprint
from benchmarks.peers import make_environment
from benchmarks.race.course import BUILD, CONTEXT, MOST_STREAMS, Reply
from harness.services import START_SECONDS, wait_until


def _drafts(matched, drafted):
    """Once the last `matched` tokens have occurred before, draft the `drafted` that followed them."""
    return {
        "spec-type": "ngram-simple",
        "spec-ngram-simple-size-n": matched,
        "spec-ngram-simple-size-m": drafted,
        "spec-draft-n-max": drafted,
    }


class LlamaCpp:
    """`source` is llama.cpp's source, with `llama-server` built natively in its `build`."""

    name = "llama.cpp"
    weights: ClassVar = {"auto": "F16", "int8": "Q8_0"}
    unfit_models = ()
    # By default it has no drafts, and has flash attention and a prompt cache in RAM.
    choices: ClassVar = {
        "drafts": {"drafts 3/4": _drafts(3, 4), "drafts 2/3": _drafts(2, 3)},
        "attention": {"no flash attention": {"flash-attn": "off"}},
        "cache": {"one KV buffer, no RAM cache": {"kv-unified": None, "cache-ram": 0}},
    }

    def __init__(self, source):
        self._source = Path(source)

    def convert(self, course):
        kind = self.weights[course.dtype].lower()

        def write(path):
            python = make_environment(BUILD / "llama.cpp", ["sentencepiece"])
            script = self._source / "convert_hf_to_gguf.py"
            command = [python, script, course.folder, "--outtype", kind, "--outfile", path]
            subprocess.run(command, check=True)

        return course.converted(f"{kind}.gguf", write)

    @contextmanager
    def serving(self, course, settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        flags = {"model": self.convert(course), "host": "127.0.0.1", "port": port, "threads": course.threads}
        flags |= {"parallel": MOST_STREAMS, "ctx-size": CONTEXT, "offline": None, "no-webui": None}
        # Mapped weights could be dropped from memory during the others' turns, and be read again in its own.
        flags |= {"load-mode": "none"} | settings
        command = [str(self._source / "build" / "bin" / "llama-server")]
        for flag, value in flags.items():
            command += [f"--{flag}"] if value is None else [f"--{flag}", str(value)]

        def is_serving():
            assert server.poll() is None, f"this has ended: {' '.join(command)}"
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                return True

        with ExitStack() as stack:
            enter = stack.enter_context
            server = enter(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            stack.callback(server.terminate)
            wait_until(is_serving, START_SECONDS)
            api = enter(openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0))
            yield _Server(partial(_ask, api, course), enter(Footprint(server.pid)))


class _Server:
    def __init__(self, ask, footprint):
        self._ask, self.footprint = ask, footprint

    def run(self, tasks, streams):
        with ThreadPoolExecutor(streams) as pool:
            return [*pool.map(self._ask, tasks)]


def _ask(api, course, task):
    opening = task.opening(course)
    answer = api.completions.create(
        model="any",
        prompt=task.prompt + opening,
        temperature=0,
        max_tokens=task.max_tokens,
        extra_body={"json_schema": task.schema},
    )
    return Reply(answer.choices[0].text, answer.usage.prompt_tokens - len(opening))
