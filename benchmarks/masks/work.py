"""The constraints and texts that every engine gets, already tokenized."""

import gzip
import json
import random
from pathlib import Path

from tokenizers import Tokenizer

from guiderail.vocabulary.vocabulary import longest_match
from harness import programs

HERE = Path(__file__).parent.parent


def regexes(file="regex_workload.jsonl"):
    rows = map(json.loads, (HERE / file).read_text("utf-8").splitlines())
    return [(row["name"], row["regex"], row["texts"]) for row in rows]


def grammars():
    rows = map(json.loads, (HERE / "grammars" / "texts.jsonl").read_text("utf-8").splitlines())
    return [(row["file"], (HERE / "grammars" / row["file"]).read_text("utf-8"), row["texts"]) for row in rows]


def languages():
    return [(name, programs.portable_grammar(name), [programs.program(name)]) for name in programs.LANGUAGES]


def schemas(corpus, count, seed):
    """Return a seeded sample of the schemas that have a valid instance."""
    with gzip.open(Path(corpus, "maskbench_quarter.jsonl.gz"), "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if any(test["valid"] for test in row["tests"])]
    return [
        (
            row["name"],
            row["schema"],
            [json.dumps(test["data"], ensure_ascii=False) for test in row["tests"] if test["valid"]],
        )
        for row in random.Random(seed).sample(rows, min(count, len(rows)))
    ]


class Encoder:
    """Spells a text as the tokenizer does or, where that would change the text, longest token first."""

    def __init__(self, vocabulary, tokenizer_path):
        self.vocabulary = vocabulary
        self.tokenizer = Tokenizer.from_file(tokenizer_path)
        self.ids = {token: token_id for token_id, token in enumerate(vocabulary.tokens) if token}
        self.longest = max(map(len, self.ids))

    def spell(self, text):
        token_ids = self.tokenizer.encode(text, add_special_tokens=False).ids
        data = text.encode()
        if self.vocabulary.decode(token_ids) == data:
            return token_ids
        token_ids = longest_match(data, self.ids, self.longest)
        return token_ids if self.vocabulary.decode(token_ids) == data else None

    def cases(self, rows):
        spelled = [(name, source, list(filter(None, map(self.spell, texts)))) for name, source, texts in rows]
        return [{"name": name, "source": source, "texts": texts} for name, source, texts in spelled if texts]
