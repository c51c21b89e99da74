"""Random grammars over a few letters, each written in Lark's syntax and in GBNF."""

import lark

LETTERS = "abc"

# Lark's spelling and GBNF's
TERMINALS = [
    ('"a"', '"a"'),
    ('"b"', '"b"'),
    ('"c"', '"\\x63"'),
    ('"ab"', '"ab"'),
    ('"A"i', "[aA]"),
    ('"a".."b"', "[a-b]"),
    ("/[^a ]/", "[^a ]"),
    ("/a+/", '("a"+)'),
    ("/b[ac]{1,2}/", '("b" [ac]{1,2})'),
    ("WORD", '("c" "a"* "b"?)'),
]
QUANTIFIERS = [("?", "?"), ("*", "*"), ("+", "+"), ("~2", "{2}"), ("~0..2", "{0,2}"), ("~1..3", "{1,3}")]


def _join(pairs, separator):
    return tuple(separator.join(pair[side] for pair in pairs) for side in (0, 1))


def _item(rng, terminals, names, depth):
    roll = rng.random()
    if roll < 0.4 or (depth == 0 and roll > 0.7):
        return rng.choice(terminals)
    if roll <= 0.7:
        name = rng.choice(names)
        return name, name.replace("start", "root")
    inner = _alternatives(rng, terminals, names, depth - 1)
    if roll < 0.76:
        return f"[{inner[0]}]", f"({inner[1]})?"
    if roll < 0.8:
        first, second = _item(rng, terminals, names, 0), _item(rng, terminals, names, 0)
        return f"chain{{{first[0]}, {second[0]}}}", f"({first[1]} ({second[1]} {first[1]})*)"
    marks = rng.choice([("", ""), *QUANTIFIERS])
    return f"({inner[0]}){marks[0]}", f"({inner[1]}){marks[1]}"


def _alternatives(rng, terminals, names, depth):
    sizes = [rng.choice([0, 1, 1, 1, 2, 2, 3]) for _ in range(rng.randint(1, 2 + depth))]
    return _join(
        [_join([_item(rng, terminals, names, depth) for _ in range(size)], " ") for size in sizes], " | "
    )


def random_grammar(rng, terminals=TERMINALS):
    """Return one grammar in both syntaxes. Left recursion, empty rules and ambiguity are all common."""
    names = ["start", "x", "y"][: rng.randint(1, 3)]
    bodies = [_alternatives(rng, terminals, names, 1) for _ in names]
    in_lark = [f"{name}: {body[0]}" for name, body in zip(names, bodies, strict=True)]
    in_lark += ["chain{item, link}: item (link item)*", 'WORD: "c" "a"* ["b"]']
    in_gbnf = [
        f"{name.replace('start', 'root')} ::= {body[1]}" for name, body in zip(names, bodies, strict=True)
    ]
    return "\n".join(in_lark) + "\n", "\n".join(in_gbnf) + "\n"


def lark_judge(grammar):
    """Return a function that says whether Lark accepts a text."""
    parser = lark.Lark(grammar, lexer="dynamic_complete", ambiguity="forest")

    def judge(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        except RuntimeError as error:  # it has found several parses, and cannot merge them
            assert "multiple start symbol items" in str(error)
        return True

    return judge
