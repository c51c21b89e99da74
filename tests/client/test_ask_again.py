"""`retries=` on `ask`, against a real sampler that gives the replies which its prompt lists."""

import pickle
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, ValidationError

from guiderail import AnswerError, ConstraintError
from guiderail.client.asking.answering import answering
from guiderail.client.asking.decision import question_for
from guiderail.client.asking.plans import Run
from guiderail.v1 import sampler_pb2 as wire


def even(number):
    if number % 2:
        raise ValueError("the number must be even")
    return number


Even = Annotated[int, AfterValidator(even)]


class Order(BaseModel):
    counts: list[Even]


def replies(*numbers):
    return " ".join(f'«{{"answer": {number}}}»' for number in numbers)


def test_a_refused_reply_is_asked_again_and_the_answer_tells_of_it(call_reader):
    once = call_reader("ask", replies(4, 3, 4), Even, retries=5, detailed=True)
    answer = call_reader("ask", replies(1, 3, 4), Even, retries=5, detailed=True)
    assert (once.value, once.failed_attempts) == (4, [])
    assert (answer.value, answer.result.text) == (4, '{"answer": 4}')
    assert [each.text for each in answer.failed_attempts] == ['{"answer": 1}', '{"answer": 3}']
    assert answer.result.completion_tokens == 3 * once.result.completion_tokens


def test_each_of_many_prompts_has_its_own_attempts(call_reader):
    prompts = [replies(2), replies(1, 4), replies(1, 3, 6)]
    first, second, third = call_reader("ask_many", prompts, Even, retries=1, concurrency=1)
    assert (first, second, third.text) == (2, 4, '{"answer": 3}')


def test_the_last_error_tells_of_every_attempt(reader):
    with pytest.raises(AnswerError, match=r"^after 2 attempts, .* 3: the number must be even$") as caught:
        reader.ask(replies(1, 3, 4), Even, retries=1)
    assert isinstance(caught.value.__cause__, ValidationError)
    kept = pickle.loads(pickle.dumps(caught.value))
    assert [each.text for each in kept.failed_attempts] == ['{"answer": 1}', '{"answer": 3}']


def test_the_clients_own_retries_do_not_ask_again(reader_sampler):
    with reader_sampler.client(retries=5) as client:
        with pytest.raises(AnswerError, match="With retries=1 or more, ask shows"):
            client.ask(replies(1, 2), Even)
        with pytest.raises(TypeError, match="ask takes it"):
            client.generate("Go", retries=1)


def test_the_model_is_shown_its_reply_and_each_problems_path_and_message():
    question = question_for(Order, {"retries": 1}, is_scored=False, has_source=False)
    run = Run(answering(question, "Count.", None))
    sample = wire.Sample(text='{"counts": [2, 7]}', finish=wire.Finish(reason=wire.FINISH_REASON_STOP))
    run.resume(*run.take(1), wire.GenerateResponse(samples=[sample]))
    asked, replied, told = run.ready[0].call.request.messages
    assert (asked.content, replied.role, replied.content) == ("Count.", "assistant", sample.text)
    assert told.content == 'Correct the value of "counts.1" (the number must be even).'


def test_a_validators_own_bug_and_a_cut_off_reply_are_not_asked_again(reader):
    with pytest.raises(AnswerError, match="KeyError") as bug:
        reader.ask(replies(1, 2), Annotated[int, AfterValidator({2: 2}.__getitem__)], retries=3)
    with pytest.raises(AnswerError, match="max_tokens") as cut:
        reader.ask(replies("1" * 30, 2), Even, retries=3, max_tokens=15)
    assert len(bug.value.failed_attempts) == len(cut.value.failed_attempts) == 1


def test_older_attempts_are_dropped_when_the_chat_outgrows_the_context(reader):
    with pytest.raises(AnswerError, match=r"^after 21 attempts, .* even$"):
        reader.ask(replies(1), Even, retries=20)


def test_a_context_with_no_room_for_another_attempt_is_named(reader):
    prompt_tokens = reader.ask(replies(2), Even, detailed=True).result.prompt_tokens
    with pytest.raises(AnswerError, match=r"must be even\. The context has no room") as caught:
        reader.ask(replies(1) + " a" * (512 - prompt_tokens - 20), Even, retries=1)
    assert caught.value.text == '{"answer": 1}'


def test_retries_that_make_no_sense_are_refused(reader):
    for retries in (-1, 1.5, "2"):
        with pytest.raises(ValueError, match="retries must be"):
            reader.ask("Go", Even, retries=retries)
    with pytest.raises(ConstraintError, match="retries would have no effect"):
        reader.ask("Go", Literal["a", "b"], question="Which?", retries=1)
