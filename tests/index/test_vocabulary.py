import json
import random
import re

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import guiderail
from guiderail import Choice, ConstraintError, Regex, StoreError, Vocabulary, VocabularyError
from tests.matching import random_walk

TEXT = "Zürich, 京都 and 🦀:  two spaces\n\n\ttab � $5"
LLAMA_DECODER = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ],
}


def write_model(folder, decoder=LLAMA_DECODER, **files):
    """Write a SentencePiece tokenizer with byte fallback, and any other JSON files."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "▁a", "b", "é"]
    added = [
        (0, "<unk>", True),
        (1, "<s>", True),
        (2, "</s>", True),
        (263, "\n\n", False),
        (264, "<|end|>", True),
    ]
    files["tokenizer"] = {
        "model": {"type": "BPE", "vocab": {piece: n for n, piece in enumerate(pieces)}, "unk_token": "<unk>"},
        "added_tokens": [{"id": n, "content": text, "special": special} for n, text, special in added],
        "decoder": decoder,
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_byte_level_tokens_spell_the_text(name):
    token_ids = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).encode(TEXT).ids
    assert Vocabulary.from_pretrained(name).decode(token_ids) == TEXT.encode()


def test_sentencepiece_keeps_its_leading_space(t5):
    tokenizer = Tokenizer.from_file(hf_hub_download("google-t5/t5-small", "tokenizer.json"))
    token_ids = tokenizer.encode("north pier, Zürich").ids
    assert t5.decode(token_ids) == " north pier, Zürich".encode()
    assert not guiderail.compile(Regex("north pier"), t5).cursor().allows(token_ids[0])
    assert guiderail.compile(Regex(" north pier"), t5).cursor().allows(token_ids[0])


def test_special_tokens_and_padding_are_never_text(smollm2, t5):
    assert smollm2.tokens[:17] == (None,) * 17
    assert len(t5) == 32128
    for vocabulary, hidden in ((smollm2, range(17)), (t5, [0, 1, 2, *range(32000, 32128)])):
        allowed = guiderail.compile(Regex("(?s).+"), vocabulary).cursor().allowed_ids()
        assert not set(allowed) & set(hidden)


def test_a_special_tokens_spelling_is_made_of_text_tokens(smollm2):
    index = guiderail.compile(Choice(["<|im_end|>"]), smollm2)
    assert random_walk(index, random.Random(0), 20) == "<|im_end|>"


def test_a_character_that_the_vocabulary_lacks_is_pruned(t5):
    with pytest.raises(ConstraintError, match="this vocabulary can spell"):
        guiderail.compile(Regex(r"a\{"), t5)
    index = guiderail.compile(Regex(r"a\{|b"), t5)
    assert [t5.tokens[token] for token in index.cursor().allowed_ids()] == [b"b"]


def test_byte_fallback_and_added_tokens(tmp_path):
    vocabulary = Vocabulary.from_pretrained(write_model(tmp_path) / "tokenizer.json")
    assert vocabulary.tokens[3:259] == tuple(bytes([byte]) for byte in range(256))
    assert vocabulary.tokens[259:] == (b" ", b" a", b"b", "é".encode(), b"\n\n", None)
    assert vocabulary.eos_ids == (2, 264)
    index = guiderail.compile(Regex("b|\n\n|é"), vocabulary)
    assert index.cursor().allowed_ids() == [3 + 10, 3 + ord("b"), 3 + 0xC3, 261, 262, 263]
    assert random_walk(guiderail.compile(Regex("🦀"), vocabulary), random.Random(0), 4) == "🦀"


def test_eos_ids_come_from_every_file_and_from_the_caller(tmp_path):
    settings = {"eos_token": {"content": "</s>"}, "pad_token": "é"}
    write_model(tmp_path, generation_config={"eos_token_id": [1, 264]}, tokenizer_config=settings)
    vocabulary = Vocabulary.from_pretrained(tmp_path, eos_ids=[261])
    assert vocabulary.eos_ids == (1, 2, 261, 264)
    assert vocabulary.tokens[262] is None
    cursor = guiderail.compile(Regex("x"), vocabulary).cursor()
    assert cursor.allowed_ids() == [3 + ord("x")]
    cursor.advance(3 + ord("x"))
    assert cursor.allowed_ids() == [1, 2, 261, 264]


def test_a_multimodal_models_settings_are_read_at_both_levels(tmp_path):
    config = {"eos_token_id": [1, 264], "text_config": {"eos_token_id": 2, "vocab_size": 300}}
    settings = {"added_tokens_decoder": None, "extra_special_tokens": {"image_token": "é"}}
    vocabulary = Vocabulary.from_pretrained(write_model(tmp_path, config=config, tokenizer_config=settings))
    assert (vocabulary.eos_ids, len(vocabulary), vocabulary.tokens[262]) == ((1, 2, 264), 300, None)
    with pytest.raises(VocabularyError, match="size must be"):
        Vocabulary.from_pretrained(tmp_path, size=10**12)


def test_a_search_for_a_spelling_says_when_it_gave_up():
    vocabulary = Vocabulary.from_tokens([b"aa", None], [1])
    with pytest.raises(ConstraintError, match="bounded search"):
        guiderail.compile(Regex("a{100000}"), vocabulary)
    assert guiderail.compile(Regex("a{100}"), vocabulary).min_tokens == 50


@pytest.mark.parametrize("width", [200, 400])
def test_the_mask_is_as_wide_as_the_logits(tmp_path, width):
    vocabulary = Vocabulary.from_pretrained(write_model(tmp_path, config={"vocab_size": width}))
    assert len(vocabulary) == width
    cursor = guiderail.compile(Regex("(?s).+"), vocabulary).cursor()
    out = np.full((width + 31) // 32, -1, np.int32)
    cursor.fill_mask(out)
    assert np.flatnonzero(np.unpackbits(out.view(np.uint8), bitorder="little")).max() == min(width - 1, 263)


@pytest.mark.parametrize("kind", ["WordPiece", "BPEDecoder", "CTC"])
def test_an_unknown_kind_of_tokenizer_is_refused_by_name(tmp_path, kind):
    with pytest.raises(VocabularyError, match=kind):
        Vocabulary.from_pretrained(write_model(tmp_path, {"type": kind}))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_tokenizer_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = write_model(tmp_path) / "tokenizer.json"
    expected = Vocabulary.from_pretrained(path).fingerprint
    path.write_text(path.read_text(), encoding)
    assert Vocabulary.from_pretrained(path).fingerprint == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [("{", "line 1"), ("[]", "JSON object"), ("{}", "no 'model'"), ('{"model": {}}', "no decoder")],
)
def test_a_file_that_is_no_tokenizer_is_named(tmp_path, content, cause):
    (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(VocabularyError, match=f"{re.escape(str(tmp_path))}.*{cause}"):
        Vocabulary.from_pretrained(tmp_path)


def test_a_missing_tokenizer_says_what_to_do(tmp_path):
    with pytest.raises(VocabularyError, match="save_pretrained"):
        Vocabulary.from_pretrained(tmp_path)
    with pytest.raises(VocabularyError, match="no file or folder"):
        Vocabulary.from_pretrained(tmp_path / "absent")


@pytest.mark.parametrize(("tokens", "eos_ids"), [([], [0]), (["a", None], [1]), ([b"a"], []), ([b"a"], [1])])
def test_bad_tokens_are_refused(tokens, eos_ids):
    with pytest.raises(VocabularyError):
        Vocabulary.from_tokens(tokens, eos_ids)


def test_a_vocabulary_with_no_text_matches_only_the_empty_text():
    vocabulary = Vocabulary.from_tokens([None, b""], [0])
    assert guiderail.compile(Regex("a?"), vocabulary).cursor().allowed_ids() == [0]


def test_the_fingerprint_covers_content_and_survives_transfer(gpt2):
    assert Vocabulary.from_bytes(gpt2.to_bytes()).tokens == gpt2.tokens
    variants = [([b"a", b"bc", None], [2]), ([b"ab", b"c", None], [2]), ([b"a", b"bc", None, None], [2])]
    variants.append(([b"a", b"bc", None, None], [2, 3]))
    assert len({Vocabulary.from_tokens(*variant).fingerprint for variant in variants}) == 4
    for damaged in (b"", gpt2.to_bytes()[:-1], gpt2.to_bytes()[:100], b"\3" + gpt2.to_bytes()[1:]):
        with pytest.raises(StoreError):
            Vocabulary.from_bytes(damaged)
