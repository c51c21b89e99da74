"""What stored masks cost a sampler, against the mask time that they save it.

    python -m benchmarks.stored_masks --corpus FOLDER

There are two stores. In "costly", a real indexer has compiled and filled each constraint as it does by
default. In "nearest", the 100 states nearest the start are stored, and all are marked for fetching. An
indexer serves each store, and exports it as a snapshot. A new `IndexCache` opens a constraint from each
source, once with the stored masks and once with the automaton alone, and follows 20 texts with no budget.
The two take turns. Each time is the least of the rounds, and a row has the mean over its constraints.

- Cost is the extra CPU time of the sampler's process for opening with masks: fetching, decoding and adopting.
- Saved is how much less time masks and advances then take. All masks have come before the first text
  starts, which is the best case for them.
- A constraint has only a few real texts. The others are made from those by random edits that it accepts.
- XLM-R has no newline token. So its programs are on one line, without their line comments, and a constraint
  is left out if it accepts none of its texts.
"""

import argparse
import json
import os
import random
import re
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import grpc
import numpy as np
from prometheus_client import REGISTRY

import guiderail
from benchmarks.masks import work
from benchmarks.masks.__main__ import MODELS, load
from guiderail import Choice, ConstraintError, Grammar, JsonSchema, Regex
from guiderail.cli import main as command
from guiderail.index.mask import word_count
from guiderail.service.access import ClientAccess
from guiderail.store.fill import Filled
from guiderail.store.store import Store
from guiderail.v1.indexer_pb2 import DescribeRequest
from guiderail.v1.indexer_pb2_grpc import IndexerServiceStub
from harness.following import accepts
from harness.services import start_indexer, wait_until
from harness.stored import save
from sampler_service.masks.cache import IndexCache
from sampler_service.masks.indexer import IndexerSource
from sampler_service.masks.snapshot import SnapshotSource

COLUMNS = (
    "vocabulary | stored | kind | source | constraints that fetch | masks | 20 texts unaided, ms | "
    "cost, ms | saved in 1, ms | saved in 20, ms | saved in 1 / cost | saved in 20 / cost | "
    "worst / best net gain, ms"
)
NEAREST_STATES = 100
TEXTS = 20
EDITS_TRIED = 30  # for each text that is made


def choices(corpus):
    """Return sets of 3 to 77 of Banking77's labels."""
    rows = Path(corpus, "tasks", "labels.jsonl").read_text("utf-8").splitlines()
    labels = sorted({json.loads(row)["answer"] for row in rows})
    sets = [random.Random(count).sample(labels, count) for count in (3, 10, 30, len(labels))]
    return [(f"{len(options)} labels", options, options[:TEXTS]) for options in sets]


def languages(vocabulary):
    rows = work.languages()
    if b"\n" in vocabulary.tokens:
        return rows
    return [
        (name, grammar, [" ".join(re.sub(r"(//|-- ).*", "", text).split()) for text in texts])
        for name, grammar, texts in rows
    ]


def edited(index, token_ids, rng):
    """Return a text in which some short runs of tokens are replaced by other runs of it, or by nothing."""
    for _ in range(EDITS_TRIED):
        at, origin = rng.randrange(len(token_ids)), rng.randrange(len(token_ids))
        run = token_ids[origin : origin + rng.randrange(4)]
        candidate = token_ids[:at] + run + token_ids[at + rng.randrange(4) :]
        if candidate and accepts(index, candidate):
            token_ids = candidate
    return token_ids


def texts_for(index, real):
    """Return `TEXTS` texts that start with the real ones, or none if the constraint refuses all of those."""
    rng, real = random.Random(0), [text for text in real if accepts(index, text)][:TEXTS]
    return real + [edited(index, rng.choice(real), rng) for _ in range(TEXTS - len(real) if real else 0)]


def workload(arguments, vocabulary, encoder):
    """Return each kind's constraints, each with its texts as tokens."""
    kinds = {
        "choice": (Choice, choices(arguments.corpus)),
        "regex": (Regex, work.regexes()),
        "wide regex": (Regex, work.regexes("wide_regex_workload.jsonl")),
        "schema": (JsonSchema, work.schemas(arguments.corpus, arguments.most, arguments.seed)),
        "language": (Grammar, languages(vocabulary)),
    }
    found = {kind: [] for kind in kinds}
    for kind, (constraint_class, rows) in kinds.items():
        for case in encoder.cases(rows[: arguments.most]):
            with suppress(ConstraintError):
                constraint = constraint_class(case["source"])
                if texts := texts_for(guiderail.compile(constraint, vocabulary), case["texts"]):
                    found[kind].append((constraint, texts))
    return found


def fill_nearest(folder, constraints, vocabulary):
    with closing(Store.open(folder)) as store:
        for constraint in constraints:
            if store.automaton_id(constraint) is None:
                name = save(store, constraint, vocabulary, NEAREST_STATES)
                every_state = b"".join(sorted(store.state_digests(name))).hex()
                store.mark_filled(name, None, Filled(costly=every_state))


