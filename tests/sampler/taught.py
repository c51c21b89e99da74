"""A real, tiny network over bytes, trained in seconds to give some replies with chosen probabilities."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast


def byte_tokenizer(special=("<eos>",), eos_token="<eos>", **settings):
    alphabet = {byte: token for token, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(alphabet, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens([*special])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=eos_token, **settings)


def save_taught(folder, lessons):
    """`lessons` has, for each prompt of one character, the probability of each reply."""
    tokenizer, end = byte_tokenizer(), byte_tokenizer().eos_token_id
    texts = {prompt + reply: share for prompt, own in lessons.items() for reply, share in own.items()}
    lines = [[*tokenizer.encode(text), end] for text in texts]
    longest = max(map(len, lines))
    tokens = torch.tensor([line + [end] * (longest - len(line)) for line in lines])
    # Each place's target is the whole distribution of what follows it, so rare replies are learned as fast.
    targets = torch.zeros(len(lines), longest - 1, len(tokenizer))
    for row, line in enumerate(lines):
        for other, share in zip(lines, texts.values(), strict=True):
            for at in range(min(len(line), len(other)) - 1):
                if other[at] != line[at]:
                    break
                targets[row, at, other[at + 1]] += share
    is_text = targets.sum(2) > 0
    targets = torch.nn.functional.normalize(targets[is_text], p=1)
    torch.manual_seed(0)
    sizes = {"vocab_size": len(tokenizer), "n_positions": 128, "n_embd": 64, "n_layer": 2, "n_head": 4}
    module = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=end, eos_token_id=end)).eval()
    optimizer = torch.optim.Adam(module.parameters(), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=300, cycle_momentum=False)
    for _ in range(300):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(tokens[:, :-1]).logits[is_text], targets).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
