"""OpenVINO GenAI's continuous batching, in a process and an environment of its own.

It is a library, so it pays for no HTTP. The environment lacks `openvino-telemetry`, without which OpenVINO's
tools send nothing.
"""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from benchmarks.footprint import Footprint
from benchmarks.peers import make_environment
from benchmarks.race.course import BUILD, CONTEXT, Reply
from harness.services import GRANITE

_PACKAGES = [
    "openvino-genai==2026.4.1.0",
    "nncf==3.4.0",
    "transformers==5.15.1",
    "huggingface-hub<2",
    "requests",
]
_EXPORTER = ["optimum==2.3.1", "optimum-intel==2.4.0"]  # its dependencies would bring a CUDA torch
_WORKER = Path(__file__).with_name("openvino_worker.py")
_MODEL = "openvino_model"
_COMPRESS = """
import sys, nncf, openvino
openvino.save_model(nncf.compress_weights(openvino.Core().read_model(sys.argv[1])), sys.argv[2])
"""


def _python():
    return make_environment(BUILD / "openvino", _PACKAGES, _EXPORTER, unwanted=["openvino-telemetry"])


class OpenVino:
    name = "OpenVINO"
    weights: ClassVar = {"auto": "fp16", "int8": "int8"}
    # Its export of Granite runs, but writes replies that have nothing to do with the prompt's text.
    unfit_models = (GRANITE,)
    # By default it has no drafts, and keeps keys and values in 8 bits. The worker turns its prefix cache on.
    choices: ClassVar = {
        "drafts": {"drafts 3/4": {"matched": 3, "drafted": 4}, "drafts 3/2": {"matched": 3, "drafted": 2}},
        "cache": {"16-bit KV cache": {"KV_CACHE_PRECISION": "f16"}},
    }

    def convert(self, course):
        def export(path):
            command = [_python(), "-m", "optimum.commands.optimum_cli", "export", "openvino"]
            command += ["--model", course.folder, "--task", "text-generation-with-past"]
            subprocess.run([*command, "--weight-format", "fp16", path], check=True)

        def compress(path):
            shutil.copytree(half, path, ignore=shutil.ignore_patterns(f"{_MODEL}.*"), dirs_exist_ok=True)
            command = [_python(), "-c", _COMPRESS, half / f"{_MODEL}.xml", path / f"{_MODEL}.xml"]
            subprocess.run(command, check=True)

        half = course.converted("fp16-openvino", export)
        return course.converted("int8-openvino", compress) if course.dtype == "int8" else half

    @contextmanager
    def serving(self, course, settings):
        settings = {"INFERENCE_NUM_THREADS": course.threads} | settings
        # -P keeps this file from being imported in place of the package of the same name.
        command = [_python(), "-P", _WORKER, self.convert(course), str(CONTEXT), json.dumps(settings)]
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
            Footprint(process.pid) as footprint,
        ):
            worker = _Worker(process, course, footprint)
            worker.run([], 1)  # this returns once the model has loaded
            yield worker


class _Worker:
    def __init__(self, process, course, footprint):
        self._process, self._course, self.footprint = process, course, footprint

    def run(self, tasks, streams):
        openings = [task.opening(self._course) for task in tasks]
        requests = [
            [task.prompt + opening, task.schema, task.max_tokens]
            for task, opening in zip(tasks, openings, strict=True)
        ]
        print(json.dumps([requests, streams]), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, "OpenVINO's process has ended; its error is above"
        return [
            Reply(self._course.tokenizer.decode(written), read - len(opening))
            for (written, read), opening in zip(json.loads(line), openings, strict=True)
        ]
