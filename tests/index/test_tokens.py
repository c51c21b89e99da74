"""Expressions that name, count and wait for whole tokens, against a plain matcher of token sequences."""

import itertools
import pickle
import random

import pytest

import guiderail
from guiderail import ConstraintError, Index, JsonSchema, Regex, TokenError, Vocabulary
from guiderail.automata.assembler import assemble
from guiderail.automata.charset import ANY_CHARACTER, CharSet
from guiderail.automata.expression import Break, Concat, Either, Graph, Repeat, Rule, Span
from guiderail.automata.free_text import FreeText
from guiderail.automata.names import Marker, Tokens
from guiderail.compiler import build_automaton
from guiderail.index.mask import unpack
from tests.matching import accepts

PIECES = [b"a", b"b", b"<", b">", b"ab", b"a<", b">a", "é".encode(), b"\xc3", b"\xa9", b"\xa9a"]
OPEN, CLOSE, EOS = range(len(PIECES), len(PIECES) + 3)
SMALL = Vocabulary.from_tokens([*PIECES, b"<a>", None, None], [EOS], {OPEN: "<a>", CLOSE: "<b>", EOS: "<>"})
RAGGED = PIECES.index(b"\xc3")
LETTERS = CharSet.of("ab<>é")


def ends(node, tokens, start):
    """Return the places at which `node` can end. A place is a token's number and the bytes used of it."""

    def after_text(text, place):
        for byte in text.encode():
            number, used = place
            piece = SMALL.texts[tokens[number]] if number < len(tokens) else None
            if not piece or piece[used] != byte:
                return set()
            place = (number, used + 1) if used + 1 < len(piece) else (number + 1, 0)
        return {place}

    def after_all(part, places):
        return {end for place in places for end in ends(part, tokens, place)}

    whole = tokens[start[0]] if start[1] == 0 and start[0] < len(tokens) else None
    match node:
        case str():
            return after_text(node, start)
        case CharSet():
            return {end for letter in "ab<>é" if ord(letter) in node for end in after_text(letter, start)}
        case Tokens():
            is_named = whole is not None and any(first <= whole <= last for first, last in node.ids)
            return {(start[0] + 1, 0)} if whole is not None and is_named != node.negated else set()
        case Marker(text=""):
            return {start}
        case Marker(text=text):
            found = after_all(Marker(text[1:]), after_text(text[0], start))
            if whole in SMALL.controls and text.startswith(SMALL.controls[whole]):
                found |= ends(Marker(text[len(SMALL.controls[whole]) :]), tokens, (start[0] + 1, 0))
            return found
        case Break():
            return {start} if start[1] == 0 else set()
        case Rule():
            return ends(node.body, tokens, start)
        case Either():
            return {end for option in node.options for end in ends(option, tokens, start)}
        case Concat():
            places = {start}
            for part in node.parts:
                places = after_all(part, places)
            return places
        case Repeat():
            places, found = {start}, set()
            for turn in range(4 * len(tokens) + 3 if node.most is None else node.most + 1):
                found |= places if turn >= node.least else set()
                places = after_all(node.body, places) - found
            return found
        case Span():
            [[(label, _)]] = node.graph.edges
            found = ends(Repeat(label), tokens, start)
            return {end for end in found if end == start or end[0] + (end[1] > 0) - start[0] <= node.tokens}


def matches(node, tokens):
    return (len(tokens), 0) in ends(node, tokens, (0, 0))


def reads_ragged(index):
    return any(isinstance(name, Tokens) and matches(name, [RAGGED]) for _, name in index.automaton.names)


def random_expression(rng, depth=3):
    kind = rng.randrange(10 if depth else 6)
    if kind == 0:
        return rng.choice(["a", "ab", "é", "<a>", LETTERS])
    if kind in (1, 2):
        return Marker(rng.choice(["<a>", "<b>", "a<b>", "<a><b>a", "<a"]))
    if kind == 3:
        first = rng.randrange(EOS)
        return Tokens(((first, rng.randint(first, CLOSE)),), negated=rng.random() < 0.3, pointer="")
    if kind == 4:
        return Span(Graph([[(LETTERS, 0)]], [0]), rng.choice([1, 2, 3, 7]))
    if kind == 5:
        return Concat((rng.choice("a>"), Break()))
    parts = [random_expression(rng, depth - 1) for _ in range(rng.randint(2, 3))]
    if kind == 6:
        return Either(parts)
    if kind == 7:
        return Rule(Repeat(parts[0], rng.randint(0, 2), rng.choice([None, 2, 3])))
    return Concat(parts)


@pytest.mark.parametrize("seed", range(6))
def test_masks_moves_budgets_and_jumps_agree_with_a_plain_matcher(seed):
    rng = random.Random(seed)
    for _ in range(40):
        expression = random_expression(rng)
        try:
            index = Index(assemble(expression), SMALL)
        except ConstraintError:
            assert not any(matches(expression, list(one)) for one in itertools.product(range(EOS), repeat=2))
            continue
        other = Index(index.automaton, SMALL)
        for budget in (index.min_tokens, index.min_tokens + 2, index.min_tokens + 9, None):
            cursor, tokens = index.cursor(budget), []
            while len(tokens) < 10 or budget:
                allowed = cursor.allowed_ids()
                assert allowed == [token for token in range(len(SMALL)) if cursor.allows(token)] != []
                is_exact = RAGGED not in tokens or not reads_ragged(index)  # see `_join`
                assert cursor.is_complete == matches(expression, tokens) or not (
                    is_exact or cursor.is_complete
                )
                if budget is None:
                    assert unpack(other.mask_for(cursor.state_key).words).tolist() == allowed
                    for token in set(range(EOS)) - set(allowed) if is_exact else ():
                        assert not any(
                            matches(expression, [*tokens, token, *more]) for more in ([], [0], [3])
                        )
                taken = cursor.forced_tokens() if rng.random() < 0.5 else []
                assert cursor.forced_bytes().startswith(SMALL.decode(taken, special=True))
                if not taken and (taken := [rng.choice(allowed)]) == [EOS]:
                    break
                for token in taken:
                    cursor.advance(token)
                tokens += taken
            assert budget is None or len(tokens) <= budget


