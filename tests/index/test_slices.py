"""Sliced masks and horizons against the plain walk of the trie, on a made-up vocabulary and on real ones."""

import random

import numpy as np
import pytest

import guiderail
from guiderail import JsonSchema, Regex
from guiderail.index.mask import unpack
from tests.index.languages import WORDS

CONSTRAINTS = [
    *map(
        Regex,
        [
            r"[^\n]{1,40}",
            r"[^\n]{30,500}",
            r"(\w+ ?){1,30}",
            r"(\w+ ){0,3}\w+\.",
            r"[^\W\d]\w*",
            r"[a-z0-9._%+-]{1,12}@[a-z-]{2,9}(\.[a-z]{2,10}){1,3}",
            r"[0-9a-f]{8}-[0-9a-f]{4}",
            r"\d{1,6}[a-z]*",
            r"[a-z]+\s[A-Z ]{3,}",
            r".*(foo|é).{2}",
            r"[^é]{1,20}é\w{3,9}\d",
            r"(?:[a-z]{2}|[a-m]){1,9}!",
            r"(?i)[a-zа-я ]{5,45}",
            r"[\w\s]{2,7}[^a]{0,3}",
            r"[^\x00-\x7f]{1,9}",
            r"\w[a-z]*",
            r"[^a]\w{0,9}",
            r"[^\W\d_].{2,9}",
            r"(?!.*(ab|the))(?![A-Z])[ -~]{1,20}",
            r"(\S+\s+){0,3}\S+",
            r"(?s:.*)[^\n\u2028é]+(?s:.*)x",
            r"(\w+\W){1,4}\d",
            r"\S{1,6}\s[^é]{2}|\w+!",
            r"[^一-龥]{1,4}[一-龥]{2}|ü+",
            r"-{1,3}[-=_a-z]{1,70}",
        ],
    ),
    JsonSchema({"type": "object", "properties": {"name": {"type": "string", "maxLength": 9}, "note": {}}}),
    JsonSchema({"type": "string", "pattern": ".+"}),
    JsonSchema({"type": "array", "items": {"type": "string", "minLength": 3}, "minItems": 2}),
    JsonSchema({"type": "object", "properties": {"a": {"type": "number"}, "b": {}}}, any_order=True),
]


@pytest.fixture
def words():
    return WORDS


@pytest.mark.parametrize(
    "name", ["words", *[pytest.param(name, marks=pytest.mark.slow) for name in ("gpt2", "smollm2", "t5")]]
)
def test_slices_change_no_mask_and_horizons_cover_every_successor(name, request):
    vocabulary = request.getfixturevalue(name)
    rng = random.Random(0)
    for constraint in CONSTRAINTS:
        if name == "t5" and isinstance(constraint, JsonSchema) and constraint.schema["type"] == "object":
            continue  # t5 has no braces
        index = guiderail.compile(constraint, vocabulary)
        for _ in range(2):
            cursor = index.cursor()
            for _ in range(14):
                engine, handle = cursor._engine, cursor._handle
                plain = engine.successors(handle)
                ends = vocabulary.eos_ids * cursor.is_complete
                expected = sorted([*plain.token_ids.tolist(), *ends])
                assert cursor.allowed_ids() == expected, constraint
                assert unpack(engine.mask(handle).words).tolist() == expected, constraint
                if not len(plain.needs):
                    break
                assert engine.mask(handle).horizon >= plain.needs.max(), constraint
                # Choose among successors evenly, or a walk would never leave a string.
                kinds = np.unique(plain.needs)
                for remaining in {
                    int(kinds[0]) + 1,
                    int(rng.choice(kinds)),
                    int(kinds[-1]),
                    int(kinds[-1]) + 1,
                }:
                    within = plain.token_ids[plain.needs < remaining].tolist()
                    words = np.empty(engine.words, np.int32)
                    engine.fill(handle, remaining, words)
                    assert unpack(words).tolist() == sorted([*within, *ends]), constraint
                    assert engine.narrows(handle, remaining) == (remaining <= kinds[-1]), constraint
                cursor.advance(rng.choice(plain.token_ids[plain.needs == rng.choice(kinds)]))


