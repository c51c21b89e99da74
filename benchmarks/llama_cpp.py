"""Race llama.cpp's server at extracting records, through OpenAI's API.

    python -m benchmarks.llama_cpp --llama-cpp FOLDER [--model M] [--dtype int8] [--rounds 3]

FOLDER is llama.cpp's source, with `llama-server` built natively in its `build`. Its own script converts the
models, and needs `sentencepiece`. Both servers are up together, with the same threads, and take turns at the
same documents, greedily. A rate is bytes of compact, valid JSON a second.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice, product
from pathlib import Path

import jsonschema
import numpy as np
import openai
import psutil
from huggingface_hub import snapshot_download

from benchmarks.documents import documents
from benchmarks.masks.report import table
from harness.services import GRANITE, SMOLLM2_360M, START_SECONDS, start_indexer, start_sampler, wait_until

RIVALS = {"auto": "f16", "int8": "q8_0"}
RECORDS = {1: 3, 8: 15}  # in a turn, by streams
GGUF_FOLDER = Path(__file__).parent.parent / "build" / "gguf"


def converted(source, model, kind):
    path = GGUF_FOLDER / f"{model.replace('/', '--')}-{kind}.gguf"
    if not path.exists():
        GGUF_FOLDER.mkdir(parents=True, exist_ok=True)
        folder = snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.jinja", "model*.safetensors"])
        script, partly = Path(source, "convert_hf_to_gguf.py"), path.with_suffix(".part")
        subprocess.run([sys.executable, script, folder, "--outtype", kind, "--outfile", partly], check=True)
        partly.rename(path)
    return path


@contextmanager
def llama_server(source, weights, threads):
    """Give its URL and its processes' ids."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(source, "build", "bin", "llama-server"), "--model", weights, "--host", "127.0.0.1"]
    command += ["--port", port, "--parallel", 8, "--ctx-size", 8192, "--threads", threads]
    command = [*map(str, command), "--offline", "--no-webui"]

    def is_serving():
        assert server.poll() is None, f"this has ended: {' '.join(command)}"
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_serving, START_SECONDS)
            yield f"http://127.0.0.1:{port}/v1", [server.pid]
        finally:
            server.terminate()


@contextmanager
def our_server(model, dtype, threads):
    flags = f"--dtype={dtype}", f"--threads={threads}"
    with (
        tempfile.TemporaryDirectory() as folder,
        start_indexer(folder) as indexer,
        start_sampler(f"--indexer={indexer.address}", *flags, model=model) as sampler,
    ):
        assert (sampler.client().model().dtype == "int8") == (dtype == "int8")
        yield sampler.http_url, [sampler.process.pid, indexer.process.pid]


def extract(api, model, document):
    """Return the record as compact JSON, or "" if it is not valid; and the seconds to its first text."""
    prompt, schema = document
    started, first, text = time.perf_counter(), None, ""
    for chunk in api.chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": prompt}],
        response_format={"type": "json_schema", "json_schema": {"name": "record", "schema": schema}},
        temperature=0,
        max_tokens=200,
        extra_body={"schema_in_prompt": False},  # llama.cpp does not show it, and both must read one prompt
        stream=True,
    ):
        text += "".join(choice.delta.content or "" for choice in chunk.choices)
        # Forced text, such as the first brace, can come before the model has run.
        if first is None and text.partition(":")[2].strip(' "'):
            first = time.perf_counter() - started
    with suppress(ValueError, jsonschema.ValidationError):
        jsonschema.validate(record := json.loads(text), schema)
        return json.dumps(record, ensure_ascii=False, separators=(",", ":")), first
    return "", first


def turn(url, model, batch, streams):
    with openai.OpenAI(base_url=url, api_key="none") as api, ThreadPoolExecutor(streams) as pool:
        started = time.perf_counter()
        records, firsts = zip(*pool.map(partial(extract, api, model), batch), strict=True)
        return len("".join(records).encode()) / (time.perf_counter() - started), records, firsts


def megabytes(pids):
    processes = [each for own in map(psutil.Process, pids) for each in (own, *own.children(recursive=True))]
    return sum(each.memory_full_info().pss for each in processes) >> 20


def race(arguments, model, dtype):
    threads, stream = arguments.threads, documents(arguments.seed)
    weights = converted(arguments.llama_cpp, model, RIVALS[dtype])
    with ExitStack() as stack:
        servers = [
            stack.enter_context(our_server(model, dtype, threads)),
            stack.enter_context(llama_server(arguments.llama_cpp, weights, threads)),
        ]
        batch = [*islice(stream, 3)]
        for url, _ in servers:
            turn(url, model, batch, 3)
        turns = defaultdict(list)
        for number, (streams, count) in product(range(arguments.rounds), RECORDS.items()):
            batch = [*islice(stream, count)]
            for side in (0, 1)[:: -1 if number % 2 else 1]:
                turns[streams, side].append(turn(servers[side][0], model, batch, streams))
        memory = " / ".join(f"{megabytes(pids):,}" for _, pids in servers)
    for streams in RECORDS:
        rates, records, firsts = (
            [np.array([each[part] for each in turns[streams, side]]) for side in (0, 1)] for part in range(3)
        )
        ratios = rates[0] / rates[1]
        error = ratios.std(ddof=1) / np.sqrt(len(ratios)) if len(ratios) > 1 else np.nan
        yield [
            *(model.partition("/")[2], f"{dtype} / {RIVALS[dtype].upper()}", streams),
            " / ".join(f"{each.mean():.0f}" for each in rates),
            f"{ratios.mean():.2f} ± {error:.2f}",
            " / ".join(f"{np.median(each):.2f}" for each in firsts),
            " / ".join(str((each != "").sum()) for each in records),
            f"{(records[0] == records[1]).sum()} of {records[0].size}",
            memory,
        ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--llama-cpp", required=True, metavar="FOLDER")
    parser.add_argument("--model", action="append")
    parser.add_argument("--dtype", action="append", choices=RIVALS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    settings = product(arguments.model or [SMOLLM2_360M, GRANITE], arguments.dtype or RIVALS)
    lines = [line for model, dtype in settings for line in race(arguments, model, dtype)]
    header = ["model", "weights", "streams", "bytes/s", "ratio", "first value, s", "valid", "same", "MiB"]
    print("Each pair is guiderail / llama.cpp.", table(header, lines), sep="\n")


if __name__ == "__main__":
    main()
