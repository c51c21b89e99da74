"""Grammars in llguidance's and xgrammar's dialects, each with texts that it takes and that it refuses."""

LLGUIDANCE = [
    ('start: "a"{2} "b"{,1} "c"{1,} x{1,2}\nx: "d"', ["aacd", "aabccdd"], ["acd", "aabbcd", "aacddd"]),
    ('start: MY-WORD my-end\nMY-WORD: ("a" | ""){2} "b"\nmy-end: "!" | ""', ["b", "aab!"], ["aaab"]),
    ('start: "[" (x | %json {"const": "}"}) "]"\nx: %json\n{"type": "null"}', ["[null]", '["}"]'], ["[1]"]),
    ('start: "f" %json {"enum": [12]} ";"\n%ignore " "', ["f 12 ;", "f12;"], ["f 1 2;"]),
    ('start: W\nW: /[a-c]+/ & ~/.*b/ & /../ | "z"', ["ba", "z"], ["ab", "a", "zz"]),
    ('start: W\nW: "<" (/[ab]/ & ~"a")+ ">"', ["<bb>"], ["<>", "<ab>"]),
    ('start: Q\nQ: %regex {"substring_chars": "abcab"}', ["bca", "ab", "cab"], ["ac", "abca b", "aba"]),
    ('start: "<" Q ">"\nQ: %regex {"substring_chunks": ["ab", "c", "ab"]}', ["<cab>", "<>"], ["<bc>"]),
    ('start: Q\nQ: %regex {"substring_words": "no, not now"}', [", not", "not now"], ["no not", "ot"]),
    ('start: x "!"\nx[lazy]: /.*;/', ["a;!"], ["a;b;!"]),
    ('start: x "!"\nx[capture="n", suffix=END]: /[a-z]*/\nEND: /[0-9]/', ["ab1!"], ["ab!", "a12!"]),
    ('start: x "<e>" "!"\nx[stop="<e>", stop_capture="s"]: /.*/', ["a<<e>!"], ["a<e>b<e>!"]),
    ("%llguidance {}\nstart: /[[:alpha:]&&[^b]]+/", ["aZ"], ["b", "a]", ":"]),
    (r"start: /[[:digit:]x]\x{e9}\pL\p{Greek}/", ["1éaπ", "xéaπ"], [":éaπ"]),
    (
        '%llguidance {"no_forcing": true}\n' + r'start: "\/\ud83d\ude00" /a(?i)b\/|c/',
        ["/😀aB/", "/😀C"],
        ["/😀Ab/"],
    ),
]
LARK = [
    ('start: NAME "=" string\n%import python (NAME, string)', ["é='a'", 'a=r"""b"""'], ["1='a'"]),
    ('start: "a" "b"\n%import unicode.WS_INLINE\n%ignore WS_INLINE', ["a\xa0b"], ["a\nb"]),
    ("start: r\n%import lark.rule -> r", ['a:"b"|c'], ["A:b"]),
    ('start: "a"\n  // why\n\n  | "b" \\\n "c" # more\n  # last', ["a", "bc"], ["b"]),
]
XGRAMMAR = [
    ('root ::= ((a "!"))\na ::= ("" | ("x" a)) (=("!"))', ["!", "xx!"], ["x"]),
    ('root ::= "a"{2, -1}', ["aa", "aaaa"], ["a"]),
    (r"root ::= [\x4e00-\x9fff]+", ["漢字"], ["N", "0", "f"]),
    ('root ::= x "!"\nx[lazy] ::= [a-z;]* ";"', ["a;!"], ["a;b;!"]),
    (r'root ::= Regex("[a-c]\\d{2}") "."', ["b12."], ["b1."]),
    (
        'root ::= TagDispatch(("<a>", a), loop_after_dispatch=true, excludes=("no"))\na ::= [0-9] "</a>"',
        ["hi", "x<a>1</a>y<a>2</a>"],
        ["<a>x", "say no"],
    ),
]
