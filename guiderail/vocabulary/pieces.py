"""Turns the pieces of a tokenizer.json into exact bytes, by following its decoder.

Decoding ids one at a time would lose leading spaces and partial characters, so the decoder's steps are
applied to each piece here. A step whose effect depends on a token's neighbours is refused by name.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from guiderail.errors import VocabularyError
from guiderail.vocabulary.bounds import MAX_SIZE

_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Many tokenizers do not flag their markers as special. Others add ordinary text, such as HTML's tags.
_MARKER = re.compile(r"[<\[｜].+[>\]｜]")
_HTML = re.compile(
    r"</?(a|b|blockquote|body|br|caption|code|div|em|footer|h[1-6]|html|i|iframe|img|li|ol|p|pre|s|span|strong"
    r"|sub|sup|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)


def _byte_level_table() -> dict[int, int]:
    """Byte-level BPE shows a visible byte as itself, and the others as U+0100 onwards, in order."""
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    hidden = sorted(set(range(256)) - visible)
    # A hidden byte's own character is no part of the alphabet: send it out of Latin-1's range.
    return dict.fromkeys(hidden, 0xFFFD) | {0x100 + rank: byte for rank, byte in enumerate(hidden)}


_BYTE_LEVEL = _byte_level_table()


def token_bytes(
    tokenizer: dict[str, Any], specials: set[str]
) -> tuple[list[bytes | None], dict[str, int], list[int]]:
    """Return each id's bytes, each piece's id, and the added tokens that are markers.

    The bytes are None for a special token, as every piece of `specials` is.
    """
    if not isinstance(tokenizer.get("model"), dict):
        raise VocabularyError("this is no tokenizer.json: it has no 'model'")
    model = tokenizer["model"]
    steps = list(_steps(tokenizer.get("decoder")))
    if not steps:
        kind = model.get("type", "this")
        raise VocabularyError(
            f"a {kind} tokenizer with no decoder is not supported: its tokens have no exact text"
        )
    byte_level, byte_fallback, replacements = _read_steps(steps)

    def spell(piece: str) -> bytes:
        if byte_fallback and (match := _BYTE_PIECE.fullmatch(piece)):
            return bytes.fromhex(match[1])
        for old, new in replacements:
            piece = piece.replace(old, new)
        if byte_level:
            try:
                return piece.translate(_BYTE_LEVEL).encode("latin-1")
            except UnicodeEncodeError:  # an added token, written as plain text
                pass
        return piece.encode()

    listed = model["vocab"]
    pieces = (
        list(listed.items()) if isinstance(listed, dict) else [(row[0], n) for n, row in enumerate(listed)]
    )
    added = tokenizer.get("added_tokens") or []
    pieces += [(entry["content"], entry["id"]) for entry in added]
    ids = dict(pieces)
    if not 0 <= min(ids.values()) <= max(ids.values()) < MAX_SIZE:
        raise VocabularyError(f"token ids must be from 0 to {MAX_SIZE - 1}")
    tokens: list[bytes | None] = [None] * (max(token_id for _, token_id in pieces) + 1)
    for piece, token_id in pieces:
        tokens[token_id] = spell(piece)

    hidden = [entry["id"] for entry in added if entry.get("special")]
    hidden += [ids[piece] for piece in {*specials, model.get("unk_token")} if piece in ids]
    if model.get("unk_id") is not None:
        hidden.append(model["unk_id"])
    for token_id in hidden:
        tokens[token_id] = None
    markers = [e["id"] for e in added if _MARKER.search(e["content"]) and not _HTML.fullmatch(e["content"])]
    return tokens, ids, markers


def _steps(decoder: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if decoder and decoder["type"] == "Sequence":
        for step in decoder["decoders"]:
            yield from _steps(step)
    elif decoder:
        yield decoder


def _read_steps(steps: list[dict[str, Any]]) -> tuple[bool, bool, list[tuple[str, str]]]:
    """Return whether pieces are byte-level, whether <0xNN> is a byte, and the replacements to make."""
    kinds = [step["type"] for step in steps]
    replacements = []
    for number, step in enumerate(steps):
        kind = step["type"]
        if kind == "Metaspace":
            replacements.append((step.get("replacement", "▁"), " "))
        elif kind == "Replace" and len(step["pattern"].get("String", "")) == 1:
            replacements.append((step["pattern"]["String"], step["content"]))
        elif kind == "Strip" and "Fuse" in kinds[:number] and not step.get("stop"):
            continue  # it trims the start of a whole sequence, and generated text follows a prompt
        elif kind not in ("ByteLevel", "ByteFallback", "Fuse"):
            raise VocabularyError(
                f"a tokenizer with a {kind} decoder is not supported: only byte-level BPE and SentencePiece "
                "give each token exact bytes"
            )
    return "ByteLevel" in kinds, "ByteFallback" in kinds, replacements