def test_a_marker_is_one_token_or_several_and_is_jumped_as_one():
    index = Index(assemble(Concat((Marker("<a>b<b>"), Either(["a", "b"])))), SMALL)
    cursor = index.cursor()
    assert cursor.allowed_ids() == [PIECES.index(b"<"), OPEN]
    assert (cursor.forced_bytes(), cursor.forced_tokens()) == (b"<a>b<b>", [OPEN, 1, CLOSE])
    assert index.min_tokens == 4
    assert accepts(Concat((Marker("<a>b<b>"), "a")), "<a>b<b>a")


def test_a_token_that_leads_elsewhere_than_its_spelling_is_not_jumped():
    either = Either([Concat((Tokens(texts=("<a>",)), "a")), "<a>b"])
    assert Index(assemble(either), SMALL).cursor().forced_tokens() == []


def test_a_named_eos_ends_the_output_and_can_be_rolled_back():
    cursor = Index(assemble(Marker("a<>")), SMALL).cursor(2)
    assert cursor.forced_tokens() == [0]
    cursor.advance(0)
    assert cursor.allowed_ids() == [EOS] and not cursor.is_complete
    cursor.advance(EOS)
    assert cursor.is_finished and cursor.is_complete and pickle.loads(pickle.dumps(cursor)).is_finished
    cursor.rollback(1)
    assert cursor.allowed_ids() == [EOS] and not cursor.is_finished


def test_a_span_with_no_other_way_out_ends_when_its_tokens_do():
    span = Span(Graph([[(ANY_CHARACTER, 0), (Tokens(texts=("<b>",)), 1)], []], [1]), 2)
    cursor = Index(assemble(Concat((span, "b"))), SMALL).cursor()
    for token in (0, 4):
        cursor.advance(token)
    assert cursor.allowed_ids() == [1]


@pytest.mark.parametrize(("is_cut", "allowed"), [(False, [0]), (True, [0, 1])])
def test_a_span_ends_beside_another_way_only_if_it_is_cut(is_cut, allowed):
    span = Span(Graph([[("a", 1)], [("a", 2)], []], [2]), 1, is_cut)
    cursor = Index(assemble(Either([Concat((span, "b")), "aa"])), SMALL).cursor()
    cursor.advance(0)
    assert cursor.allowed_ids() == allowed


def test_an_automaton_can_be_pasted_into_another():
    inner = assemble(Concat((Marker("<b>"), build_automaton(Regex("a{2,20}|é")))))
    index = Index(assemble(Concat((Marker("<a>"), inner, "b"))), SMALL)
    cursor = index.cursor()
    for token in (OPEN, CLOSE, 0, 4):
        cursor.advance(token)
    assert cursor.is_complete and index.min_tokens == 4


@pytest.mark.parametrize("words", [["aa"], ["ab", "b<"], ["a<a", "<>"], ["aba", "ba"]])
def test_free_text_ends_where_a_search_first_finds_a_word(words):
    index = Index(assemble(FreeText(words).until({word: Marker(word) for word in words})), SMALL)
    for size in range(6):
        for letters in itertools.product("ab<>", repeat=size):
            text, cursor = "".join(letters), index.cursor()
            is_first = text.endswith(tuple(words)) and not any(word in text[:-1] for word in words)
            for letter in letters:
                cursor = cursor if cursor and cursor.allows(token := "ab<>".index(letter)) else None
                cursor and cursor.advance(token)
            assert bool(cursor and cursor.is_complete) == is_first, text


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (Tokens(((99, 99),), pointer="/x"), "go up to 13"),
        (Tokens(texts=("abc",), pointer="/x"), "not one token"),
    ],
)
def test_a_token_that_the_vocabulary_lacks_is_refused_with_its_place(name, cause):
    with pytest.raises(ConstraintError, match=cause) as refusal:
        Index(assemble(name), SMALL)
    assert refusal.value.pointer == "/x"


def test_a_marker_that_the_tokenizer_does_not_call_special_is_no_text_either(granite):
    ids = {spelling: token for token, spelling in granite.controls.items()}
    markers = [ids["<tool_call>"], ids["</think>"], ids["<|start_of_role|>"]]
    cursor = guiderail.compile(JsonSchema({"type": "string"}), granite).cursor()
    cursor.advance(granite.tokens.index(b'"'))
    assert not set(markers) & set(cursor.allowed_ids())
    with pytest.raises(TokenError, match="control token"):
        cursor.advance(markers[0])
    assert granite.decode(markers) == b"<tool_call></think>"
    assert granite.decode(markers, special=True) == b"<tool_call></think><|start_of_role|>"
    assert Vocabulary.from_bytes(granite.to_bytes()).controls == granite.controls
