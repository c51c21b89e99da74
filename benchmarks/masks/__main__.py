"""Race guiderail against its peers, and print the tables that docs/performance.md summarizes.

    python -m benchmarks.masks --corpus FOLDER

Every engine gets the same work in the same run, in a process of its own with one thread. The peers are
installed into build/peers on first use. Run nothing else on the machine meanwhile. It takes about 20 minutes.

- First is compiling an unseen constraint plus its first mask, after one unrelated compile in that process.
- Cold is a mask plus an advance on the first pass over a constraint's texts, and warm on a second pass.
- With a budget, each cursor must be able to finish within 16,384 tokens, the sampler's default limit.
- Times are mean / p50 / p99 / worst. Ratios divide the engine's median first, mean cold, p99 cold and mean
  warm by guiderail's, on the cases that both finished.
- Done is the cases that compiled and accepted all their valid texts, of those tried within the time limits.
  A slow engine tries fewer, so its row rests on few cases.
- Peak is the whole process, with xgrammar's torch. Saved is the median compiled constraint; guiderail's is
  its automaton, without masks.
- A case's figure is the median of up to five processes, as time allows. The schemas are 300 sampled from
  MaskBench, with their valid instances; tuning used other samples than that of `--seed 1`.
- The programming languages' grammars are changed, for both engines, where llguidance cannot read them: lazy
  repeats, lookarounds, priorities and declared terminals.
- Each tool of a tag is called once, so nearly every cold token inside a call is in a new state.
- XLM-R has no newline token, so one grammar's text cannot be tokenized with it.
"""

import argparse
import json
import os
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.masks.engines import BUDGETED, ENGINES
from benchmarks.peers import enter_environment

MODELS = {"GPT-2": "openai-community/gpt2", "XLM-R": "FacebookAI/xlm-roberta-base"}
TOOL_MODEL = "ibm-granite/granite-4.0-350m"
PEERS = [name for name in ENGINES if not name.startswith("guiderail")]
KINDS = ["regex", "wide", "schema", "grammar"]
PARTS = ["race", "programs", "tags", "scaling", "startup", "paper"]


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--corpus", default=os.environ.get("GUIDERAIL_CORPUS"), help="holds MaskBench and tasks/calls.jsonl")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--kinds", nargs="+", choices=KINDS, default=KINDS)
    add("--vocabularies", nargs="+", choices=MODELS, default=list(MODELS))
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--schemas", type=int, default=300, help="how many to sample from the corpus")
    add("--seed", type=int, default=0, help="of that sample")
    add("--rounds", type=int, default=5, help="new processes for each engine, time allowing")
    add("--case-seconds", type=float, default=5, help="a case that takes longer fails")
    add("--engine-seconds", type=float, default=25, help="then an engine's remaining cases go untried")
    add("--out", type=Path, default=Path("build/masks"), help="folder for the plots and the raw times")
    arguments = parser.parse_args()
    if "race" in arguments.parts and "schema" in arguments.kinds and not arguments.corpus:
        parser.error("schemas need --corpus or GUIDERAIL_CORPUS; or leave them out with --kinds")
    if "tags" in arguments.parts and not arguments.corpus:
        parser.error("tags need --corpus or GUIDERAIL_CORPUS; or leave them out with --parts")
    return arguments


@cache
def load(model):
    from huggingface_hub import hf_hub_download

    from benchmarks.masks.work import Encoder
    from guiderail import Vocabulary

    vocabulary = Vocabulary.from_pretrained(model)
    tokenizer = hf_hub_download(model, "tokenizer.json")
    return vocabulary, tokenizer, Encoder(vocabulary, tokenizer)


def run_race(arguments, title, model, kind, rows, peers, rounds):
    from benchmarks.masks import race, report

    vocabulary, tokenizer, encoder = load(model)
    cases, limits = encoder.cases(rows), (arguments.case_seconds, arguments.engine_seconds)
    with tempfile.TemporaryDirectory() as folder:
        saved, job = Path(folder, "vocabulary"), Path(folder, "job")
        saved.write_bytes(vocabulary.to_bytes())
        syntax = "regex" if kind == "wide" else kind
        job.write_text(
            json.dumps({"kind": syntax, "vocabulary": str(saved), "tokenizer": tokenizer, "cases": cases})
        )
        results = race.run_rounds(["guiderail", *peers], job, len(cases), rounds, *limits)
    raw = {"cases": [case["name"] for case in cases], "results": results}
    (arguments.out / f"{title}-{kind}.json").write_text(json.dumps(raw, default=lambda array: array.tolist()))
    compared = race.compare(results)
    show(f"{kind}, {title}: {len(cases)} cases", report.race_table(compared))
    return compared


def run_races(arguments, title):
    from benchmarks.masks import report, work

    races = {}
    for kind in arguments.kinds:
        if kind == "schema":
            rows = work.schemas(arguments.corpus, arguments.schemas, arguments.seed)
        elif kind == "wide":
            rows = work.regexes("wide_regex_workload.jsonl")
        else:
            rows = work.regexes() if kind == "regex" else work.grammars()
        peers = [name for name in arguments.peers if (name, kind) != ("outlines-core", "grammar")]
        races[kind] = run_race(
            arguments, title, MODELS[title], kind, rows, [BUDGETED, *peers], arguments.rounds
        )
    report.plot_race(races, arguments.out / f"{title}.png")


def run_programs(arguments):
    from benchmarks.masks import work

    for row in work.languages():
        peers = ["guiderail, longest match", "llguidance"]
        run_race(arguments, row[0], MODELS["GPT-2"], "grammar", [row], peers, arguments.rounds)


def run_tag_races(arguments):
    from benchmarks.masks import tags

    peers = [name for name in arguments.peers if name.startswith("xgrammar")]
    for style in tags.STYLES:
        rows = tags.tool_sets(arguments.corpus, style, arguments.seed)
        run_race(arguments, style, TOOL_MODEL, "tag", rows, peers, arguments.rounds)


def show(title, table):
    print(f"### {title}\n\n{table}\n", flush=True)


def main():
    arguments = parse_arguments()
    enter_environment()
    from benchmarks.masks import scaling, startup

    arguments.out.mkdir(parents=True, exist_ok=True)
    for title in arguments.vocabularies if "race" in arguments.parts else []:
        run_races(arguments, title)
    if "programs" in arguments.parts:
        run_programs(arguments)
    if "tags" in arguments.parts:
        run_tag_races(arguments)
    vocabulary, tokenizer, encoder = load(MODELS["GPT-2"])
    if "scaling" in arguments.parts:
        show("Hard patterns", scaling.hard_table(vocabulary, tokenizer))
        show("Bounds and sizes", scaling.growth_table(vocabulary))
        show("Long outputs", scaling.length_table(vocabulary, encoder))
    if "startup" in arguments.parts:
        show("Start-up", startup.startup_table(tokenizer))
    if "paper" in arguments.parts:
        from benchmarks.masks.paper import paper_table

        show("Section 3.2", paper_table(MODELS["GPT-2"], vocabulary, arguments.out / "paper.png"))


if __name__ == "__main__":
    main()