def fill_by_indexer(indexer, source, constraints):
    """Have the indexer compile and fill what its store lacks."""
    with grpc.insecure_channel(indexer.address) as channel:
        for constraint in constraints:
            source.open(constraint)
        wait_until(lambda: not IndexerServiceStub(channel).Describe(DescribeRequest()).fills_pending, 3600)


class Prepared:
    """Gives what a real source has just given, so that the call for the automaton is not timed."""

    def __init__(self, compiled):
        self.compiled = compiled

    def open(self, constraint):
        return self.compiled

    def close(self):
        pass


def masks_fetched():
    return REGISTRY.get_sample_value("guiderail_sampler_masks_total", {"source": "fetched"}) or 0


def follow(compiled, constraint, texts, vocabulary):
    """Return the masks adopted, the CPU seconds for opening, and the seconds for each token."""
    out, before, steps = np.empty(word_count(len(vocabulary)), np.int32), masks_fetched(), []
    with closing(IndexCache(vocabulary, [Prepared(compiled)])) as cache:
        cache._fetcher.submit(int).result()  # A sampler starts this thread only once.
        started = time.process_time()
        index = cache.open(constraint)
        cache._fetcher.submit(int).result()
        opening = time.process_time() - started
        for token_ids in texts:
            cursor = index.cursor()
            for token_id in token_ids:
                started = time.perf_counter()
                cursor.fill_mask(out)
                cursor.advance(token_id)
                steps.append(time.perf_counter() - started)
    return [masks_fetched() - before, opening, *steps]


def compare(source, constraint, texts, vocabulary, rounds):
    """Return the masks adopted, and the seconds of all texts unaided, of the cost, and of the two savings."""
    compiled = source.open(constraint)
    sides, runs = [compiled._replace(fetch=None), compiled], [[], []]
    for _ in range(rounds):
        runs[0].append(follow(sides[0], constraint, texts, vocabulary))
        # With nothing to fetch the two sides do the same work, so a second run would only add noise.
        runs[1].append(follow(sides[1], constraint, texts, vocabulary) if compiled.fetch else runs[0][-1])
    unaided, aided = np.min(runs, axis=1)
    saved = unaided[2:] - aided[2:]
    return aided[0], unaided[2:].sum(), aided[1] - unaided[1], saved[: len(texts[0])].sum(), saved.sum()


def print_row(labels, figures):
    """`figures` has a row from `compare` for each constraint."""
    masks, *seconds = np.mean(figures, axis=0)
    own, cost, first, every = (1000 * each for each in seconds)
    gains = [1000 * (saved - spent) for _, _, spent, _, saved in figures]
    cells = [f"{sum(row[0] > 0 for row in figures)} of {len(figures)}", f"{masks:.1f}"]
    cells += [f"{milliseconds:.2f}" for milliseconds in (own, cost, first, every)]
    cells += [f"{saved / cost:.2f}" if masks else "-" for saved in (first, every)]
    print("|", " | ".join([*labels, *cells, f"{min(gains):.2f} / {max(gains):.2f}"]), "|", flush=True)


def measure(arguments, title, folder):
    vocabulary, _, encoder = load(MODELS[title])
    kinds = workload(arguments, vocabulary, encoder)
    constraints = [constraint for cases in kinds.values() for constraint, _ in cases]
    for stored in arguments.stores:
        data, snapshot = folder / f"{title}-{stored}", folder / f"{title}-{stored}.snapshot"
        if stored == "nearest":
            fill_nearest(data, constraints, vocabulary)
        with (
            start_indexer(data, "--fill-niceness=0") as indexer,
            closing(IndexerSource(indexer.address, vocabulary, ClientAccess())) as over_grpc,
        ):
            fill_by_indexer(indexer, over_grpc, constraints)
            command(["snapshot", "--from-indexer", indexer.address, "--output", str(snapshot)])
            with closing(SnapshotSource(snapshot, vocabulary)) as from_file:
                for kind, cases in kinds.items() if arguments.rounds else ():
                    for name, source in {"indexer": over_grpc, "snapshot": from_file}.items():
                        figures = [compare(source, *case, vocabulary, arguments.rounds) for case in cases]
                        if figures:
                            print_row([title, stored, kind, name], figures)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--corpus", default=os.environ.get("GUIDERAIL_CORPUS"), help="holds MaskBench and tasks/labels.jsonl")
    add("--vocabularies", nargs="+", choices=MODELS, default=list(MODELS))
    add("--stores", nargs="+", choices=["nearest", "costly"], default=["nearest", "costly"])
    add("--most", type=int, default=40, help="constraints of each kind")
    add("--seed", type=int, default=1, help="of the sample of schemas")
    add("--rounds", type=int, default=3, help="0 only fills the stores")
    add(
        "--keep", type=Path, metavar="FOLDER", help="keep the stores here, so that the next run fills nothing"
    )
    arguments = parser.parse_args()
    if not arguments.corpus:
        parser.error("give --corpus or set GUIDERAIL_CORPUS")
    print(f"| {COLUMNS} |\n|{'---|' * len(COLUMNS.split('|'))}")
    with tempfile.TemporaryDirectory() as folder:
        for title in arguments.vocabularies:
            measure(arguments, title, arguments.keep or Path(folder))


if __name__ == "__main__":
    main()
