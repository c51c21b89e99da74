"""The race's figures, as the lines of a Markdown table."""

import json
from pathlib import Path

import numpy as np

from benchmarks.documents import composed_bytes
from benchmarks.race.turns import compact, rate

HEADER = [
    *("model", "streams", "engine", "bytes/s", "guiderail's lead", "on records / calls"),
    *("valid", "same", "right", "composed, %", "peak MiB", "serving MiB", "mapped MiB", "settings"),
]
LEGEND = """\
bytes/s           Compact, valid JSON. An invalid reply, such as one that was cut off, counts for nothing.
guiderail's lead  Its rate over this one's, ± a standard error from the spread between turns, if several.
same              Replies whose JSON equals guiderail's.
right             Replies that the corpus's answer agrees with.
composed          The share of the records' bytes that is neither JSON's keys and punctuation nor copied.
peak, serving     The most resident memory of all its processes: since they began, and in these turns.
mapped            The part of that memory at the end that is pages of files: code, and any mapped weights.
"""
_EXTENSIONS = [
    *("avx2", "fma", "f16c", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16"),
    *("asimddp", "asimdhp", "i8mm", "bf16", "sve", "sve2"),
]


def _cpu():
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def cpu_name():
    cpu = _cpu()
    if "model name" in cpu and "cpu family" in cpu:
        name = f"{cpu['model name']}, family {cpu['cpu family']}, model {cpu['model']}"
    else:
        name = f"Arm, implementer {cpu.get('CPU implementer')}, part {cpu.get('CPU part')}"
    present = (cpu.get("flags") or cpu.get("Features", "")).split()
    return f"{name}, with {' '.join(each for each in _EXTENSIONS if each in present) or 'no extension'}"


def lead(ours, theirs):
    """Return the ratio of two rates, and its standard error by the jackknife over pairs of turns."""
    ratio, count = rate(ours) / rate(theirs) if rate(theirs) else np.inf, len(ours)
    parts = [(ours[:at] + ours[at + 1 :], theirs[:at] + theirs[at + 1 :]) for at in range(count)]
    if count < 2 or not all(rate(others) for _, others in parts):
        return ratio, np.nan
    return ratio, np.std([rate(own) / rate(others) for own, others in parts]) * np.sqrt(count - 1)


def _lead_by_kind(ours, theirs):
    """Only a turn of one task has a kind."""
    if any(len(turn.tasks) > 1 for turn in ours):
        return ""
    leads = []
    for is_call in (False, True):
        pair = [
            [turn for turn in turns if bool(turn.tasks[0].job.tools) == is_call] for turns in (ours, theirs)
        ]
        leads.append(f"{lead(*pair)[0]:.2f}" if pair[0] else "-")
    return " / ".join(leads)


def _replies(turns):
    return [(task.job, value) for turn in turns for task, value in zip(turn.tasks, turn.values, strict=True)]


def figures(ours, turns):
    """Return an engine's columns from "bytes/s" to "composed". `ours` are guiderail's turns."""
    replies = _replies(turns)
    valid = [(job, value) for job, value in replies if value is not None]
    same = sum(a is not None and a == b for (_, a), (_, b) in zip(_replies(ours), replies, strict=True))
    records = [(job, value) for job, value in valid if job.schema]
    composed = sum(composed_bytes(value, job.prompt + json.dumps(job.schema)) for job, value in records)
    is_ours = turns is ours
    return [
        f"{rate(turns):.1f}",
        "" if is_ours else "{:.2f} ± {:.2f}".format(*lead(ours, turns)).replace("± nan", "± ?"),
        "" if is_ours else _lead_by_kind(ours, turns),
        f"{len(valid)} of {len(replies)}",
        "" if is_ours else same,
        sum(job.is_right(value) for job, value in valid),
        f"{100 * composed / max(sum(len(compact(value)) for _, value in records), 1):.0f}",
    ]
