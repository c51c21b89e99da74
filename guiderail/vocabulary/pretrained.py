"""Reads a model's tokens, EOS ids and logit width from its files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from guiderail.errors import VocabularyError
from guiderail.vocabulary.bounds import MAX_SIZE
from guiderail.vocabulary.model_files import locate, read_json
from guiderail.vocabulary.pieces import token_bytes

_SETTINGS = ("config.json", "generation_config.json", "tokenizer_config.json")
# For a lone tokenizer.json, which does not say which of its special tokens end the output.
_USUAL_EOS = frozenset(
    [
        "</s>",
        "<eos>",
        "<end_of_turn>",
        "<|endoftext|>",
        "<|end_of_text|>",
        "<|eot_id|>",
        "<|im_end|>",
        "<|end|>",
    ]
)


def read_pretrained(
    name: str, revision: str | None, size: int | None, eos_ids: list[int]
) -> tuple[list[bytes | None], list[int], dict[int, str]]:
    """Return the tokens, as many as the model has logits, the EOS ids and the control tokens."""
    path = _locate(name, revision)
    tokenizer = read_json(path)
    config, generation, settings = (
        read_json(sibling) if (sibling := path.with_name(file)).is_file() else {} for file in _SETTINGS
    )
    try:
        text_config = config.get("text_config") or {}
        specials = {content for key, value in settings.items() for content in _special_contents(key, value)}
        tokens, ids, markers = token_bytes(tokenizer, specials)
        for token_id, added in (settings.get("added_tokens_decoder") or {}).items():
            if added.get("special") and int(token_id) < len(tokens):
                tokens[int(token_id)] = None
        files = (generation, config, text_config)
        named = [eos_id for file in files for eos_id in _as_list(file.get("eos_token_id"))]
        named += [
            ids[text] for text in _special_contents("eos_token", settings.get("eos_token")) if text in ids
        ]
        if not named and not eos_ids:
            named = [ids[text] for text in _USUAL_EOS if text in ids and tokens[ids[text]] is None]
        if size is None:
            size = int(text_config.get("vocab_size") or config.get("vocab_size") or len(tokens))
        eos_ids = eos_ids + [eos_id for eos_id in named if 0 <= eos_id < size]
    except VocabularyError as error:
        raise VocabularyError(f"{name}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise VocabularyError(f"{name} is not laid out as a tokenizer.json is ({error!r})") from None
    if not 1 <= size <= MAX_SIZE:
        raise VocabularyError(f"{name}: the size must be from 1 to {MAX_SIZE}, not {size}")
    if not eos_ids:
        raise VocabularyError(f"{name} names no EOS token among its {size} ids: pass eos_ids")
    unseen = {*markers, *eos_ids}
    controls = {
        token_id: piece
        for piece, token_id in ids.items()
        if piece and token_id < size and (tokens[token_id] is None or token_id in unseen)
    }
    return tokens[:size] + [None] * (size - len(tokens)), eos_ids, controls


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _special_contents(key: str, value: Any) -> list[str]:
    """Return the special tokens that one entry of tokenizer_config.json names."""
    if not key.endswith(("_token", "_special_tokens")):
        return []
    if isinstance(value, dict) and "content" not in value:  # by name, as extra_special_tokens may be
        value = list(value.values())
    entries = [entry.get("content") if isinstance(entry, dict) else entry for entry in _as_list(value)]
    return [entry for entry in entries if isinstance(entry, str)]


def _locate(name: str, revision: str | None) -> Path:
    """Return the local path of the tokenizer.json. The model's other files, if any, lie beside it."""
    path = locate(name, revision, "tokenizer.json", _SETTINGS)
    if path.is_file():
        return path
    if not (path / "tokenizer.json").is_file():
        raise VocabularyError(
            f"{name} has no tokenizer.json: write one with transformers' "
            "AutoTokenizer.from_pretrained(...).save_pretrained(folder), and pass that folder"
        )
    return path / "tokenizer.json"
