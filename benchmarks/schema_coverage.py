"""Replay MaskBench's schemas token by token, and rank the causes of the misses.

A schema is right when it compiles, every valid instance passes and every invalid one is stopped. Each token
is looked up in the mask before the cursor takes it. Schemas are read with `exact=True`, as the standard
judged their instances. Exits with 1 if an invalid instance passes or anything crashes.

    python benchmarks/schema_coverage.py CORPUS/maskbench_quarter.jsonl.gz [--any-order]
"""

import argparse
import contextlib
import gzip
import json
import re
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tqdm import tqdm

import guiderail
from guiderail import ConstraintError, JsonSchema, Vocabulary


class Replay:
    def __init__(self, model, any_order):
        self.vocabulary = Vocabulary.from_pretrained(model)
        self.tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True  # an instance's "<|endoftext|>" is text
        self.mask = np.zeros((len(self.vocabulary) + 31) // 32, np.int32)
        self.any_order = any_order
        guiderail.compile(JsonSchema(True), self.vocabulary)  # builds the vocabulary's tables

    def stop(self, index, data):
        """Return the text up to and with the token at which the masks stop an instance, or None."""
        text = json.dumps(data, ensure_ascii=False)
        token_ids = [*self.tokenizer.encode(text, add_special_tokens=False).ids, self.vocabulary.eos_ids[0]]
        cursor = index.cursor()
        for place, token_id in enumerate(token_ids):
            cursor.fill_mask(self.mask)
            if not self.mask[token_id >> 5] >> (token_id & 31) & 1:
                return self.vocabulary.decode(token_ids[: place + 1]).decode(errors="replace")
            cursor.advance(token_id)
        return None

    def verdict(self, row):
        """Return the cause of a miss and its details, or None if the schema is right."""
        try:
            index = guiderail.compile(
                JsonSchema(row["schema"], any_order=self.any_order, exact=True), self.vocabulary
            )
        except ConstraintError as error:
            keyword = re.match(r'"([^"]*)" at ', str(error))
            return f"refused: {error.limit or (keyword[1] if keyword else 'nothing matches')}", str(error)
        stops = [(test, self.stop(index, test["data"])) for test in row["tests"]]
        for test, stop in stops:
            if stop is None and not test["valid"]:
                return "INVALID ACCEPTED", json.dumps(test["data"])
        for test, stop in stops:
            if stop is not None and test["valid"]:
                return f"valid rejected: {self.cause(row['schema'], test['data'], stop)}", stop[-100:]
        return None

    def cause(self, schema, data, stop):
        if not self.any_order:
            with contextlib.suppress(ConstraintError):
                index = guiderail.compile(JsonSchema(schema, any_order=True, exact=True), self.vocabulary)
                if self.stop(index, data) is None:
                    return "property order"
        return "a number's spelling" if re.search(r"[:,\[] ?-?[\d.e+-]+[,\]}]*$", stop) else "other"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="gzipped JSON lines of name, schema and tests")
    parser.add_argument("--any-order", action="store_true", help="allow properties in any order")
    parser.add_argument("--model", default="openai-community/gpt2", help="whose tokenizer to use")
    parser.add_argument("--every", type=int, default=1, help="take every Nth schema")
    parser.add_argument("--name", default="", help="take the schemas whose names this regex is found in")
    parser.add_argument("--misses", action="store_true", help="print each miss")
    args = parser.parse_args()

    with gzip.open(args.corpus, "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if re.search(args.name, row["name"])][:: args.every]
    if not rows:
        parser.error("no schema was selected")
    replay = Replay(args.model, args.any_order)
    causes, seconds = Counter(), {}
    for row in tqdm(rows, disable=None):
        start = time.process_time()
        try:
            miss = replay.verdict(row)
        except Exception as error:
            miss = "CRASHED", repr(error)
        seconds[row["name"]] = time.process_time() - start
        if miss:
            causes[miss[0]] += 1
            if args.misses or miss[0].isupper():
                tqdm.write(f"{row['name']}: {miss[0]}: {miss[1][:300]!r}")

    right = len(rows) - causes.total()
    slowest = max(seconds, key=seconds.get)
    print(f"right: {right} of {len(rows)} ({right / len(rows):.2%})")
    print(f"invalid accepted: {causes['INVALID ACCEPTED']}; crashed: {causes['CRASHED']}")
    print(f"slowest, compile and all its instances: {seconds[slowest]:.2f} s of CPU ({slowest})")
    for cause, count in causes.most_common():
        print(f"{count:6}  {cause}")
    return 1 if causes["INVALID ACCEPTED"] or causes["CRASHED"] else 0


if __name__ == "__main__":
    sys.exit(main())
