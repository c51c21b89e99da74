"""Race llama.cpp and OpenVINO GenAI on a CPU, at records and tool calls from real text. Linux only.

    python -m benchmarks.race --corpus FOLDER --llama-cpp FOLDER [--model M] [--dtype int8] [--streams 1]

The second folder is llama.cpp's source, with `llama-server` built natively in its `build`. The first run
converts the weights and installs OpenVINO, under build/race, and finds each peer's best settings by trials on
jobs that the race does not use. `--prepare` stops there. The large model's trials use a small one of the same
family, as all the variants of a peer are in memory together.

All the engines are up together, with the same threads and room for the same context, and take turns at the
same jobs, greedily. A turn is one job at 1 stream, and eight at once at 8. guiderail is asked through
OpenAI's chat API. Each peer is sent the tokens of the prompt that guiderail renders, and every engine's own
count of them is checked. For a call, a peer is also given the opening tag, and writes only the JSON.
"""

import argparse
import os
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import product

from benchmarks.documents import add_corpus_flag, documents
from benchmarks.masks.report import table
from benchmarks.race import ours, report, trials
from benchmarks.race.course import Course
from benchmarks.race.llama_cpp import LlamaCpp
from benchmarks.race.openvino import OpenVino
from benchmarks.race.turns import take_turns, warm_up, warming_tasks
from harness.services import GRANITE, SMOLLM2_360M

LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_TRIAL_MODELS = {LARGE: SMOLLM2_360M}
DTYPES = {"auto": "default", "int8": "int8"}
TURNS, LARGE_TURNS, TRIAL_TURNS = {1: 18, 8: 3}, {1: 9, 8: 1}, {1: 3, 8: 1}  # by streams
_TRIAL_JOBS = 9  # the last of the list, which the race does not get


def batches(sampler, jobs, turns, streams):
    assert len(jobs) >= turns * streams, "the corpus has too few jobs for this many turns"
    return [[*map(sampler.task, jobs[turn * streams :][:streams])] for turn in range(turns)]


def for_trials(course):
    return replace(course, model=_TRIAL_MODELS.get(course.model, course.model))


def entrants(peers, course):
    return [peer for peer in peers if course.model not in peer.unfit_models]


def run_trials(peers, course, all_streams, jobs):
    wanted = [each for each in product(peers, all_streams) if trials.untried(each[0], course, each[1])]
    if wanted:
        with ours.serving(course) as sampler:
            warming = warming_tasks(sampler, jobs)
            turns = {each: batches(sampler, jobs, TRIAL_TURNS[each], each) for each in all_streams}
    for peer, streams in wanted:
        trials.try_options(
            peer, course, streams, trials.untried(peer, course, streams), warming, turns[streams]
        )
    for peer, streams in product(peers, all_streams):
        gains = ", ".join(f"{name} {gain:.2f}" for name, gain in trials.gains(peer, course, streams).items())
        weights = f"{course.model} in {peer.weights[course.dtype]}"
        print(f"- {peer.name}, {weights}, {streams} at once: {gains}", flush=True)


def race(peers, course, turns_by_streams, jobs):
    """Yield the table's lines for one model and type of weights."""
    with ExitStack() as stack:
        sampler = stack.enter_context(ours.serving(course))
        warming, own = warming_tasks(sampler, jobs), f"{sampler.name}, {DTYPES[course.dtype]}"
        warm_up(sampler, warming)
        engines, options, stacks = {own: sampler}, {own: []}, {}
        for streams, count in turns_by_streams.items():
            for peer in peers:
                name = f"{peer.name}, {peer.weights[course.dtype]}"
                winners, settings = trials.best(peer, for_trials(course), streams)
                if options.get(name) != winners:  # a peer is started again only if its settings change
                    stacks.setdefault(name, stack.enter_context(ExitStack())).close()
                    engines[name] = stacks[name].enter_context(peer.serving(course, settings))
                    options[name] = winners
                    warm_up(engines[name], warming)
            for engine in engines.values():
                engine.footprint.begin_stage()
            turns = take_turns(engines, batches(sampler, jobs, count, streams), streams)
            jobs = jobs[count * streams :]  # the engines have the others in their caches
            for name, engine in engines.items():
                usage = engine.footprint.read()
                yield [
                    *(course.model.partition("/")[2], streams, name),
                    *report.figures(turns[own], turns[name]),
                    *(f"{each:,}" for each in (usage.peak, usage.stage_peak, usage.mapped)),
                    ", ".join(options[name]) or "defaults",
                ]


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.race",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_corpus_flag(parser)
    parser.add_argument("--llama-cpp", required=True, metavar="FOLDER")
    parser.add_argument("--model", action="append", help="one that writes calls as JSON in <tool_call> tags")
    parser.add_argument("--dtype", action="append", choices=DTYPES)
    parser.add_argument("--streams", action="append", type=int, choices=TURNS)
    parser.add_argument("--peer", action="append", choices=[LlamaCpp.name, OpenVino.name])
    parser.add_argument(
        "--turns", type=int, help="in each cell; the defaults take two cores about half an hour"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prepare", action="store_true", help="convert and try settings, but do not race")
    arguments = parser.parse_args()
    models, dtypes = arguments.model or [GRANITE, LARGE], arguments.dtype or [*DTYPES]
    all_streams, jobs = arguments.streams or [*TURNS], documents(arguments.corpus)
    peers = [LlamaCpp(arguments.llama_cpp), OpenVino()]
    peers = [peer for peer in peers if peer.name in (arguments.peer or [peer.name])]
    courses = [Course(model, dtype, arguments.threads) for model, dtype in product(models, dtypes)]
    for course in courses:
        for peer in entrants(peers, course):
            peer.convert(course)

    print(f"{arguments.threads} threads of {report.cpu_name()}.\n")
    print("Each option's rate over that of the peer's defaults, in the trials:\n")
    for course in dict.fromkeys(map(for_trials, courses)):
        run_trials(entrants(peers, course), course, all_streams, jobs[-_TRIAL_JOBS:])
    if arguments.prepare:
        return
    print(f"\n{report.LEGEND}\n{table(report.HEADER, [])}", flush=True)
    started = time.monotonic()
    for course in courses:
        usual = LARGE_TURNS if course.model == LARGE else TURNS
        turns = {streams: arguments.turns or usual[streams] for streams in all_streams}
        for line in race(entrants(peers, course), course, turns, jobs[:-_TRIAL_JOBS]):
            print("|", " | ".join(map(str, line)), "|", flush=True)
    print(f"\nThe race took {(time.monotonic() - started) / 60:.0f} minutes.", file=sys.stderr)


if __name__ == "__main__":
    main()
