"""The CPU time that each structured-output back end takes from one step of vLLM's scheduler.

    build/vllm-0.36.0/bin/python -m benchmarks.vllm_step --corpus FOLDER [--requests N] [--batch N]

`make test-vllm-releases` makes that environment. vLLM's real async scheduler runs around a scripted worker,
which writes a valid instance of each request's schema. The schemas are MaskBench's, and each back end gets
the same ones in a new process, so it has seen none of them. More requests wait than fit in a batch, and only
the steps with a full batch count. The processes take turns, a few steps at a time, so that a machine whose
speed drifts treats them alike.

A step's time is all that is spent in vLLM's structured-output manager: on the masks, the drafts and the
tokens that were sampled. All compiling is done first, and is timed apart, with that of any child process.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import random
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
from transformers import AutoTokenizer

from benchmarks.masks.report import table
from harness.models import save_tiny_model
from harness.services import GRANITE

BACKENDS = ("guiderail", "xgrammar", "guidance")
RIGHT_DRAFTS = 0.7  # The chance that a draft token is the one that the model will write.
MOST_SCHEMA_CHARACTERS = 6000  # xgrammar takes seconds to compile many of the larger ones.
STEPS_A_TURN = 8
TOKENS = range(40, 400)  # The lengths of the instances that are used.


def choose_cases(corpus, tokenizer, count, seed):
    """Return pairs of a schema and the tokens of one of its valid instances."""
    with gzip.open(Path(corpus, "maskbench_quarter.jsonl.gz"), "rt") as file:
        rows = [json.loads(line) for line in file]
    random.Random(seed).shuffle(rows)
    cases = []
    for row in rows:
        valid = [test["data"] for test in row["tests"] if test["valid"]]
        if valid and len(schema := json.dumps(row["schema"])) <= MOST_SCHEMA_CHARACTERS:
            tokens = tokenizer.encode(json.dumps(valid[0], ensure_ascii=False), add_special_tokens=False)
            if len(tokens) in TOKENS:
                cases.append((schema, [*tokens, tokenizer.eos_token_id]))
        if len(cases) == count:
            return cases
    raise SystemExit(f"the corpus has only {len(cases)} such cases")


class Reciter:
    """A model that writes each request's own text. Where a mask refuses that, vLLM ends the request."""

    def __init__(self, cases):
        self.texts, self._rng = [tokens for _, tokens in cases], random.Random(0)

    def sample(self, request_id, output, mask, drafted):
        text = self.texts[int(request_id)]
        return text[min(len(output), len(text) - 1)]

    def draft(self, request_id, output, count):
        text, rng = self.texts[int(request_id)], self._rng
        ahead = text[len(output) : len(output) + count]
        return [token if rng.random() < RIGHT_DRAFTS else rng.choice(text) for token in ahead]


class Stopwatch:
    """Adds up the CPU time that is spent in a manager's methods."""

    def __init__(self, manager):
        self.seconds, self.batch = 0.0, 0
        masks = self._timed(manager.grammar_bitmask, time.process_time)  # vLLM may use other threads here.

        def grammar_bitmask(requests, ids, drafts):
            self.batch = len(ids)
            return masks(requests, ids, drafts)

        manager.grammar_bitmask = grammar_bitmask
        for name in ("accept_tokens", "validate_tokens", "trim_spec_tokens"):
            if hasattr(manager, name):
                setattr(manager, name, self._timed(getattr(manager, name), time.thread_time))

    def _timed(self, method, clock):
        def timed(*arguments):
            started = clock()
            result = method(*arguments)
            self.seconds += clock() - started
            return result

        return timed


def cpu_seconds():
    """Return the CPU time of this process and of all its descendants."""
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in [process, *process.children(recursive=True)])


def contestant(pipe, folder, cases, backend, drafts, batch):
    """Compile, and then run some steps each time that `pipe` says so, until none has a full batch."""
    os.environ["VLLM_LOGGING_LEVEL"] = "CRITICAL"  # It logs each schema and each token that is refused.
    os.environ["GUIDERAIL_DATA_DIR"] = tempfile.mkdtemp(dir=folder)
    scripted = import_module("harness.vllm_scripted")
    params = import_module("vllm.sampling_params")
    options = {"backend": backend, "drafts": drafts, "max_num_seqs": batch}
    with scripted.ScriptedEngine(folder, Reciter(cases), **options) as engine:
        started = cpu_seconds()
        for number, (schema, _) in enumerate(cases):
            with suppress(ValueError, import_module("vllm.exceptions").VLLMValidationError):  # It is refused.
                outputs = params.StructuredOutputsParams(json=schema)
                engine.add(
                    str(number), [1], params.SamplingParams(max_tokens=500, structured_outputs=outputs)
                )
                engine.wait_for_grammars([str(number)])
        pipe.send((cpu_seconds() - started) / len(cases))
        stopwatch = Stopwatch(engine.manager)
        while pipe.recv():
            full_steps = []
            for _ in range(STEPS_A_TURN):
                stopwatch.seconds, stopwatch.batch = 0.0, 0
                engine.step()
                if stopwatch.batch >= 0.95 * batch:  # A few places are free while requests change over.
                    full_steps.append(stopwatch.seconds)
            pipe.send(full_steps)
        failed = sum(reply.finish_reason != "stop" for reply in engine.replies.values())
        pipe.send((len(engine.requests) - failed) / len(cases))


def race(folder, cases, backends, drafts, batch):
    """Return a table's rows. The race ends when any back end has run out of full batches."""
    context, pipes, compiling = multiprocessing.get_context("spawn"), {}, {}
    with ExitStack() as stack:
        for backend in backends:
            pipes[backend], other_end = context.Pipe()
            process = context.Process(
                target=contestant, args=(other_end, folder, cases, backend, drafts, batch)
            )
            process.start()
            other_end.close()
            stack.callback(process.join)
            stack.enter_context(pipes[backend])
            compiling[backend] = pipes[backend].recv()
        steps = {backend: [] for backend in backends}
        while all(turn := [_ask(pipe, True) for pipe in pipes.values()]):
            for backend, seconds in zip(backends, turn, strict=True):
                steps[backend] += seconds
        kept = {backend: _ask(pipe, False) for backend, pipe in pipes.items()}
    rows = []
    for backend, seconds in steps.items():
        times = [np.mean(seconds), np.percentile(seconds, 99), compiling[backend]]
        rows.append(
            [drafts, backend, len(seconds), *(f"{1000 * each:.1f}" for each in times), f"{kept[backend]:.0%}"]
        )
    return rows


def _ask(pipe, message):
    pipe.send(message)
    return pipe.recv()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--tokenizer", default=GRANITE)
    parser.add_argument("--requests", type=int, default=768)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--drafts", type=int, nargs="+", default=[0, 3])
    parser.add_argument("--backends", nargs="+", default=BACKENDS, choices=BACKENDS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer)
    cases, rows = choose_cases(args.corpus, tokenizer, args.requests, args.seed), []
    with tempfile.TemporaryDirectory() as folder:
        save_tiny_model(folder, args.tokenizer)
        for drafts in args.drafts:
            rows += race(folder, cases, args.backends, drafts, args.batch)
    print(f"{args.batch} requests at once of {len(cases)}, with {len(tokenizer):,} tokens")
    print(table(["Drafts", "Back end", "Steps", "Mean, ms", "p99, ms", "Compile, ms", "Not refused"], rows))


if __name__ == "__main__":
    main()
