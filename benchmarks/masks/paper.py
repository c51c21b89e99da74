"""Section 3.2 of Willard and Louf: run time against `max_tokens`, by the index and by scanning.

The scan asks, at each step and for each token, whether the output so far plus that token can start a match.
EOS is withheld from both, so that every run has its full length. Shorter lengths are read from the same run,
and the index's times include compiling and unpacking each mask.
"""

from time import perf_counter

import numpy as np
import regex
import torch
from matplotlib.figure import Figure
from transformers import AutoModelForCausalLM, AutoTokenizer

import guiderail
from benchmarks.masks.report import number, table

PROMPT = "What is a good Python variable name? "
PATTERN = r"[^\W\d]\w*"
TEMPERATURE = 0.1
LENGTHS = [10, 20, 40, 60, 80, 100]


class ByIndex:
    def __init__(self, vocabulary):
        self.size = len(vocabulary)
        self.cursor = guiderail.compile(guiderail.Regex(PATTERN), vocabulary).cursor()
        self.words = np.empty((self.size + 31) // 32, np.int32)

    def allowed(self):
        self.cursor.fill_mask(self.words)
        return np.unpackbits(self.words.view(np.uint8), count=self.size, bitorder="little").view(np.bool_)

    def advance(self, token_id):
        self.cursor.advance(token_id)


class ByScan:
    def __init__(self, vocabulary):
        self.tokens = [token and token.decode(errors="replace") for token in vocabulary.tokens]
        self.match = regex.compile(PATTERN).fullmatch
        self.text = ""

    def allowed(self):
        return np.array(
            [bool(token and self.match(self.text + token, partial=True)) for token in self.tokens]
        )

    def advance(self, token_id):
        self.text += self.tokens[token_id]


@torch.inference_mode()
def timeline(method, model, prompt_ids, vocabulary):
    """Return the seconds at which each token was chosen, and how many of them went on masks."""
    generator = torch.Generator().manual_seed(0)
    started = perf_counter()
    guide = method(vocabulary)
    masking, points = perf_counter() - started, []
    inputs, cache = torch.tensor([prompt_ids]), None
    for _ in range(LENGTHS[-1]):
        output = model(inputs, cache=cache, use_cache=True)
        before = perf_counter()
        allowed = guide.allowed()
        masking += perf_counter() - before
        allowed[list(vocabulary.eos_ids)] = False
        logits = output.logits[0, -1].masked_fill(~torch.from_numpy(allowed), -torch.inf)
        token_id = torch.multinomial((logits / TEMPERATURE).softmax(-1), 1, generator=generator).item()
        guide.advance(token_id)
        inputs, cache = torch.tensor([[token_id]]), output.cache
        points.append((perf_counter() - started, masking))
    return np.array([points[length - 1] for length in LENGTHS])


def paper_table(model_name, vocabulary, plot_path):
    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(model_name).eval()
    prompt_ids = AutoTokenizer.from_pretrained(model_name).encode(PROMPT)
    with torch.inference_mode():
        model(torch.tensor([prompt_ids]))
    guiderail.compile(guiderail.Regex("warm up"), vocabulary)
    index, scan = (timeline(method, model, prompt_ids, vocabulary) for method in (ByIndex, ByScan))

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axis = figure.subplots()
    axis.plot(LENGTHS, scan[:, 0], "o-", color="#8d99ae", label="scan of the vocabulary")
    axis.plot(LENGTHS, index[:, 0], "o-", color="#d95f02", label="index (guiderail)")
    axis.set(xlabel="max_tokens", ylabel="run time, model included (s)", ylim=(0, None))
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False)
    figure.savefig(plot_path, dpi=100)

    header = ["max_tokens", "index: run, s", "of it masks, ms", "scan: run, s", "of it masks, ms"]
    columns = np.column_stack([index, scan]) * [1, 1e3, 1, 1e3]
    return table(header, [[length, *map(number, row)] for length, row in zip(LENGTHS, columns, strict=True)])
