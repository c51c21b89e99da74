"""Random walks that seek out trouble for a cursor's filters, and check every step."""

import json
import pickle
import re

import numpy as np

from guiderail import Vocabulary

_PIECES = rb""" "" "," ", ["a "a" aa "] [1,1 10 00 }, ],[ true false [] "], "} ":" ":"O ":"Z "Os Oslo lo" lo",
." \" \n \u00 \u00E9 \u0061 \"hi 12 202 xx a" a", a":1," ":1,"a "a":1,"a" ","a","a ,"a"] 1] 1, .0 e- 0.5
99999999 "a":"O","b":"Z {" {} },{ },{" :true ,1 ,[ ab ba """.split()
_PIECES += [
    b' "O',
    b' "',
    b" in",
    b" 1",
    b",\n",
    b'",\n ',
    b"\n  ",
    "é".encode(),
    'é"'.encode(),
    "😀".encode()[:2],
]
_TOKENS = [bytes([byte]) for byte in range(256)] + _PIECES
# Its tokens reach across strings, items and keys in ways that real vocabularies seldom do.
AWKWARD = Vocabulary.from_tokens([*_TOKENS, None], eos_ids=[len(_TOKENS)])
# No token of this one holds two keys, which is what lets a cursor take the shared mask as it is.
_ONE_KEY = [token for token in _TOKENS if not re.search(rb':.*,\s*".', token)]
ONE_KEY = Vocabulary.from_tokens([*_ONE_KEY, None], eos_ids=[len(_ONE_KEY)])


def without_repeated_keys(text):
    """Parse JSON, and fail on an object that has a key twice, which `jsonschema` cannot see."""

    def build(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    return json.loads(text, object_pairs_hook=build)


def judged_one_by_one(cursor, token_ids):
    """Return those of some tokens that the filters allow when no shortcut is taken, with no budget."""

    def judge(filters, place):
        readers = ((filters.reader(), token_id) for token_id in token_ids)
        return [
            token_id
            for reader, token_id in readers
            if (after := reader.read(place, token_id)) is not None and reader.detour(after) is not None
        ]

    return cursor._filtered(judge) if cursor._filters else [each for each in token_ids if cursor.allows(each)]


def walk(index, rng, budget, *, likely=b'ab"01.,[]{}:', longest=60, checked=0.15):
    """Return the tokens of one output, or None if it has no budget and is still going after `longest`.

    The walk likes to repeat itself. Now and then it checks a mask, rolls back, or moves to a pickled copy.
    """
    vocabulary, cursor, taken, masks, earliest = index.vocabulary, index.cursor(budget), [], [], 0
    texts = [text or b"" for text in vocabulary.texts]
    weights = np.array([100.0 if len(text) > 1 or text in likely else 1.0 for text in texts])
    weights[[b"]" in text or b"}" in text for text in texts]] /= 10
    while not cursor.is_finished:
        allowed, so_far = cursor.allowed_ids(), vocabulary.decode(taken)
        assert allowed, so_far
        assert (vocabulary.eos_ids[0] in allowed) == cursor.is_complete, so_far
        if rng.random() < checked:
            _check_mask(cursor, allowed, rng, so_far)
        if len(taken) > earliest and rng.random() < 0.05:
            count = rng.randint(1, min(len(taken) - earliest, 4))
            cursor.rollback(count)
            assert cursor.allowed_ids() == masks[-count], so_far
            del taken[-count:], masks[-count:]
            continue
        if len(vocabulary) < 1000 and rng.random() < 0.01:
            cursor, earliest = pickle.loads(pickle.dumps(cursor)), len(taken)
            assert cursor.allowed_ids() == allowed, so_far
        if budget is None and len(taken) >= longest:
            return None
        masks.append(allowed)
        taken += rng.choices(allowed, weights[allowed])
        weights[taken[-1]] += 300 * (weights[taken[-1]] < 2000)
        cursor.advance(taken[-1])
        assert budget is None or len(taken) - cursor.is_finished <= budget, so_far
    return taken[:-1]


def _check_mask(cursor, allowed, rng, so_far):
    vocabulary = cursor._engine.vocabulary
    tried = [token for token, text in enumerate(vocabulary.texts) if text]
    if len(tried) > 1000:
        tried = sorted(
            {*rng.sample(tried, 300), *rng.sample(allowed, min(len(allowed), 100))} - {*vocabulary.eos_ids}
        )
    own = sorted(set(allowed).intersection(tried))
    assert own == [token for token in tried if cursor.allows(token)], so_far
    plain = judged_one_by_one(cursor, tried)
    wrong = set(own) - set(plain) if cursor.remaining is not None else set(own) ^ set(plain)
    assert not wrong, (so_far, [(vocabulary.texts[token], token in own) for token in wrong])
    for token in rng.sample(own, min(len(own), 8)):
        ahead = cursor.copy()
        ahead.advance(token)
        assert ahead.allowed_ids(), so_far + vocabulary.texts[token]
