"""The exact bytes of each token id."""

from __future__ import annotations

import hashlib
import json
import operator
import os
import struct
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate, pairwise

from guiderail.errors import StoreError, VocabularyError
from guiderail.vocabulary.bounds import MAX_SIZE, MAX_TOKEN_BYTES
from guiderail.vocabulary.pretrained import read_pretrained

TEXT_VERSION, CONTROLS_VERSION = 1, 2
_HEADER = struct.Struct("<3I")  # version, size, number of EOS ids


class Vocabulary:
    """What each id that a model can sample adds to the text. Immutable.

    Attributes:
        tokens: Each id's bytes. None for special tokens, EOS and padding.
        eos_ids: The ids that end the output, ascending.
        controls: The spelling of each control token, which is allowed only where a constraint names it.
        texts: `tokens`, with None for the control tokens too.
    """

    def __init__(
        self,
        tokens: Iterable[bytes | None],
        eos_ids: Iterable[int],
        controls: Mapping[int, str] | None = None,
    ) -> None:
        listed = list(tokens)
        if not 0 < len(listed) <= MAX_SIZE:
            raise VocabularyError(f"a vocabulary has 1 to {MAX_SIZE} tokens, not {len(listed)}")
        for token_id, token in enumerate(listed):
            if token is not None and not isinstance(token, bytes):
                raise VocabularyError(f"token {token_id} must be bytes or None, not {type(token).__name__}")
            if token and len(token) > MAX_TOKEN_BYTES:
                raise VocabularyError(f"token {token_id} is longer than {MAX_TOKEN_BYTES} bytes")
        self.eos_ids = tuple(sorted(set(map(operator.index, eos_ids))))
        if not self.eos_ids:
            raise VocabularyError("a vocabulary needs at least one EOS id")
        for eos_id in self.eos_ids:
            if not 0 <= eos_id < len(listed):
                raise VocabularyError(f"EOS id {eos_id} is outside the vocabulary of {len(listed)} tokens")
            listed[eos_id] = None
        # An empty token could be sampled for ever without moving the text on.
        self.tokens = tuple(token or None for token in listed)
        self.controls = dict(sorted((operator.index(key), text) for key, text in (controls or {}).items()))
        for token_id, spelling in self.controls.items():
            if not (0 <= token_id < len(listed) and isinstance(spelling, str) and spelling):
                raise VocabularyError(f"control token {token_id} must be in the vocabulary, and have a str")
            listed[token_id] = None
        self.texts = tuple(token or None for token in listed) if self.controls else self.tokens

    @classmethod
    def from_tokens(
        cls, tokens: Iterable[bytes | None], eos_ids: Iterable[int], controls: Mapping[int, str] | None = None
    ) -> Vocabulary:
        """Take each id's bytes, or None where an id is not text; and each control token's spelling."""
        return cls(tokens, eos_ids, controls)

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        revision: str | None = None,
        size: int | None = None,
        eos_ids: Iterable[int] | None = None,
    ) -> Vocabulary:
        """Read a tokenizer from a hub id, a model's folder or a `tokenizer.json`.

        Args:
            revision: The hub branch, tag or commit.
            size: The width of the model's logits. By default, `vocab_size` in its `config.json`, or else
                the tokenizer's size. Ids past the tokenizer are never allowed; ids past `size` are dropped.
            eos_ids: Ids that end the output, beside those that the model's files name.
        """
        return cls(*read_pretrained(os.fspath(name), revision, size, list(eos_ids or ())))

    @classmethod
    def from_bytes(cls, data: bytes) -> Vocabulary:
        """Read what `to_bytes` wrote."""
        try:
            version, size, eos_count = _HEADER.unpack_from(data)
            if version not in (TEXT_VERSION, CONTROLS_VERSION):
                raise StoreError(
                    f"the vocabulary has format {version}; this guiderail reads up to {CONTROLS_VERSION}"
                )
            numbers = struct.Struct(f"<{eos_count}I{size}H")
            fields = numbers.unpack_from(data, _HEADER.size)
            offsets = list(accumulate(fields[eos_count:], initial=_HEADER.size + numbers.size))
            if offsets[-1] > len(data) or (offsets[-1] < len(data)) != (version == CONTROLS_VERSION):
                raise StoreError("the vocabulary's tokens do not add up to its length")
            tokens = [bytes(data[start:stop]) for start, stop in pairwise(offsets)]
            return cls(tokens, fields[:eos_count], dict(json.loads(data[offsets[-1] :] or b"[]")))
        except (struct.error, ValueError, TypeError, RecursionError) as error:
            raise StoreError(f"the vocabulary is damaged: {error}") from None

    def to_bytes(self) -> bytes:
        """Return a header, the EOS ids, each token's length (0: none), the tokens, and any controls."""
        texts = [token or b"" for token in self.tokens]
        version = CONTROLS_VERSION if self.controls else TEXT_VERSION
        controls = json.dumps(list(self.controls.items()), separators=(",", ":")) if self.controls else ""
        header = _HEADER.pack(version, len(texts), len(self.eos_ids))
        numbers = struct.pack(f"<{len(self.eos_ids)}I{len(texts)}H", *self.eos_ids, *map(len, texts))
        return b"".join([header, numbers, *texts, controls.encode()])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all its content: equal vocabularies share stored masks, and no others do."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def spelling(self, token_id: int) -> bytes:
        """Return a token's bytes, or else the spelling of a special one."""
        return self.tokens[token_id] or self.controls.get(token_id, "").encode(errors="replace")

    def decode(self, token_ids: Iterable[int], *, special: bool = False) -> bytes:
        """Join the tokens' bytes. A first token keeps its leading space, as the constraint saw it.

        Args:
            special: Spell special tokens out too, EOS included.
        """
        if special:
            return b"".join(map(self.spelling, token_ids))
        return b"".join([self.tokens[token_id] or b"" for token_id in token_ids])

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} tokens, EOS {list(self.eos_ids)}>"


def longest_match(data: bytes, ids: Mapping[bytes, int], longest: int) -> list[int]:
    """Spell as much of `data` as taking the longest token each time does. No token is over `longest`."""
    token_ids, start = [], 0
    while start < len(data):
        end = min(len(data), start + longest)
        while end > start and data[start:end] not in ids:
            end -= 1
        if end == start:
            break
        token_ids.append(ids[data[start:end]])
        start = end
    return token_ids
