"""Mistral's folders, and the reasons given for a model that will not load."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from huggingface_hub import constants
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForImageTextToText, MistralConfig, PreTrainedTokenizerFast

from sampler_service.backends.builtin.model import load_model
from sampler_service.backends.builtin.sequence import Feed
from sampler_service.backends.loading import load_tokenizer
from sampler_service.core.errors import ModelError
from sampler_service.core.settings import ModelSettings


def save_byte_tokenizer(folder):
    alphabet = {byte: token for token, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(alphabet, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained(folder)


def test_a_mistral_folder_gives_its_tokenizer_json_though_mistral_common_is_installed(tmp_path):
    pytest.importorskip("mistral_common")
    MistralConfig().save_pretrained(tmp_path)
    save_byte_tokenizer(tmp_path)
    (tmp_path / "tokenizer_config.json").unlink()
    sizes = {"num_vocab_tokens": 256, "default_vocab_size": 356, "default_num_special_tokens": 100}
    vocab = [
        {"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode(), "token_str": None}
        for byte in range(256)
    ]
    tekken = {"config": {"pattern": ".", "version": "v3", **sizes}, "vocab": vocab}
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    assert len(load_tokenizer(ModelSettings(model=str(tmp_path))).backend_tokenizer.encode("abc").ids) == 3


@pytest.mark.parametrize("kind", ["mistral", "ministral3"])
@torch.inference_mode()
def test_a_mistral3_model_is_served_as_text(tmp_path, kind):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = {"model_type": kind, "vocab_size": 300, "num_key_value_heads": 2, "head_dim": 8, **sizes}
    config = AutoConfig.for_model("mistral3", text_config=text, vision_config=sizes)
    torch.manual_seed(0)
    module = AutoModelForImageTextToText.from_config(config).eval()
    module.save_pretrained(tmp_path)
    save_byte_tokenizer(tmp_path)
    network, line = load_model(ModelSettings(model=str(tmp_path), device="cpu")).network, [*range(20, 32)]
    assert (network.batches, network.head.can_restrict) == (True, True)
    logits = network.head.logits(network.new_runner(12).forward([Feed(range(12), 0, line, 12)]))
    torch.testing.assert_close(logits, module(input_ids=torch.tensor([line])).logits[0])


@pytest.mark.parametrize("load", [load_model, load_tokenizer])
def test_a_lora_folder_is_called_one(tmp_path, load):
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    save_byte_tokenizer(tmp_path)
    with pytest.raises(ModelError, match=r"is a LoRA adapter.*merge"):
        load(ModelSettings(model=str(tmp_path)))


@pytest.mark.parametrize("load", [load_model, load_tokenizer])
@pytest.mark.parametrize(
    ("header", "message"),
    [
        (("X-Error-Message", "Not for this token"), r"403 Forbidden \(Not for this token\): check"),
        (("X-Error-Code", "GatedRepo"), "is gated"),
    ],
)
def test_a_hubs_refusal_is_named(tmp_path, monkeypatch, load, header, message):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(403)
            self.send_header(*header)
            self.end_headers()

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        address = f"http://127.0.0.1:{hub.server_port}"
        files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # keeps its endpoint
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            with pytest.raises(ModelError, match=message):
                load(ModelSettings(model="someone/closed"))
        finally:
            hub.shutdown()
