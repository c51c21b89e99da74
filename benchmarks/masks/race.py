"""Runs the engines on one kind of work, one at a time, and sets each peer against guiderail."""

import json
import os
import queue
import subprocess
import sys
import threading
import time

import numpy as np

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1")
_START_SECONDS = 300


def run_engine(name, job_path, count, case_seconds, total_seconds):
    """Return a result for each case. A case that hangs or crashes its worker fails alone."""
    results = []
    log_path = job_path.with_suffix(".log")  # some peers warn at every case
    deadline = time.monotonic() + total_seconds
    while len(results) < count and time.monotonic() < deadline:
        command = [sys.executable, "-m", "benchmarks.masks.worker", name, job_path, str(len(results))]
        options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | ONE_THREAD}
        with open(log_path, "w") as log, subprocess.Popen(command, stderr=log, **options) as worker:
            lines = queue.SimpleQueue()
            reader = threading.Thread(target=_forward, args=(worker.stdout, lines))
            reader.start()
            try:
                if lines.get(timeout=_START_SECONDS) is None:
                    raise RuntimeError(f"{name} did not start:\n{log_path.read_text()}")
                while len(results) < count and time.monotonic() < deadline:
                    line = lines.get(timeout=case_seconds)
                    results.append(json.loads(line) if line else {"error": "crashed"})
                    if not line:
                        break
            except queue.Empty:
                results.append({"error": f"past {case_seconds} s"})
            finally:
                worker.kill()
                reader.join()
    return results


def _forward(stream, lines):
    for line in stream:
        lines.put(line)
    lines.put(None)


def run_rounds(names, job_path, count, most_rounds, case_seconds, total_seconds):
    """Run rounds, each a new process. Engines take turns, as machines drift; a slow one gets fewer."""
    rounds, spent = {name: [] for name in names}, dict.fromkeys(names, 0.0)
    for name in names * most_rounds:
        if spent[name] < total_seconds / 4:
            started = time.monotonic()
            rounds[name].append(run_engine(name, job_path, count, case_seconds, total_seconds))
            spent[name] += time.monotonic() - started
    return {name: _medians(rounds[name]) for name in names}


def _medians(rounds):
    merged = []
    for results in zip(*rounds, strict=False):
        failed = [result for result in results if "error" in result]
        timed = {
            key: np.median([r[key] for r in results], axis=0)
            for key in ("first", "cold", "warm")
            if not failed
        }
        merged.append(failed[0] if failed else results[0] | timed)
    return merged


def summarize(results):
    """Return the figures of some finished cases: first in ms, the rest in µs and bytes."""
    figures = {}
    for key, unit in (("first", 1e6), ("cold", 1e3), ("warm", 1e3)):
        times = np.concatenate([np.atleast_1d(result[key]) for result in results]) / unit
        p50, p99 = np.percentile(times, [50, 99])
        figures[key] = {"mean": times.mean(), "p50": p50, "p99": p99, "worst": times.max()}
    sizes = [result["size"] for result in results if result["size"] is not None]
    return figures | {"peak": max(r["peak"] for r in results), "size": np.median(sizes) if sizes else None}


def compare(results):
    """Give each engine's figures, and guiderail's, on the cases that both finished."""
    ours = results["guiderail"]
    rows = {}
    for name, theirs in results.items():
        pairs = [(a, b) for a, b in zip(ours, theirs, strict=False) if "error" not in a and "error" not in b]
        if pairs:
            rows[name] = {
                "tried": len(theirs),
                "done": sum("error" not in result for result in theirs),
                "own": summarize([b for _, b in pairs]),
                "guiderail": summarize([a for a, _ in pairs]),
            }
    return rows
