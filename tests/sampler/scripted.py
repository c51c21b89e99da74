"""A real, tiny network with a real chat template, whose weights can be set so that it wants to say a text."""

import asyncio

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from guiderail.replies.tools import read_offer
from sampler_service.backends.builtin.model import load_model
from sampler_service.core.request import Message
from sampler_service.core.settings import ModelSettings
from sampler_service.text.chat import ChatFormat
from tests.replies.families import BOS, EOS, source_of, vocabulary_of
from tests.sampler.rig import Rig, ask
from tests.sampler.taught import byte_tokenizer


def tokenizer_of(family):
    """Bytes, and a special token for each marker in the template."""
    markers = [BOS, *vocabulary_of(family).controls.values()]
    return byte_tokenizer(markers, bos_token=BOS, eos_token=EOS, chat_template=source_of(family))


def _scripted_module(tokenizer, family):
    """The network ignores its input. At each position it favours the token that the embedding there names."""
    own = vocabulary_of(family)
    ends = tokenizer.convert_tokens_to_ids([own.controls[token] for token in own.eos_ids])
    torch.manual_seed(0)
    sizes = {"vocab_size": len(tokenizer), "n_positions": 4096, "n_embd": 48, "n_layer": 1, "n_head": 1}
    module = GPT2LMHeadModel(
        GPT2Config(**sizes, tie_word_embeddings=False, bos_token_id=0, eos_token_id=ends)
    )
    for weight in module.requires_grad_(False).transformer.h.parameters():
        weight.zero_()
    module.transformer.wte.weight.zero_()
    module.lm_head.weight.normal_()
    return module


def _write_scripts(module, codes, tokenizer, chat, scripts):
    """Make the module want each text after its request's prompt, and to end everywhere else."""
    places = module.transformer.wpe.weight
    places[:] = codes[tokenizer.eos_token_id]
    for request, text in scripts:
        start = len(tokenizer.encode(chat.render(request, request.offer.tools))) - 1
        script = tokenizer.encode(text)
        places[start : start + len(script)] = codes[script]


def save_scripted(family, folder, scripts):
    """Save a model for a sampler's process. A script is a user's message, tools, a constraint and a reply."""
    tokenizer = tokenizer_of(family)
    module = _scripted_module(tokenizer, family)
    requests = [
        (ask(None, constraint, messages=(Message("user", prompt),), offer=read_offer(tools)), reply)
        for prompt, tools, constraint, reply in scripts
    ]
    _write_scripts(module, module.lm_head.weight, tokenizer, ChatFormat(tokenizer), requests)
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


class Scripted(Rig):
    """A sampler in this process, whose script changes with each request."""

    def __init__(self, family, folder):
        self.tokenizer = tokenizer_of(family)
        module = _scripted_module(self.tokenizer, family)
        self._codes = module.lm_head.weight
        module.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        super().__init__(load_model(ModelSettings(model=str(folder), device="cpu")), prefill_chunk=4096)

    def wanting(self, text, constraint=None, tools=(), choice="auto", **options):
        """Return the greedy reply of a model that wants to say `text`, and then to end."""
        offer, messages = read_offer(tools, choice, True), (Message("user", "Weather in Oslo?"),)
        options = {"messages": messages, "offer": offer, "temperature": 0, "max_tokens": 400} | options
        request = ask(None, constraint, **options)
        _write_scripts(
            self.model.network._module, self._codes, self.tokenizer, self.preparer.chat, [(request, text)]
        )
        [result] = asyncio.run(self.results(request))
        return result
