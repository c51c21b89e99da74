"""Write a store and a snapshot: `python -m tests.formats.make_fixtures tests/formats NAME`.

Add to `FIXTURES`, and run it, for each new format version or kind of record. Released files are never written
again: every later version must open them as they are.
"""

import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from guiderail import Choice, Grammar, JsonSchema, Regex, StructuralTag, Vocabulary
from guiderail.constraints import ShapedReply
from guiderail.replies.format import ReplyFormat
from guiderail.replies.known import HERMES
from guiderail.replies.shape import Shape
from guiderail.replies.tools import read_offer
from guiderail.store.snapshot import publish, snapshot_pieces
from guiderail.store.store import Store
from harness.stored import save

VOCABULARY = Vocabulary.from_tokens(
    [*(bytes([byte]) for byte in range(256)), None, b"42", b".2", b"yes", b'":', b"()", "é".encode(), None],
    eos_ids=[256],
)
SCHEMA = """{"type": "object", "properties": {"a": {"type": "integer"},
"b": {"type": "string", "maxLength": 2}}, "required": ["a"], "additionalProperties": false}"""

# Each constraint, a text that it accepts, and one that it does not. Add to these only with a new version.
CASES = [
    (Regex(r"([0-9]*)?\.?[0-9]*"), "42.2", "4.2.2"),
    (Regex("[a-zé]{2,300}"), "café", "é"),
    (Choice(["yes", "no"]), "yes", "ye"),
    (JsonSchema(SCHEMA), '{"a": 42, "b": "é"}', '{"a": 42, "b": "abc"}'),
    (JsonSchema(SCHEMA, any_order=True, compact=True), '{"b":"","a":1}', '{"b":""}'),
    (Grammar('start: "(" start* ")"'), "(()())", "(()"),
]
# The records of version 1 that have tokens in them: a vocabulary's controls, and automata that name them.
CONTROLLED = Vocabulary.from_tokens(VOCABULARY.tokens, VOCABULARY.eos_ids, {256: "<end>", 263: "<tool_call>"})
TAG = """{"type": "tag", "begin": {"type": "token", "token": "<tool_call>"},
"content": {"type": "any_tokens", "max_tokens": 2}, "end": "!"}"""
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": 42}}\n</tool_call>'
REPLY = Shape(
    format=ReplyFormat(calls=HERMES), offer=read_offer([{"name": "f", "parameters": json.loads(SCHEMA)}])
)
TOKEN_CASES = [
    (StructuralTag(TAG), "<tool_call>ab!", "<tool_call>abc!"),
    (ShapedReply(REPLY.to_json()), f"So: {CALL}", CALL.replace("42", "4.2")),
]
# Automata that pause where a terminal ends, with tokens and without, and one that names a unique array.
NAMES = 'start: NAME NAME\nNAME: /[a-z]+/\n%ignore " "'
PAUSE_CASES = [
    (Grammar(NAMES), "ab", "a"),
    (Grammar(NAMES, longest_match=True), "a b", "ab"),
    (Grammar(NAMES.replace("NAME NAME", "<tool_call> NAME NAME")), "<tool_call>ab", "ab"),
    (JsonSchema('{"type": "array", "items": {"type": "integer"}, "uniqueItems": true}'), "[4, 42]", "[4, 4]"),
]
# Automata with a leading member, and with a terminal that can trap a text; and a source that is `exact`.
LOOSE = '{"properties": {"a": {"const": 1}, "b": {"const": 2}, "c": {"const": 3}}, "required": ["b", "c"]}'
ORDER_CASES = [
    (JsonSchema(LOOSE), '{"b":2,"a":1,"c":3}', '{"c":3,"b":2}'),
    (JsonSchema(LOOSE, exact=True), '{"b":2,"c":3,"d":4}', '{"b":2}'),
    (Grammar('start: /[a-z]+/ "end" | "1"', longest_match=True), "1", "aend"),
]
# The masks of revision 3, in which a longest-match grammar keeps its readings apart inside a tag.
READINGS = {"type": "grammar", "grammar": '%llguidance {}\nstart: "a" /b(ca)?/ | "abc"'}
READING_CASES = [
    (StructuralTag(json.dumps({"begin": "<", "content": READINGS, "end": ">"})), "<abc>", "<abca>"),
    *CASES[-3:],
    *TOKEN_CASES,
    *ORDER_CASES,
]
FIXTURES = {
    "v1": (VOCABULARY, CASES),
    "v1-tokens": (CONTROLLED, TOKEN_CASES),
    "v1-pauses": (CONTROLLED, PAUSE_CASES),
    "v1-order": (CONTROLLED, ORDER_CASES),
    "v1-readings": (CONTROLLED, READING_CASES),
}


def write_fixtures(folder, name):
    vocabulary, cases = FIXTURES[name]
    (folder / "store").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, closing(Store.open(scratch, 2**30)) as store:
        for constraint, _, _ in cases:
            save(store, constraint, vocabulary, 24)
        publish(snapshot_pieces(store), folder / "constraints.snapshot")
        store.database.compact()
        for file in ("store.mdb", "store.format"):
            shutil.copy(Path(scratch, file), folder / "store")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        write_fixtures(Path(sys.argv[1], name), name)
