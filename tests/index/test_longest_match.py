"""The longest match, alone and inside a larger constraint, against a lexer that looks ahead."""

import random
import re

import pytest

import guiderail
from guiderail import ConstraintError, StructuralTag, Vocabulary
from harness.following import accepts
from tests.random_patterns import short_texts

# Several can fail after a shorter one has matched, which is when a state must keep more than one reading.
TERMINALS = ["a", "b", "c", "ab", "bc", "abc", "abcb", "a+", "bc+", "[ab]c"]
TERMINALS += ["a(bc)*", "b(ca)?", "c(ab)?", "a(b+c)?"]
LETTERS = "abc!"
VOCABULARY = Vocabulary.from_tokens([*map(str.encode, LETTERS), None], eos_ids=[4])
TEXTS = short_texts("abc", 6)


def derives(alternatives, text):
    """Whether `text` is one of the sequences of terminals, each the longest of those expected."""
    if not text:
        return [] in alternatives
    for length in range(len(text), 0, -1):
        rests = [each[1:] for each in alternatives if each and re.fullmatch(each[0], text[:length])]
        if rests:
            return derives(rests, text[length:])
    return False


def grammar(body):
    return {"type": "grammar", "grammar": f"%llguidance {{}}\nstart: {body}"}


def before(format, text):
    return {"type": "sequence", "elements": [format, {"type": "const_string", "value": text}]}


def beside(format, other):
    """The other format runs alongside, and never ends, as no text here has a "!"."""
    return {"type": "or", "elements": [format, before(other, "!")]}


# For each place, the format with a grammar's body in it, and the text that comes after the body's own.
PLACES = {
    "alone": (grammar, ""),
    "before a marker": (lambda body: before(grammar(body), "!"), "!"),
    "before one of its letters": (lambda body: before(grammar(body), "c"), "c"),
    "before a token": (lambda body: grammar(f"({body}) <[3]>"), "!"),
    "beside counted tokens": (lambda body: beside(grammar(body), {"type": "any_text", "max_tokens": 9}), ""),
    "beside tokens read by id": (lambda body: beside(grammar(body), {"type": "any_tokens"}), ""),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("count", [60, pytest.param(1500, marks=pytest.mark.slow)])
def test_texts_agree_with_a_lexer_that_looks_ahead(place, count):
    around, after = PLACES[place]
    rng, matches, wrong = random.Random(0), 0, []
    for _ in range(count):
        alternatives = [rng.choices(TERMINALS, k=rng.randint(1, 3)) for _ in range(rng.randint(2, 6))]
        body = " | ".join(" ".join(f"/{terminal}/" for terminal in each) for each in alternatives)
        # Only a text that matches without the longest match is of interest.
        loosely = re.compile("|".join(map("".join, alternatives)))
        expected = {text: derives(alternatives, text) for text in TEXTS if loosely.fullmatch(text)}
        try:
            index = guiderail.compile(StructuralTag(around(body)), VOCABULARY)
        except ConstraintError:
            assert not any(expected.values()), body
            continue
        matches += sum(expected.values())
        for text, verdict in expected.items():
            if accepts(index, map(LETTERS.index, text + after)) != verdict:
                wrong.append((body, text, verdict))
    assert not wrong and matches > count
