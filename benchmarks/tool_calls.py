"""Compare a model's calls through `tools` with the calls that it makes unguided, at temperature 0.

    python -m benchmarks.tool_calls --corpus FOLDER [--rows 100] [--skip 0]

The unguided reply is transformers' own `generate`, read with a regex, so no code of guiderail's has a part in
it. The guided one comes from real services, through the `openai` package. Every difference is printed.
"""

import argparse
import json
import os
import re
import tempfile
from collections import Counter

import openai
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks import bfcl
from benchmarks.masks.report import table
from harness.services import GRANITE, start_indexer, start_sampler

MAX_TOKENS = 512


def tools_of(row):
    return [{"type": "function", "function": tool} for tool in row["tools"]]


def unguided(model, rows):
    """Yield each row's calls, or None where one is not JSON of the right form."""
    tokenizer, module = (
        AutoTokenizer.from_pretrained(model),
        AutoModelForCausalLM.from_pretrained(model, dtype="float32"),
    )
    for row in tqdm(rows, "unguided"):
        prompt = tokenizer.apply_chat_template(
            row["messages"], tools=tools_of(row), add_generation_prompt=True, return_tensors="pt"
        )
        output = module.generate(**prompt, do_sample=False, max_new_tokens=MAX_TOKENS)
        text = tokenizer.decode(output[0, prompt["input_ids"].shape[1] :])
        try:
            calls = map(json.loads, re.findall(r"(?s)<tool_call>(.*?)(?:</tool_call>|\Z)", text))
            yield [(call["name"], call["arguments"]) for call in calls]
        except (ValueError, KeyError, TypeError):
            yield None


def guided(model, rows):
    with (
        tempfile.TemporaryDirectory() as folder,
        start_indexer(folder) as indexer,
        start_sampler(f"--indexer={indexer.address}", "--dtype=float32", model=model) as sampler,
        openai.OpenAI(base_url=sampler.http_url, api_key="none") as api,
    ):
        for row in tqdm(rows, "guided"):
            answer = api.chat.completions.create(
                model=model,
                messages=row["messages"],
                tools=tools_of(row),
                temperature=0,
                max_tokens=MAX_TOKENS,
            )
            [choice] = answer.choices
            calls = [] if choice.finish_reason == "length" else choice.message.tool_calls or []
            yield [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    corpus = os.environ.get("GUIDERAIL_CORPUS")
    parser.add_argument("--corpus", default=corpus, required=not corpus, help="holds tasks/calls.jsonl")
    parser.add_argument("--model", default=GRANITE, help="one that writes JSON in <tool_call> tags")
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--skip", type=int, default=0, help="rows to pass over first")
    arguments = parser.parse_args()
    rows = bfcl.rows(arguments.corpus)[arguments.skip :][: arguments.rows]
    replies = {way.__name__: list(way(arguments.model, rows)) for way in (unguided, guided)}
    counts = Counter()
    for number, row in enumerate(rows):
        own = {way: calls[number] for way, calls in replies.items()}
        valid = {
            way: calls is not None and all(bfcl.is_valid(call, row["tools"]) for call in calls)
            for way, calls in own.items()
        }
        for way, calls in own.items():
            counts[way, "valid"] += valid[way]
            counts[way, "right"] += valid[way] and bfcl.is_right(calls, row["answer"])
        if json.dumps(own["unguided"]) != json.dumps(own["guided"]):
            counts["changed"] += valid["unguided"]
            print(row["id"], "(valid)" if valid["unguided"] else "(invalid)", *own.values(), sep="\n  ")
    lines = [[way, len(rows), counts[way, "valid"], counts[way, "right"]] for way in replies]
    print(table(["", "rows", "valid", "right"], lines))
    print(f"valid unguided replies whose calls changed: {counts['changed']}")


if __name__ == "__main__":
    main()