def counted_loop(rng):
    """Return a pattern whose states have items at several places in a loop's body, or in several loops."""

    def part(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(["[a-z]", "[a-z]", ".", r"\w", "[^/]", " ", r"\."])
        inner = rng.choice(["", "|"]).join(part(depth - 1) for _ in range(rng.randint(1, 3)))
        return f"(?:{inner})" + rng.choice(["", "", "?", "*", "{1,2}", "{2}", "{0,9}"])

    least = rng.choice([0, 0, 1, 5, 9])
    return f"{part(1) * rng.randint(0, 1)}(?:{part(2)}){{{least},{least + rng.randint(0, 14)}}}(?:{part(1)})?"


def test_proofs_hold_for_random_counted_loops():
    rng = random.Random(0)
    pieces = {"".join(rng.choices("abcdefgh" * 8 + " ./", k=rng.randint(2, 30))) for _ in range(3000)}
    tokens = [bytes([byte]) for byte in range(256)] + sorted(piece.encode() for piece in pieces)
    vocabulary = guiderail.Vocabulary.from_tokens([*tokens, None], eos_ids=[len(tokens)])
    for pattern in ["([a-z][a-z]?){0,6}", "(?:..|...){0,8}", *(counted_loop(rng) for _ in range(600))]:
        cursor = guiderail.compile(Regex(pattern), vocabulary).cursor()
        for _ in range(3):
            plain = cursor._engine.successors(cursor._handle).token_ids.tolist()
            assert cursor.allowed_ids() == sorted([*plain, *vocabulary.eos_ids * cursor.is_complete]), pattern
            if plain:
                cursor.advance(rng.choice([each for each in plain if each < 256]))


FAR_FROM_BOUNDS = [
    *map(
        Regex, [r"[^\n]{1,160}", r"[^\n]{30,200}\.", r"(\w+ ){3,150}!", r"(?:[a-zé]{2}|[a-m]|){2,140}\d{3}"]
    ),
    JsonSchema({"type": "array", "items": {"type": "string", "maxLength": 150}, "maxItems": 200}),
]


@pytest.mark.parametrize("constraint", FAR_FROM_BOUNDS, ids=range(len(FAR_FROM_BOUNDS)))
def test_a_representative_has_the_same_masks_under_any_budget(gpt2, constraint):
    rng, index = random.Random(0), guiderail.compile(constraint, gpt2)
    blank, cursor, keys = guiderail.compile(constraint, gpt2), index.cursor(), {}
    for _ in range(60):
        key = keys[cursor.state_key] = cursor._engine.key_of(cursor._engine.representative(cursor._handle))
        plain = cursor._engine.successors(cursor._handle)
        if not len(plain.needs):
            break
        other = blank._engines.current.successors(blank._engines.current.handle_of(key))
        assert dict(zip(plain.token_ids, plain.needs, strict=True)) == dict(
            zip(other.token_ids, other.needs, strict=True)
        )
        assert unpack(blank.mask_for(key).words).tolist() == cursor.allowed_ids()
        assert blank.mask_for(key).horizon >= plain.needs.max()
        going_on = plain.token_ids[plain.needs == plain.needs.max()]
        cursor.advance(rng.choice(going_on if rng.random() < 0.2 else plain.token_ids))
    assert any(state != key for state, key in keys.items())


def test_a_representative_allows_for_a_long_token_that_starts_inside_a_character():
    pieces = [bytes([byte]) for byte in range(256)] + [b"\xa9" + b"a" * 12]
    vocabulary = guiderail.Vocabulary.from_tokens([*pieces, None], eos_ids=[len(pieces)])
    index = guiderail.compile(Regex("[aé]{1,40}"), vocabulary)
    cursor = index.cursor()
    for _ in range(40):
        cursor.advance(0xC3)
        assert unpack(index.mask_for(cursor.state_key).words).tolist() == cursor.allowed_ids()
        cursor.advance(0xA9)
