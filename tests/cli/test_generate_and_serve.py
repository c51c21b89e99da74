"""`guiderail generate` and `guiderail serve`, as real processes."""

import argparse
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import pytest

from guiderail import Client, ConstraintError, Regex, ServiceError
from guiderail.cli import main
from guiderail.cli import serve as serving
from guiderail.service.flags import FlagParser
from guiderail.service.processes import spell_flags
from harness.services import clean_environment, wait_until
from sampler_service.flags import build_parser

COMMAND = [sys.executable, "-m", "guiderail.cli"]


def run(*flags, **settings):
    return subprocess.run([*COMMAND, *flags], env=clean_environment(), capture_output=True, **settings)


@contextmanager
def started(*flags):
    with subprocess.Popen([*COMMAND, *flags], env=clean_environment(), stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def child_named(process, module):
    for child in psutil.Process(process.pid).children():
        with suppress(psutil.Error):
            if module in child.cmdline():
                return child
    return None


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_two_generates_share_a_data_folder_and_print_only_the_text(tiny_model, tmp_path):
    flags = ["generate", f"--model={tiny_model}", f"--data-dir={tmp_path}", "--seed=1", "--regex=[0-9]{4}"]
    with started(*flags, "The year is ") as first, started(*flags, "The year is ") as second:
        wait_until(lambda: child_named(first, "sampler_service.main"))
        children = psutil.Process(first.pid).children(recursive=True)
        outputs = [process.communicate()[0] for process in (first, second)]
        assert first.returncode == second.returncode == 0
    assert re.fullmatch(rb"[0-9]{4}\n", outputs[0])
    assert outputs[0] == outputs[1]
    wait_until(lambda: all(map(is_gone, children)))


@pytest.mark.slow
def test_a_model_that_cannot_load_gets_a_clear_message(tmp_path):
    done = run("generate", f"--model={tmp_path}/none", f"--data-dir={tmp_path}", "prompt", text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"there is no folder {tmp_path}/none" in done.stderr
    assert "Traceback" not in done.stderr


def test_children_end_when_their_parent_is_killed(tiny_model, tmp_path):
    with started(
        "serve", f"--model={tiny_model}", f"--data-dir={tmp_path}", "--port=0", "--no-http"
    ) as serve:
        wait_until(lambda: child_named(serve, "sampler_service.main"))
        children = psutil.Process(serve.pid).children(recursive=True)
        serve.kill()
    assert len(children) >= 2
    wait_until(lambda: all(map(is_gone, children)))


def test_serve_answers_restarts_its_indexer_and_stops_cleanly(tiny_model, tmp_path):
    flags = [f"--model={tiny_model}", f"--data-dir={tmp_path}", "--port=0", "--http-port=0", "--json"]
    flags += ["--threads=1", "--max-samples=2", "--max-regex-size=20"]
    with started("serve", *flags) as serve:
        announced = json.loads(serve.stdout.readline())
        with urllib.request.urlopen(announced["http_url"] + "/models") as response:
            assert json.load(response)["data"][0]["id"] == tiny_model
        with urllib.request.urlopen(announced["page_url"]) as response:
            assert b"<title>guiderail</title>" in response.read()
        with Client(announced["address"]) as client:
            assert client.generate("Count: ", Regex("[0-9]{2}")).text.isdigit()
            with pytest.raises(ServiceError, match="max_samples = 2"):
                client.generate_many("Count: ", n=3)
            with pytest.raises(ConstraintError, match="max_regex_size"):  # so the indexer has the flag too
                client.generate("Count: ", Regex("a" * 21))
            child_named(serve, "indexer_service.main").kill()
            assert client.generate("Name: ", Regex("[a-z]{3}")).text.isalpha()
        children = psutil.Process(serve.pid).children(recursive=True)
        serve.send_signal(signal.SIGTERM)
        assert serve.wait() == 0
    wait_until(lambda: all(map(is_gone, children)))
    with pytest.raises(ServiceError, match="unavailable"), Client(announced["address"], retries=0) as client:
        client.model()


def serve_parser():
    parser = FlagParser()
    serving.add_arguments(parser)
    return parser


def test_serve_takes_every_flag_of_the_sampler():
    public = {name for name, flag in build_parser("").flags.items() if flag.help != argparse.SUPPRESS}
    assert "--threads" in public
    assert public <= serve_parser().flags.keys()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([], {"http_port": 8000, "http_host": "127.0.0.1", "http_port_may_move": True}),
        (["--host=0.0.0.0"], {"host": "0.0.0.0", "http_host": "127.0.0.1"}),
        (["--host=0.0.0.0", "--http-port=81"], {"http_host": None, "http_port_may_move": False}),
        (["--http-host=::"], {"http_port": 8000, "http_host": "::"}),
        (["--no-http"], {"http_port": None}),
        (["--indexer-tls"], {"indexer_tls": False}),
        (["--indexer=a:1", "--indexer-tls"], {"indexer": "a:1", "indexer_tls": True}),
        (["--mask-cache-bytes=1KiB", "--token-file=t"], {"mask_cache_bytes": 1024, "token_file": None}),
    ],
)
def test_what_serve_tells_its_sampler(given, expected):
    """This only reads flags, and opens no port."""
    passed = spell_flags(serving._sampler_flags(serve_parser().parse_args(["--port=0", *given])))
    assert expected.items() <= vars(build_parser("").parse_args(passed)).items()


