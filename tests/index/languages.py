"""Random expressions, and what they match by plain enumeration: the reference for the engine."""

import random
from itertools import product

from guiderail import Vocabulary
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import Besides, Concat, Either, Graph, Presence, Repeat, Rule, Unordered

LETTERS = "abé"
LONGEST = 5


def _words(rng):
    """Return enough tokens to repay a slice: in two scripts, some long, and some with stops or cut short."""
    words = set()
    for _ in range(500):
        letters = rng.choice(["abcdefghijklmnopqrstuvwxyz"] * 8 + ["абвя", "abé😀", 'ab019 ?"\n\x7f'])
        word = "".join(rng.choices(letters, k=rng.choice([2, 3, 4, 5, 7] * 8 + [33, 34, 40]))).encode()
        words.add(rng.choice([word] * 30 + [word[:-1], word[1:], word + b"\xd0", word + b'",', b" " + word]))
    return sorted(words | {bytes([byte]) for byte in range(256)})


_WORDS = _words(random.Random(0))
WORDS = Vocabulary.from_tokens([*_WORDS, b"a", None], eos_ids=[len(_WORDS) + 1])


def all_texts(longest=LONGEST, letters=LETTERS):
    return ["".join(text) for n in range(longest + 1) for text in product(letters, repeat=n)]


def random_expression(rng, rule_count=2):
    rules = [Rule() for _ in range(rng.randint(0, rule_count))]

    def word(least=0):
        return "".join(rng.choices(LETTERS, k=rng.randint(least, 2)))

    def solid(depth):  # never matches the empty text
        return Concat(rng.sample([rng.choice(LETTERS), make(depth)], 2)) if rng.random() < 0.5 else word(1)

    def make(depth):
        kind = rng.randrange(3 if depth == 0 else 11)
        if kind == 0:
            return word()
        if kind == 1:
            return CharSet.of(rng.sample(LETTERS, rng.choice([0, 1, 2, 2, 2, 3, 3])))
        if kind == 2:
            return rng.choice(rules) if rules else word(1)
        if kind in (3, 4):
            return Concat([make(depth - 1) for _ in range(rng.randint(2, 3))])
        if kind in (5, 6):
            many = [word() + word() for _ in range(rng.choice([0, 0, 0, 14]))]
            return Either([make(depth - 1) for _ in range(rng.randint(1, 3))] + many)
        if kind == 7:
            least = rng.randint(0, 3)
            return Repeat(make(depth - 1), least, rng.choice([None, least, least + 1, least + 3, 40]))
        if kind == 8:
            most, size = rng.choice([None, 1, 2, 3]), rng.randint(1, 3)
            label = (lambda: make(depth - 1)) if most is None else (lambda: rng.choice([word(), word(1)]))
            edges = [[(label(), rng.randrange(size)) for _ in range(rng.randint(0, 3))] for _ in range(size)]
            return Graph(edges, rng.sample(range(size), rng.randint(1, size)), most)
        if kind == 9:
            members = [(solid(depth - 1), rng.choice(list(Presence))) for _ in range(rng.randint(0, 3))]
            return Unordered(members, make(0), rng.choice([0, 0, 1, 2]), rng.choice([None, None, 1, 2, 3]))
        return Besides(
            [word() + word() for _ in range(rng.randint(0, 4))], CharSet.of(rng.sample(LETTERS, 2))
        )

    for rule in rules:
        rule.body = Either([make(2), make(1)])
    return make(3), rules


def language(expression, rules):
    """Return every matching text of up to LONGEST letters."""
    known = dict.fromkeys(rules, frozenset())
    while (grown := {rule: _texts(rule.body, known) for rule in rules}) != known:
        known = grown
    return _texts(expression, known)


def _join(left, right):
    return {first + second for first in left for second in right if len(first) + len(second) <= LONGEST}


def _texts(node, known):
    match node:
        case str():
            return {node}
        case CharSet():
            return {letter for letter in LETTERS if ord(letter) in node}
        case Rule():
            return known[node]
        case Either():
            return set().union(*(_texts(option, known) for option in node.options))
        case Concat():
            texts = {""}
            for part in node.parts:
                texts = _join(texts, _texts(part, known))
            return texts
        case Repeat():
            body, power, texts = _texts(node.body, known), {""}, set()
            for turns in range(min(LONGEST + node.least, 99 if node.most is None else node.most) + 1):
                texts |= power if turns >= node.least else set()
                power = _join(power, body)
            return texts
        case Graph():
            return _graph_texts(node, known)
        case Unordered():
            return _unordered_texts(node, known)
    return {text for text in all_texts() if all(ord(c) in node.alphabet for c in text)} - set(node.words)


def _graph_texts(node, known):
    edges = [[(_texts(label, known), label != "", to) for label, to in out] for out in node.edges]
    pending = [(0, "", 0)]
    seen = set(pending)
    for state, text, steps in pending:
        for labels, counts, target in edges[state]:
            taken = 0 if node.most is None else steps + counts
            reached = {
                (target, longer, taken) for longer in _join([text], labels) if taken <= (node.most or 0)
            }
            pending += reached - seen
            seen |= reached
    return {text for state, text, _ in seen if state in node.accepting}


def _unordered_texts(node, known):
    members = [(_texts(member, known), presence) for member, presence in node.members]
    leading = {number for number, (_, presence) in enumerate(members) if presence == Presence.LEADING}
    required = leading | {
        number for number, (_, presence) in enumerate(members) if presence == Presence.REQUIRED
    }
    separator, texts = _texts(node.separator, known), set()
    pending = [((), {""})]
    for order, so_far in pending:
        if required <= set(order) and len(set(order)) >= node.least:
            texts |= so_far
        for number, (member, presence) in enumerate(members):
            if (
                so_far
                and len(order) != node.most
                and all(earlier in order for earlier in leading if earlier < number)
                and (number not in order or presence == Presence.REPEATABLE)
            ):
                pending.append(
                    ((*order, number), _join(_join(so_far, separator) if order else so_far, member))
                )
    return texts
