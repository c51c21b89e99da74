"""`guiderail generate` and `guiderail serve`, as real processes."""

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

from guiderail import Client, Regex, ServiceError
from guiderail.cli import main
from harness.services import clean_environment, wait_until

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
    with started("serve", f"--model={tiny_model}", f"--data-dir={tmp_path}", "--port=0") as serve:
        wait_until(lambda: child_named(serve, "sampler_service.main"))
        children = psutil.Process(serve.pid).children(recursive=True)
        serve.kill()
    assert len(children) >= 2
    wait_until(lambda: all(map(is_gone, children)))


def test_serve_answers_restarts_its_indexer_and_stops_cleanly(tiny_model, tmp_path):
    flags = [f"--model={tiny_model}", f"--data-dir={tmp_path}", "--port=0", "--http-port=0", "--json"]
    with started("serve", *flags) as serve:
        announced = json.loads(serve.stdout.readline())
        with urllib.request.urlopen(announced["http_url"] + "/models") as response:
            assert json.load(response)["data"][0]["id"] == tiny_model
        with Client(announced["address"]) as client:
            assert client.generate("Count: ", Regex("[0-9]{2}")).text.isdigit()
            child_named(serve, "indexer_service.main").kill()
            assert client.generate("Name: ", Regex("[a-z]{3}")).text.isalpha()
        children = psutil.Process(serve.pid).children(recursive=True)
        serve.send_signal(signal.SIGTERM)
        assert serve.wait() == 0
    wait_until(lambda: all(map(is_gone, children)))
    with pytest.raises(ServiceError, match="unavailable"), Client(announced["address"], retries=0) as client:
        client.model()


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
