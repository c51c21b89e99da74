"""What it costs to set up a quote, beside the prefill of a prompt that holds its source.

    python -m benchmarks.quotes --corpus FOLDER [--model M]

The sources are runs of the corpus's passages. Setting up is all from the source to the first mask inside a
quote, on a schema that is compiled already.
"""

import argparse
import os
import time
from statistics import median

import torch

import guiderail
from benchmarks.masks.report import table
from benchmarks.tasks import rows
from harness.services import SMOLLM2_360M
from sampler_service.backends.builtin.model import load_model
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.core.settings import ModelSettings

SIZES, PREFILLED, CHUNK = (1_000, 10_000, 100_000), 10_000, 128
QUOTE = {"type": "string", "x-quote": True, "minLength": 1}
SCHEMA = {"type": "object", "properties": {"answer": QUOTE}, "required": ["answer"]}


def set_up(index, source, opening):
    started = time.perf_counter()
    cursor = index.quoting(source).cursor(256)
    for token in opening:
        cursor.advance(token)
    cursor.allowed_ids()
    return time.perf_counter() - started


@torch.inference_mode()
def prefill(model, source):
    tokens = model.tokenizer.encode(source)
    runner, started = model.network.new_runner(len(tokens)), time.perf_counter()
    for start in range(0, len(tokens), CHUNK):
        runner.forward([Feed(range(len(tokens)), start, tokens[start : start + CHUNK], 0)])
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    corpus = os.environ.get("GUIDERAIL_CORPUS")
    parser.add_argument("--corpus", default=corpus, required=not corpus, help="holds tasks/passages.jsonl")
    parser.add_argument("--model", default=SMOLLM2_360M)
    arguments = parser.parse_args()
    model = load_model(ModelSettings(model=arguments.model, device="cpu"))
    index = guiderail.compile(guiderail.JsonSchema(SCHEMA), model.vocabulary)
    text, lines = "\n".join(row["text"] for row in rows(arguments.corpus, "passages")) * 2, []
    opening = model.tokenizer.encode('{"answer": "')
    for size in SIZES:
        seconds = median(set_up(index, text[start : start + size], opening) for start in range(0, 9000, 1000))
        whole = prefill(model, text[:size]) if size <= PREFILLED else None
        lines.append([f"{size:,}", f"{1000 * seconds:.1f}", f"{seconds / whole:.2%}" if whole else ""])
    print(table(["characters", "set-up, ms", "share of the prefill"], lines))


if __name__ == "__main__":
    main()
