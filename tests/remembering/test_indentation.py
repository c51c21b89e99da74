"""_INDENT and _DEDENT, against Lark's own LALR parser behind its `Indenter`."""

import pkgutil
import random
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import lark
import pytest
from lark.indenter import PythonIndenter
from transformers import AutoTokenizer

import guiderail
from guiderail import ConstraintError, Grammar, TokenError, Vocabulary
from harness import following
from tests.matching import BYTES, accepts
from tests.remembering.walks import walk

PYTHON = pkgutil.get_data("lark", "grammars/python.lark").decode() + "\nstart: file_input\n"
DECLARE = "\n%declare _INDENT _DEDENT\n"
STEPS = r"""
start: step+
step: "say" value _NL | "when" value ":" _NL _INDENT step+ _DEDENT ["else" ":" _NL _INDENT step+ _DEDENT]
value: WORD | "(" value ("," value)* ")"
WORD: /[a-cé]+/
%ignore " "
"""
GRAMMARS = {
    "blank lines": STEPS + r"_NL: /(\n[ ]*)+/" + DECLARE,
    "single lines": STEPS + r"_NL: /\n[ ]*/" + DECLARE,
    "steps of two": STEPS + r"_NL: /\n(  )*/" + DECLARE,
    "steps of four, and blank lines": STEPS + r"_NL: /(\r\n(    )*)+/" + DECLARE,
    "numbered": 'start: item+\nitem: /[12]/ "]" _NL [_INDENT item+ _DEDENT]\n_NL: /(\\n *)+/' + DECLARE,
    "tabs": STEPS + r"_NL: /(\r?\n\t*)+/" + DECLARE,
    "comments in the newline": STEPS
    + "_NL: (/\\n[\\t ]*/ | NOTE)+\nNOTE: /#[^\\n]*/\n%ignore NOTE"
    + DECLARE,
    "ignored comments": STEPS + "_NL: /(\\n[\\t ]*)+/\n%ignore /#[^\\n]*/" + DECLARE,
    "an outline": "start: _NL* tree\ntree: WORD _NL [_INDENT tree+ _DEDENT]\nWORD: /[ab]+/\n_NL: /(\\n *)+/"
    + DECLARE,
    "optional newlines": 'start: item\nitem: "a" _NL? | "b" _NL _INDENT item+ _DEDENT\n_NL: /(\\n *)+/'
    + DECLARE,
    "templates": r"""
start: block{pair}
block{x}: "[" x "]" _NL _INDENT (x _NL | block{x})+ _DEDENT
pair: "a" "=" "b"
_NL: /(\n *)+/"""
    + DECLARE,
}
_PIECES = [
    "say",
    "when",
    "else",
    " say",
    "  when",
    "\tsay",
    ":\n",
    ":\n  ",
    "\n ",
    "\n  ",
    "\n\n",
    "  ",
    "    ",
    "\t\t",
]
_PIECES += [
    "\nsay",
    "\n  say",
    ":\n say",
    "a\n",
    " a",
    " b",
    " (",
    "),",
    "\n#",
    " #",
    "\n a",
    "b\n a\n",
    "é",
    "a=b",
]
LINES = Vocabulary.from_tokens(
    [*BYTES.tokens[:256], *map(str.encode, _PIECES), None], eos_ids=[256 + len(_PIECES)]
)


@cache
def judge_of(grammar):
    postlex = PythonIndenter()
    postlex.NL_type = "_NEWLINE" if "_NEWLINE" in grammar else "_NL"
    postlex.CLOSE_PAREN_types = [] if "/[12]/" in grammar else postlex.CLOSE_PAREN_types
    return lark.Lark(grammar, parser="lalr", postlex=postlex)


def is_parsed(grammar, text):
    try:
        judge_of(grammar).parse(text)
    except lark.LarkError:
        return False
    return True


def reindented(text, rng, blank=" "):
    """Return a text in which one line, or a few in a row, have more or less indentation."""
    lines, shift = text.split("\n"), rng.choice([-8, -4, -4, -2, -1, 1, 2, 4, 4])
    first = rng.randrange(len(lines))
    for number in range(first, min(first + rng.choice([1, 1, 2, 5]), len(lines))):
        stripped = lines[number].lstrip(" \t")
        lines[number] = blank * max(len(lines[number]) - len(stripped) + shift, 0) + stripped
    return "\n".join(lines)


