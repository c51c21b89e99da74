"""A sampler's start, load and end, and replicas of both services."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import pytest

from guiderail import Client, Regex, ServiceError
from harness.services import clean_environment, start_indexer, start_sampler, wait_until

# The model's tokenizer has a token for each digit and none for more, so these take that many steps.
LONG = "[0-9]{500}"  # still running when a signal arrives
ENDLESS = Regex("[0-9]{8000}")  # far longer than any test waits for


def served(sampler):
    return sampler.metric("guiderail_sampler_requests_total", outcome="ok")


def stream_over_http(http, pattern):
    return http.completions.create(
        model="", prompt="Digits:", stream=True, extra_body={"guided_regex": pattern}
    )


def test_a_sampler_from_loading_through_overload_to_draining(shared_indexer, tiny_model):
    flags = [f"--indexer={shared_indexer.address}", "--max-batch=3", "--drain-seconds=200"]
    with (
        start_sampler(
            *flags, model=tiny_model, environment={"GUIDERAIL_MAX_QUEUE": "1"}, wait=False
        ) as sampler,
        sampler.client(retries=0) as client,
        openai.OpenAI(base_url=sampler.http_url, api_key="none", max_retries=0) as http,
    ):
        assert not sampler.is_serving()
        with pytest.raises(openai.InternalServerError, match="503"):
            http.models.list()
        assert client.model(wait=True).context_length == 8192
        assert sampler.is_serving()

        with ThreadPoolExecutor(1) as thread:
            with ExitStack() as whole_batch:
                for _ in range(3):  # one request with n=3 would give up a row
                    next(whole_batch.enter_context(client.stream("Digits: ", ENDLESS)))
                wait_until(lambda: sampler.metric("guiderail_sampler_running") == 3)
                queued = thread.submit(client.generate, "Digit: ", Regex("[0-9]"))
                wait_until(lambda: sampler.metric("guiderail_sampler_queue_depth") == 1)
                with pytest.raises(ServiceError, match="max_queue") as refusal:
                    client.generate("One more", timeout=20)
                assert refusal.value.code == "RESOURCE_EXHAUSTED"
                with pytest.raises(openai.RateLimitError):
                    http.completions.create(model="", prompt="One more", timeout=20)
            assert queued.result().text.isdigit()

        with client.stream("Digits: ", ENDLESS) as keeping_it_up:
            next(keeping_it_up)
            running = client.stream("Digits: ", Regex(LONG))
            next(running)
            events = stream_over_http(http, LONG)
            sampler.process.terminate()
            wait_until(lambda: not sampler.is_serving())
            with pytest.raises(ServiceError) as refusal:
                client.generate("Too late")
            assert refusal.value.code == "UNAVAILABLE" and sampler.is_running
        assert re.fullmatch(LONG, list(running)[-1].result.text)
        assert re.fullmatch(LONG, "".join(event.choices[0].text for event in events))
        assert sampler.process.wait(60) == 0
        assert "Traceback" not in sampler.log()


@pytest.mark.parametrize(
    ("flags", "cause"), [([], "give --indexer or --snapshot"), (["--max-batch=0"], "at least 1")]
)
def test_a_sampler_that_cannot_work_says_why(flags, cause):
    command = [sys.executable, "-m", "sampler_service.main", "--port=0", *flags]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 2
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_the_base_install_says_which_extra_the_sampler_needs():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'starlette', 'pydantic', 'transformers']));"
        "from sampler_service.main import main; sys.exit(main(['--port=0', '--http-port=0']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=clean_environment(), capture_output=True, text=True
    )
    assert done.returncode == 2 and "`sampler` extra" in done.stderr


@pytest.mark.slow
def test_two_of_each_serve_in_turn_and_survive_the_loss_of_one_of_each(tmp_path, tiny_model):
    with start_indexer(tmp_path / "a") as indexer_a, start_indexer(tmp_path / "b") as indexer_b:
        flags = [f"--indexer={indexer_a.address},{indexer_b.address}", "--threads=1", "--drain-seconds=0"]
        with (
            start_sampler(*flags, model=tiny_model, wait=False) as sampler_a,
            start_sampler(*flags, model=tiny_model, wait=False) as sampler_b,
            Client(
                [sampler_a.wait_until_serving().address, sampler_b.wait_until_serving().address]
            ) as client,
        ):

            def ask(number):
                pattern = f"{number}:[a-z]{{3}}"  # new each time, so an indexer must compile it
                assert re.fullmatch(pattern, client.generate("Item ", Regex(pattern)).text)

            for number in range(12):
                ask(number)
            assert served(sampler_a) >= 4 and served(sampler_b) >= 4
            for indexer in (indexer_a, indexer_b):
                assert indexer.metric("guiderail_rpc_calls_total", method="Compile", code="OK") > 0

            with ThreadPoolExecutor(4) as threads:
                calls = [threads.submit(ask, number) for number in range(100, 124)]
                calls[0].result()
                sampler_a.kill()
                indexer_b.kill()
                for call in calls:
                    call.result()
            before = served(sampler_b)
            for number in range(200, 204):
                ask(number)
            wait_until(lambda: served(sampler_b) >= before + 4)

            # With no time to drain, a stream on either port fails, and does not just end.
            with openai.OpenAI(base_url=sampler_b.http_url, api_key="none") as http:
                chunks, events = client.stream("Digits: ", ENDLESS), stream_over_http(http, ENDLESS.pattern)
                next(chunks)
                sampler_b.stop()
                with pytest.raises(ServiceError, match="unavailable"):
                    list(chunks)
                with pytest.raises(openai.APIError, match="shutting down"):
                    list(events)
