"""The fault run: mixed requests through both services, while indexers are killed and their stores damaged.

It starts one sampler and two indexers on loopback, in a temporary folder, and touches nothing else. Of the
requests 70% are good (a third of those with a constraint never seen before), 15% bad and 15% cancelled.
Each round of faults kills an indexer with SIGKILL (every fifth, both), flips bits in both store files (one
is then in use), and starts whatever is dead. Requests go on until all rounds are done. Outputs are judged
by `re`, `jsonschema` and `lark`.
"""

import itertools
import json
import random
import re
import statistics
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import jsonschema
import lark
import psutil

from guiderail import Choice, ConstraintError, Grammar, JsonSchema, Regex, ServiceError
from harness.services import DISTILGPT2, start_indexer, start_sampler
from harness.stored import SYLLABLES, flip

HANG_SECONDS = 120
FLIPS_PER_FILE = 8
FAILURES = ("invalid output", "hung", "good request lost", "bad request not refused")
BAD_CONSTRAINTS = [
    Regex("ab(c"),
    Regex(r"(a+)\1"),
    Regex("(" * 5000 + ")" * 5000),
    Regex("a" * 3_000_000),
    Regex("(ab ){200}"),  # it cannot finish in the budget
    JsonSchema('{"type": "object",}'),
    JsonSchema({"$ref": "#"}),
    Grammar("start: missing"),
]


def good_constraint(number):
    """A constraint that `number` alone gives, and its judge."""
    if number % 4 == 0:
        words = SYLLABLES.pattern if number % 8 else "[a-zé ]{2,30}"  # Only the first has masks to fetch.
        pattern = f"({number}|{words})[.!]"
        return Regex(pattern), lambda text: re.fullmatch(pattern, text)
    if number % 4 == 1:
        options = [f"{word} {number}" for word in ("yes", "no", "naïve")]
        return Choice(options), lambda text: text in options
    if number % 4 == 2:
        properties = {"n": {"type": "integer", "minimum": 1, "maximum": number + 1}, "s": {"maxLength": 6}}
        schema = {
            "type": "object",
            "properties": properties,
            "required": ["n"],
            "additionalProperties": False,
        }
        return JsonSchema(schema), lambda text: jsonschema.validate(json.loads(text), schema) is None
    grammar = f'start: "(" start ")" | start "+" start | "{number}" | /[a-z]/'
    return Grammar(grammar), lambda text: lark.Lark(grammar, lexer="dynamic_complete").parse(text)


def matches(judge, text):
    try:
        return bool(judge(text))
    except (ValueError, jsonschema.ValidationError, lark.LarkError):
        return False


def send(client, number):
    """Send request `number`, and return its outcome and what to say of it."""
    rng = random.Random(number)
    kind = rng.choices(["good", "bad", "cancelled"], [70, 15, 15])[0]
    constraint, judge = good_constraint(24 + number if rng.random() < 1 / 3 else rng.randrange(24))
    settings = {
        "max_tokens": 12,
        "finish_in_budget": True,
        "temperature": 1.5,
        "seed": number,
        "timeout": HANG_SECONDS,
    }
    if kind == "bad" and rng.random() < 0.2:
        settings["temperature"] = float("nan")
    elif kind == "bad":
        constraint = rng.choice(BAD_CONSTRAINTS)
    try:
        with client.stream("The answer is:", constraint, **settings) as stream:
            if kind == "cancelled":
                next(stream) if rng.random() < 0.5 else time.sleep(rng.uniform(0, 0.02))
                return "cancelled", None
            result = list(stream)[-1].result
    except (ConstraintError, ServiceError) as error:
        code = getattr(error, "code", "INVALID_ARGUMENT")
        if code == "DEADLINE_EXCEEDED":
            return "hung", error
        if kind == "bad":
            return "refused" if code == "INVALID_ARGUMENT" else "bad request not refused", error
        return "good request lost", error
    if kind == "bad":
        return "bad request not refused", result.text
    if result.finish_reason != "stop":
        return "good request lost", f"cut off: {result.text!r}"
    return "valid" if matches(judge, result.text) else "invalid output", (constraint, result.text)


