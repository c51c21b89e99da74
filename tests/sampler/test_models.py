"""Loading from a folder, and models whose logits, EOS ids and tokenizer do not line up simply."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer, BloomConfig, BloomForCausalLM

from guiderail import JsonSchema, Regex, Vocabulary
from sampler_service.backends.builtin.model import load_model
from sampler_service.core.errors import ModelError, RequestError
from sampler_service.core.events import FinishReason
from sampler_service.core.request import Reasoning
from sampler_service.core.settings import ModelSettings
from tests.sampler.rig import GPT2, SMOLLM2, Rig, real_weights, save_model


def test_padding_ids_are_never_sampled_guided_or_not(tmp_path):
    model = load_model(ModelSettings(model=save_model(tmp_path, 50_400, range(50_257, 50_400))))
    assert len(model.vocabulary) == 50_400
    with Rig(model) as rig:
        for constraint in (None, Regex(".{20}")):
            for result in rig.samples("Hi", constraint, n=4, max_tokens=20, seed=0):
                assert max(result.token_ids) < 50_257


def test_a_tokenizer_larger_than_the_logits_works(tmp_path):
    with Rig(load_model(ModelSettings(model=save_model(tmp_path, 1000, eos=999)))) as rig:
        result = rig.one("a b", Regex(" international [a-z]{5}"), seed=0)
        assert re.fullmatch(" international [a-z]{5}", result.text)
        assert max(result.token_ids) < 1000
        with pytest.raises(RequestError, match="the model lacks"):
            rig.one("international")


def test_every_eos_id_waits_for_the_match_and_then_ends_it(tmp_path):
    folder = save_model(tmp_path, 49_152, favourites=[0], eos=[2, 0], tokenizer=SMOLLM2)
    schema = {
        "properties": {"note": {"type": "string", "maxLength": 9}},
        "required": ["note"],
        "type": "object",
    }
    with Rig(load_model(ModelSettings(model=folder))) as rig:
        assert "note" in json.loads(rig.one("Hi", JsonSchema(schema), max_tokens=30, seed=0).text)
        assert len(rig.one("Hi", Regex("[0-9]{3,}"), seed=0).text) == 3
        free = rig.one("Hi", seed=0)
        assert (free.token_ids, free.finish.reason) == ((), FinishReason.STOP)
        for marker in (None, "<|endoftext|>", "Answer:"):  # in reasoning, an EOS starts the answer
            result = rig.one("Hi", Regex("[0-9]{2}"), reasoning=Reasoning(marker), seed=0)
            assert (result.reasoning, len(result.text)) == ("", 2)


def test_a_special_token_can_stop_free_text_and_never_appears_in_it(tmp_path):
    folder = save_model(tmp_path, 49_152, favourites=[1], eos=2, tokenizer=SMOLLM2)
    with Rig(load_model(ModelSettings(model=folder))) as rig:
        assert rig.one("Hi", stop=("<|im_start|>",)).finish.reason is FinishReason.STOP_STRING
        assert rig.one("Hi", max_tokens=3).text == ""
        assert 1 not in rig.one("Hi", Regex(re.escape("<|im_start|>") + "[a-z]"), seed=0).token_ids


def test_sentencepiece_text_has_no_stray_space(tmp_path):
    folder = save_model(tmp_path, 32_128, eos=1, tokenizer="google-t5/t5-small")
    with Rig(load_model(ModelSettings(model=folder))) as rig:
        for pattern in ("ftp://[a-z]{3}", "harbour=(north|south) pier"):
            for result in rig.samples("Where", Regex(pattern), n=4, seed=0):
                assert re.fullmatch(pattern, result.text)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_model_that_cannot_be_batched_is_still_served(tmp_path, dtype):
    torch.manual_seed(0)
    module = BloomForCausalLM(BloomConfig(vocab_size=50_257, hidden_size=8, n_head=2, eos_token_id=50_256))
    module.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(GPT2).save_pretrained(tmp_path)
    model = load_model(ModelSettings(model=str(tmp_path), dtype=dtype))
    assert (model.network.batches, model.dtype) == (False, dtype)
    with Rig(model, max_batch=2) as rig:
        results = rig.samples("The code is ", Regex("[0-9]{3}-abc-[a-z]{3}"), n=5, seed=0, logprobs=True)
    assert all(re.fullmatch("[0-9]{3}-abc-[a-z]{3}", result.text) for result in results)


@real_weights
def test_a_cached_revision_starts_offline(small_model):
    commit = Path(hf_hub_download(GPT2, "config.json")).parent.name
    script = (
        "from sampler_service.backends.builtin.model import ModelSettings, load_model\n"
        f"print(load_model(ModelSettings(model={GPT2!r}, revision={commit!r})).vocabulary.fingerprint)\n"
        f"load_model(ModelSettings(model={GPT2!r}, revision='no-such-branch'))"
    )
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    run = subprocess.run([sys.executable, "-c", script], env=offline, capture_output=True, text=True)
    assert (
        run.stdout.strip()
        == small_model.vocabulary.fingerprint
        == Vocabulary.from_pretrained(GPT2).fingerprint
    )
    assert f"ModelError: cannot load the model {GPT2}" in run.stderr


def test_a_models_own_code_is_never_run(tmp_path):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ModelError, match="never runs"):
        load_model(ModelSettings(model=str(tmp_path)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "./no/such/model"}, "no folder"),
        ({"model": "google-t5/t5-small"}, "encoder-decoder"),
        ({"model": GPT2, "device": "abacus"}, "not available"),
        ({"model": GPT2, "device": "cuda:99"}, "not available"),
        ({"model": GPT2, "dtype": "int3"}, "must be auto"),
    ],
)
def test_a_model_that_cannot_be_served_says_why(settings, message):
    with pytest.raises(ModelError, match=message):
        load_model(ModelSettings(**settings))
