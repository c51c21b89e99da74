"""Tiny models with random weights, made on the spot, for tests of everything but a model's answers."""

from harness.services import SMOLLM2


def save_tiny_model(folder, tokenizer=SMOLLM2, *, chat_template=None, seed=0, **config):
    """Save a two-layer Llama with a real tokenizer in `folder`, and return the name that loads it.

    `tokenizer` is a hub id or a folder, and brings its own chat template unless `chat_template` is given.
    `config` overrides fields of `LlamaConfig`, such as `vocab_size` or `max_position_embeddings`.

    The model says nonsense and almost never ends by itself. Its weights are large, so that what it says
    depends on the whole context, and a wrong position or cache shows.
    """
    import torch  # here, as these take seconds to import and most tests need neither
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    loaded = AutoTokenizer.from_pretrained(tokenizer)
    if chat_template is not None:
        loaded.chat_template = chat_template
    defaults = {
        "vocab_size": len(loaded),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 8192,
        "initializer_range": 0.3,
        "tie_word_embeddings": False,
        "bos_token_id": loaded.bos_token_id,
        "eos_token_id": loaded.eos_token_id,
    }
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        LlamaForCausalLM(LlamaConfig(**defaults | config)).save_pretrained(folder)
    loaded.save_pretrained(folder)
    return str(folder)


def save_thinker(folder):
    """A model that says "a" whatever came before, and now and then, unless it is greedy, "</think>"."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template += "<think>"
    tokenizer.save_pretrained(folder)
    module = AutoModelForCausalLM.from_pretrained(save_tiny_model(folder, folder, hidden_size=128))
    for weight in module.requires_grad_(False).parameters():
        weight.fill_(0 if weight.ndim == 2 else 1)
    module.model.embed_tokens.weight.fill_(1)
    for token, logit in (("a", 30), ("</think>", 28.5)):
        module.lm_head.weight[tokenizer.convert_tokens_to_ids(token), 0] = logit
    module.save_pretrained(folder)
    return str(folder)