class Run:
    def __init__(self, sampler, indexers, folders, requests, kills):
        self.sampler, self.indexers, self.folders = sampler, indexers, folders
        self.requests, self.kills = requests, kills
        self.outcomes, self.faults = Counter(), Counter()
        self.failures, self.seconds, self.memory = [], [], []
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._faults_done, self.stream_ended = threading.Event(), threading.Event()

    def stream(self, client):
        process = psutil.Process(self.sampler.process.pid)
        while (number := next(self._numbers)) < self.requests or not self._faults_done.is_set():
            self.sampler.require_running()
            started = time.monotonic()
            outcome, detail = send(client, number)
            with self._lock:
                self.outcomes[outcome] += 1
                self.seconds.append(time.monotonic() - started)
                self.memory.append(process.memory_info().rss)
                if outcome in FAILURES:
                    self.failures.append(f"request {number}: {outcome}: {str(detail)[:300]}")

    def cause_faults(self):
        rng = random.Random(0)
        try:
            for number in range(1, self.kills + 1):
                self._supervise_until(number * self.requests / (self.kills + 1))
                victims = (
                    self.indexers if number % 5 == 0 or number == self.kills else [self.indexers[number % 2]]
                )
                for indexer in victims:
                    indexer.kill()
                    self.faults["kills"] += 1
                for folder in self.folders:
                    self._flip_bits(folder / "store.mdb", rng)
                for indexer in victims:
                    indexer.start()
                for indexer in victims:
                    indexer.wait_until_serving()
            self._supervise_until(self.requests)
        finally:
            self._faults_done.set()

    def _flip_bits(self, file, rng):
        with suppress(FileNotFoundError, IndexError):  # it has just been set aside
            for _ in range(FLIPS_PER_FILE):
                flip(file, rng.randrange(max(file.stat().st_size, 1)), rng.randrange(8))
                self.faults["flipped bits"] += 1

    def _supervise_until(self, answered):
        """A flip in a file that is in use can crash its indexer, which a supervisor would start again."""
        while True:
            for indexer in self.indexers:
                if not indexer.is_running:
                    self.faults["crashes"] += 1
                    indexer.start()
            if len(self.seconds) >= answered or self.stream_ended.wait(0.05):
                return

    def report(self):
        def memory_before(end):
            return statistics.median(self.memory[max(0, end - 50) : end]) / 2**20

        logs = "".join(indexer.log() for indexer in self.indexers)
        quarters = [memory_before(len(self.memory) * quarter // 4) for quarter in (1, 2, 3, 4)]
        return {
            "requests": len(self.seconds),
            **{outcome: self.outcomes[outcome] for outcome in ("valid", "refused", "cancelled", *FAILURES)},
            **{fault: self.faults[fault] for fault in ("kills", "flipped bits", "crashes")},
            "damaged records met": logs.count("a damaged record is ignored"),
            "files set aside": logs.count("is set aside"),
            **{
                f"masks {source}": int(self.sampler.metric("guiderail_sampler_masks_total", source=source))
                for source in ("fetched", "computed")
            },
            "median seconds": round(statistics.median(self.seconds), 2),
            "slowest seconds": round(max(self.seconds), 2),
            "sampler MiB after each quarter": [round(size) for size in quarters],
            "growth": round(quarters[3] / quarters[1] - 1, 4),
            "failures": self.failures,
        }


def fault_run(requests, streams, kills, model=DISTILGPT2):
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folders = [root / "first", root / "second"]
        flags = "--max-store-bytes=2MiB", "--fill-states=200", "--fill-niceness=0", "--compile-workers=1"
        indexers = [stack.enter_context(start_indexer(folder, *flags)) for folder in folders]
        addresses = ",".join(indexer.address for indexer in indexers)
        sampler = stack.enter_context(start_sampler(f"--indexer={addresses}", model=model))
        client = stack.enter_context(sampler.client(retries=0))
        run, started = Run(sampler, indexers, folders, requests, kills), time.monotonic()
        with ThreadPoolExecutor(streams + 1) as threads:
            jobs = [threads.submit(run.stream, client) for _ in range(streams)]
            for job in jobs:
                job.add_done_callback(lambda _: run.stream_ended.set())
            jobs.append(threads.submit(run.cause_faults))
        for job in jobs:
            job.result()
        return {"run seconds": round(time.monotonic() - started)} | run.report()
