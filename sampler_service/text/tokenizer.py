"""Text to token ids: prompts, and bytes that must come out exactly."""

from __future__ import annotations

import re

import tokenizers
from tokenizers import normalizers

from guiderail.index.trie import trie_of
from guiderail.vocabulary.vocabulary import Vocabulary, longest_match
from sampler_service.text.plain import MARK

_WORD_BYTE = re.compile(rb"[\w\x80-\xff]")


def continues_word(data: bytes) -> bool:
    """Whether a token goes on with a word or a number that it follows."""
    return _WORD_BYTE.match(data) is not None


class Tokenizer:
    """Thread-safe."""

    def __init__(self, tokenizer: tokenizers.Tokenizer, vocabulary: Vocabulary) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(MARK, ""), *own])
        self._tokenizer = tokenizer
        self.vocabulary = vocabulary
        trie = trie_of(vocabulary)
        self.ids, self._longest = trie.ids, trie.longest

    def known_ids(self) -> list[int]:
        """Return the vocabulary's ids that the tokenizer has too. A model may have more, as padding."""
        # `get_vocab` would make a string for every token, and Python would keep most of their memory.
        return [i for i in range(len(self.vocabulary)) if self._tokenizer.id_to_token(i) is not None]

    def encode_prompt(self, text: str, *, add_special_tokens: bool) -> list[int]:
        """A control token's spelling becomes that token, unless `PlainText` has marked it."""
        # The batch calls release the GIL, so a long prompt does not stop the step loop.
        encode = self._tokenizer.encode_batch if MARK in text else self._tokenizer.encode_batch_fast
        [encoded] = encode([text], add_special_tokens=add_special_tokens)
        if MARK not in text:
            return list(encoded.ids)
        # Some tokenizers look for control tokens after normalizing, or have them among their pieces.
        ids: list[int] = []
        for token, (start, end) in zip(encoded.ids, encoded.offsets, strict=True):
            if token in self.vocabulary.controls and MARK in text[start : end + len(MARK)]:
                ids += self.longest_match(text[start:end].replace(MARK, "").encode())
            else:
                ids.append(token)
        return ids

    def encode(self, data: bytes) -> list[int]:
        """Encode `data` as the tokenizer would in mid-text, or else by longest match."""
        text = data.decode(errors="ignore")
        # A tokenizer that puts a space before a text does not put one after a line break or a full stop.
        for lead in ("", "\n", "."):
            ids: list[int] = self._tokenizer.encode(lead + text, add_special_tokens=False).ids
            tail = self._tail_that_decodes_to(ids, data)
            if tail is not None:
                return tail
        return self.longest_match(data)

    def longest_match(self, data: bytes) -> list[int]:
        return longest_match(data, self.ids, self._longest)

    def _tail_that_decodes_to(self, ids: list[int], data: bytes) -> list[int] | None:
        tokens, start, size = self.vocabulary.texts, len(ids), 0
        while start and size < len(data):
            start -= 1
            token = tokens[ids[start]] if ids[start] < len(tokens) else None
            if token is None:
                return None
            size += len(token)
        return ids[start:] if self.vocabulary.decode(ids[start:]) == data else None