@pytest.mark.parametrize("name", GRAMMARS)
def test_walks_are_parsed_by_lark_and_so_are_just_the_same_changes_to_them(name):
    grammar, rng = GRAMMARS[name], random.Random(name)
    index, by_bytes = (guiderail.compile(Grammar(grammar), each) for each in (LINES, BYTES))
    texts = []
    for spare in (None, 0, 1, 3, 8, 15, 30, 60):
        token_ids = walk(index, rng, None if spare is None else index.min_tokens + spare, likely=b"ab:\n ,)")
        texts += [] if token_ids is None else [LINES.decode(token_ids).decode()]
    assert [text for text in texts if not is_parsed(grammar, text)] == []
    for text in texts * 3:
        changed = reindented(text, rng, "\t" if name == "tabs" else " ")
        # Lark lets a blank that is left over from whole steps pass as ignored text, and guiderail does not.
        is_accepted = accepts(by_bytes, changed)
        assert is_accepted == is_parsed(grammar, changed) or (name.startswith("steps") and not is_accepted)


@pytest.fixture(scope="module")
def python(gpt2):
    return guiderail.compile(Grammar(PYTHON), gpt2), AutoTokenizer.from_pretrained(
        "openai-community/gpt2"
    ).encode


SAMPLE = '''\
@cache
def f(a, b=(1,
  2)):  # why
    """Text
  that is not indented."""
# a comment
    try:
        for x in [a,
# another
b]:
\t if x: continue

    finally:
        return a + \\
 b
class C: pass
'''


def test_python_by_every_rule_of_layout(python):
    (index, encode), rng = python, random.Random(0)
    assert following.accepts(index, encode(SAMPLE)) and following.accepts(index, encode(SAMPLE), 400)
    verdicts = set()
    for _ in range(25):
        changed = reindented(SAMPLE, rng)
        verdicts.add(verdict := is_parsed(PYTHON, changed))
        assert following.accepts(index, encode(changed)) == verdict, changed
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    "module",
    [
        "this",
        "bisect",
        *[pytest.param(each, marks=pytest.mark.slow) for each in ("shlex", "heapq", "quopri")],
    ],
)
def test_files_of_the_standard_library(python, module):
    (index, encode), rng = python, random.Random(module)
    text = Path(find_spec(module).origin).read_text()
    assert following.accepts(index, encode(text))
    for _ in range(3):
        changed = reindented(text, rng)
        assert following.accepts(index, encode(changed)) == is_parsed(PYTHON, changed), changed


def test_a_wrong_dedent_is_named():
    cursor = guiderail.compile(Grammar(GRAMMARS["blank lines"]), LINES).cursor()
    for byte in b"when a:\n  say b\n":
        cursor.advance(byte)
    with pytest.raises(TokenError, match="indentation would then fit no block"):
        cursor.advance(LINES.tokens.index(b" say"))


def test_json_and_tags_work_with_it():
    lists = (
        'start: ("b" _NL _INDENT (ids _NL)+ _DEDENT)+\nids: %json {"uniqueItems": true}\n_NL: /(\\n *)+/'
        + DECLARE
    )
    assert [accepts(Grammar(lists), f"b\n [1,{last}]\n") for last in (2, 1)] == [True, False]
    content = {"type": "grammar", "grammar": GRAMMARS["blank lines"]}
    tag = guiderail.StructuralTag({"type": "tag", "begin": "<p>", "content": content, "end": "</p>"})
    assert [accepts(tag, f"<p>when a:\n{blanks}say b\n</p>") for blanks in ("  ", "")] == [True, False]


BLOCK = 'start: "a" _NL _INDENT "b" _NL _DEDENT\n'


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        (BLOCK + '_NL: "\\n"', "the newline terminal is unclear"),
        ('start: "a" (_NL | ";") _INDENT "b" _NL _DEDENT\n_NL: /\\n */', "the newline terminal is unclear"),
        ('start: "a" _NL _INDENT "b" _DEDENT\n_NL: /\\n */', "a _DEDENT comes only after a newline"),
        ('start: "a" _NL _INDENT "b" _NL\n_NL: /\\n */', "must use both _INDENT and _DEDENT"),
        (BLOCK[:-1] + " _NL\n_NL: /(\\n *)+/", "no newline comes straight after a _DEDENT"),
        (BLOCK + "_NL: /\\n {0,4}/", "with any amount of indentation"),
        (BLOCK + '    | "p" _NL _NL\n_NL: /(\\n *)+/', "no newline comes straight after another"),
        (BLOCK + '    | "p" _NL " -" _NL\n_NL: /\\n */', "cannot start with a terminal's own blank"),
        (
            BLOCK + '    | "p" _NL _INDENT "b" _NL\n_NL: /\\n */',
            "_INDENT and _DEDENT do not pair up at line 2",
        ),
        (BLOCK + "_NL: /\\n */\n%ignore /\\s+/", "%ignore takes line breaks"),
        (BLOCK + '    | left "a" ")"\nleft: "("\n_NL: /\\n */', "the brackets do not pair up at line"),
        (BLOCK + "    | _OTHER\n_NL: /\\n */\n%declare _OTHER", "'_OTHER' is only declared at line 2"),
    ],
)
def test_refusals(grammar, message):
    with pytest.raises(ConstraintError, match=message):
        guiderail.compile(Grammar(grammar + DECLARE), BYTES)