def test_serve_moves_from_a_usual_port_that_is_taken_and_prints_a_base_url(tiny_model, shared_indexer):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        script = f"from guiderail.cli import main, serve; serve._USUAL_HTTP_PORT = {port}; main()"
        flags = [f"--model={tiny_model}", "--port=0", f"--indexer={shared_indexer.address}"]
        command = [sys.executable, "-c", script, "serve", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=clean_environment(), **pipes) as serve:
            try:
                _, base_url, root = (serve.stdout.readline().split()[-1] for _ in range(3))
                body = json.dumps({"prompt": "Well?", "guided_choice": ["yes"]}).encode()
                with urllib.request.urlopen(f"{base_url}/completions", body) as response:
                    assert json.load(response)["choices"][0]["text"] == "yes"
                assert child_named(serve, "indexer_service.main") is None
            finally:
                serve.kill()
            assert base_url == f"{root}/v1"
            assert f"Port {port} is taken" in serve.stderr.read()


def test_serve_names_a_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run("serve", f"--data-dir={tmp_path}", "--port=0", f"--http-port={port}", text=True)
    assert done.returncode == 3
    assert f"cannot listen on 127.0.0.1:{port}" in done.stderr


def test_the_chat_template_applies_unless_raw(tiny_sampler, capsys):
    def prompt_tokens(*flags):
        assert (
            main(["generate", f"--address={tiny_sampler.address}", "--json", "--choice=a", *flags, "Hi"]) == 0
        )
        result = json.loads(capsys.readouterr().out)
        assert (result["text"], result["finish_reason"]) == ("a", "stop")
        return result["prompt_tokens"]

    def streams_done():
        calls = tiny_sampler.events("call")
        return sum((call["method"], call["code"]) == ("GenerateStream", "OK") for call in calls)

    before = streams_done()
    assert prompt_tokens("--raw") == 1
    assert prompt_tokens() > 10
    assert streams_done() == before + 2  # and not logged as cancelled


def test_calls_are_printed_as_lines_of_json(tiny_sampler, capsys):
    flags = ["generate", f"--address={tiny_sampler.address}", "--temperature=0"]
    assert main([*flags, '--tools=[{"name": "now"}]', "--tool-choice=now", "What time is it?"]) == 0
    assert capsys.readouterr().out == '{"name": "now", "arguments": {}}\n'
    assert main([*flags, '--structural-tag={"type": "token", "token": "<file_sep>"}', "Hi"]) == 0
    assert capsys.readouterr().out == "<file_sep>\n"


def test_files_and_stdin(tiny_sampler, tmp_path):
    grammar = tmp_path / "saved.lark"
    grammar.write_bytes('\r\nstart: "é" DIGIT\r\n\r\n%import common.DIGIT\r\n'.encode("utf-16"))
    done = run("generate", f"--address={tiny_sampler.address}", f"--grammar={grammar}", "-", input=b"Go: ")
    assert re.fullmatch("é[0-9]\n", done.stdout.decode())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--regex=a("], "^"),
        (["--regex=[0-9]{200}", "--max-tokens=1"], "would do"),
        (["--temperature=nan"], "temperature must be"),
        (["--model=another"], "not another"),
    ],
)
def test_the_services_refusals_exit_with_2(tiny_sampler, flags, cause, capsys):
    assert main(["generate", f"--address={tiny_sampler.address}", *flags, "prompt"]) == 2
    assert cause in capsys.readouterr().err


def test_output_is_exact_in_a_pipe_and_escaped_on_a_terminal(tiny_sampler):
    flags = ["generate", f"--address={tiny_sampler.address}", "--choice=\x1b[2Jé", "prompt"]
    assert run(*flags).stdout == "\x1b[2Jé\n".encode()
    screen, terminal = pty.openpty()
    subprocess.run([*COMMAND, *flags], env=clean_environment(PYTHONUTF8="1"), stdout=terminal, check=True)
    assert os.read(screen, 100) == "\\x1b[2Jé\r\n".encode()
    os.close(screen), os.close(terminal)
