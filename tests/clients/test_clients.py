"""Other people's clients get right answers from a real model. `make test-clients` runs these tests.

Each client is a file in `programs/`, with a function for each job. A job runs in a process of its own, in the
environment under `build/clients`, which has the clients and not guiderail.

With `RECORD=1`, the bodies that the clients send are saved in `requests.jsonl`, for `test_replay.py`.
"""

import json
import os
import select
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.clients.relay import Relay

pytestmark = pytest.mark.clients

HERE = Path(__file__).parent
ENVIRONMENT = HERE.parents[1] / "build" / "clients"
PYTHON = ENVIRONMENT / "venv" / "bin" / "python"
PROGRAMS = {path.stem.removeprefix("use_"): path.name for path in sorted(HERE.glob("programs/use_*"))}
REFUSAL = "The guard refused"

# A client inherits none of the developer's variables, such as keys and proxies, and gets these instead.
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

# A client samples at temperature 1 by default, where so small a model is sometimes wrong. A wrong answer
# gets another try. A failed request, or an exception in the client, never does.
TRIES = 3


@pytest.fixture(scope="module", autouse=True)
def require_environment():
    if not PYTHON.exists():
        pytest.skip("needs the environment that `make test-clients` sets up")


@pytest.fixture(scope="module")
def sampler(granite_sampler):
    return granite_sampler


def run_guarded(command, folder, port):
    """Run a command in a copy of `programs/`, where the manual's address has been changed to this port."""
    for source in (HERE / "programs").glob("*.*"):
        (folder / source.name).write_text(source.read_text().replace("127.0.0.1:8000", f"127.0.0.1:{port}"))
    if not (folder / "node_modules").exists():
        (folder / "node_modules").symlink_to(ENVIRONMENT / "node_modules")
    variables = NO_TELEMETRY | {"HOME": str(folder), "SERVER_PORT": str(port)}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=180)


def node(*arguments):
    return [shutil.which("node"), "--import=./only_the_server.mjs", *arguments]


def record(client, job, requests):
    """Replace the job's lines in the recording, and keep the others. A loop's later turns add nothing new."""
    path = HERE / "requests.jsonl"
    lines = map(json.loads, path.read_text().splitlines())
    lines = [line for line in lines if (line["client"], line["job"]) != (client, job)]
    lines += [{"client": client, "job": job, **request} for request in requests[:3]]
    lines.sort(key=lambda line: (line["client"], line["job"]))
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def check_job(client, sampler, tmp_path):
    """Return a function that runs one of a client's jobs, and fails unless `is_right` accepts its result."""
    program = PROGRAMS[client]

    def check(job, is_right):
        command = node(program, job) if program.endswith(".mjs") else [PYTHON, "run.py", f"use_{client}", job]
        for _ in range(TRIES):
            with Relay(sampler.ports["http_port"]) as relay:
                done = run_guarded(command, tmp_path, relay.port)
            details = f"{done.stderr[-3000:]}\nsent: {relay.requests()}\nreceived: {relay.replies()[-3000:]}"
            assert REFUSAL not in done.stderr, done.stderr
            assert done.returncode == 0, details
            # Anthropic's tool runner first asks for a thread on the server, and does without if refused.
            expected = [400 if "thread" in each["body"] else 200 for each in relay.requests()]
            assert relay.statuses() == expected, details
            result = json.loads(done.stdout.splitlines()[-1])
            print(f"\n{client} {job}, {len(relay.statuses())} requests: {result}")
            if is_right(**result):
                if os.environ.get("RECORD"):
                    record(client, job, relay.requests())
                return
        pytest.fail(f"{TRIES} answers in a row were wrong\n{details}")

    return check


@pytest.mark.parametrize("client", PROGRAMS)
def test_structured_output(check_job):
    check_job("structured", lambda answer, items_looked_up: answer == {"name": "Maria Lopez", "age": 34})


@pytest.mark.parametrize("client", PROGRAMS)
def test_a_tool_loop_ends_in_a_typed_answer(check_job):
    def is_right(answer, items_looked_up):
        return answer == {"count": 417} and "lamp" in str(items_looked_up).lower()

    check_job("tool_loop", is_right)


@pytest.mark.parametrize("client", PROGRAMS)
def test_a_stream_comes_in_pieces(check_job):
    def is_right(answer, items_looked_up):
        return "Paris" in "".join(answer) and sum(map(bool, answer)) > 1

    check_job("stream", is_right)


@pytest.mark.parametrize("client", ["vercel"])
def test_a_second_turn_works_with_the_setting_that_the_manual_gives(check_job):
    check_job("second_turn", lambda answer, items_looked_up: "Rome" in answer)


@pytest.mark.parametrize("client", ["smolagents"])
def test_a_code_agent_writes_a_step_that_runs(check_job):
    check_job("code_step", lambda answer, items_looked_up: "417" in str(answer))


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "socket.create_connection(('127.0.0.1', OTHER))"),
        ("python", "asyncio.run(asyncio.open_connection('127.0.0.1', OTHER))"),
        ("python", "socket.create_connection(('localhost', SERVER))"),
        ("node", "await fetch('http://127.0.0.1:OTHER')"),
        ("node", "(await import('node:http')).get('http://127.0.0.1:OTHER')"),
        ("node", "await fetch('http://localhost:SERVER')"),
    ],
)
def test_the_guard_refuses_another_port_and_any_name(language, code, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_server(("127.0.0.1", 0)) as other:
        port, other_port = server.getsockname()[1], other.getsockname()[1]
        code = code.replace("SERVER", str(port)).replace("OTHER", str(other_port))
        if language == "python":
            command = [PYTHON, "-c", f"import only_the_server, asyncio, socket; {code}"]
        else:
            command = node("--input-type=module", "--eval", code)
        done = run_guarded(command, tmp_path, port)
        assert done.returncode != 0 and REFUSAL in done.stderr
        assert not select.select([server, other], [], [], 0)[0], "a connection was made"


def test_the_clients_have_neither_torch_nor_guiderail():
    installed = {path.name.partition("-")[0] for path in ENVIRONMENT.glob("venv/lib/*/site-packages/*-info")}
    assert "openai" in installed and not installed & {"torch", "guiderail"}
