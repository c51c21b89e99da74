"""Each engine behind the same three calls, used in the fastest way that its documentation offers.

`compile(kind, source)` returns the compiled constraint, and `start(compiled)` returns the engine's own bound
methods (fill, its arguments, advance), so that no wrapper is timed. `size` is the saved form's bytes.
"""

import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np


class Engine:
    def __init__(self, vocabulary, tokenizer_path):
        self.vocabulary = vocabulary
        self.out = np.zeros((len(vocabulary) + 31) // 32, np.int32)

    def size(self, compiled):
        return None


class Copy(Engine):
    """The floor: copy one mask, and make one call that does nothing."""

    def compile(self, kind, source):
        return np.ones_like(self.out)

    def start(self, compiled):
        return self.out.data.__setitem__, (slice(None), compiled.data), int


class Guiderail(Engine):
    def compile(self, kind, source):
        import guiderail

        exact = partial(guiderail.JsonSchema, exact=True)  # the corpus's instances have undeclared keys
        makers = {"regex": guiderail.Regex, "schema": exact, "grammar": guiderail.Grammar}
        return guiderail.compile(makers.get(kind, guiderail.StructuralTag)(source), self.vocabulary)

    def start(self, compiled):
        cursor = compiled.cursor()
        return cursor.fill_mask, (self.out,), cursor.advance

    def size(self, compiled):
        return len(compiled.automaton.to_bytes())


class GuiderailWithBudget(Guiderail):
    def start(self, compiled):
        cursor = compiled.cursor(16_384)
        return cursor.fill_mask, (self.out,), cursor.advance


class GuiderailLongestMatch(Guiderail):
    def compile(self, kind, source):
        import guiderail

        return guiderail.compile(guiderail.Grammar(source, longest_match=True), self.vocabulary)


class Llguidance(Engine):
    def __init__(self, vocabulary, tokenizer_path):
        super().__init__(vocabulary, tokenizer_path)
        from llguidance import LLMatcher, LLTokenizer

        self.matcher = LLMatcher
        tokenizer = json.loads(Path(tokenizer_path).read_bytes())
        if tokenizer["decoder"]["type"] == "Metaspace":  # which llguidance knows only in this other form
            replace = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
            tokenizer["decoder"] = {"type": "Sequence", "decoders": [replace, {"type": "ByteFallback"}]}
        self.general = LLTokenizer(
            json.dumps(tokenizer), n_vocab=len(vocabulary), eos_token=vocabulary.eos_ids[0]
        )
        self.json = self.general.with_slices(LLTokenizer.json_slices())
        self.target = (self.out.ctypes.data, self.out.nbytes)

    def compile(self, kind, source):
        if kind == "schema":
            matcher = self.matcher(self.json, self.matcher.grammar_from_json_schema(source), log_level=0)
        else:
            read = self.matcher.grammar_from_regex if kind == "regex" else self.matcher.grammar_from_lark
            matcher = self.matcher(self.general, read(source), log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher

    def start(self, compiled):
        compiled.reset()  # keeps the lexer's cache, which a new matcher would not
        return compiled.unsafe_compute_mask_ptr, self.target, compiled.consume_token


class Xgrammar(Engine):
    is_dynamic = False

    def __init__(self, vocabulary, tokenizer_path):
        super().__init__(vocabulary, tokenizer_path)
        import xgrammar

        self.matcher = xgrammar.GrammarMatcher
        tokens = [token or b"" for token in vocabulary.tokens]
        info = xgrammar.TokenizerInfo(tokens, stop_token_ids=list(vocabulary.eos_ids))
        self.compiler = xgrammar.GrammarCompiler(
            info, max_threads=1, enable_dynamic_compilation=self.is_dynamic
        )
        self.bitmask = xgrammar.allocate_token_bitmask(1, len(vocabulary))
        self.from_lark = getattr(xgrammar.Grammar, "from_lark", None)

    def compile(self, kind, source):
        if kind == "schema":
            return self.compiler.compile_json_schema(json.dumps(source), strict_mode=False)
        if kind == "regex":
            return self.compiler.compile_regex(source)
        if kind == "tag":
            return self.compiler.compile_structural_tag(source)
        return self.compiler.compile_grammar(self.from_lark(source))

    def start(self, compiled):
        matcher = self.matcher(compiled)
        return matcher.fill_next_token_bitmask, (self.bitmask,), matcher.accept_token

    def size(self, compiled):
        return None if self.is_dynamic else len(compiled.serialize_json())


class XgrammarDynamic(Xgrammar):
    is_dynamic = True


class Glrmask(Engine):
    strategy = "AUTO"

    def __init__(self, vocabulary, tokenizer_path):
        super().__init__(vocabulary, tokenizer_path)
        import glrmask

        self.grammar = glrmask.Grammar
        self.mask_strategy = getattr(glrmask.MaskStrategy, self.strategy)
        tokens = {token_id: token for token_id, token in enumerate(vocabulary.tokens) if token}
        self.tokens = glrmask.Vocab.from_id_to_bytes(tokens)

    def compile(self, kind, source):
        if kind == "regex":
            source = "start: TEXT\nTEXT: /" + source.replace("/", r"\/") + "/"
        grammar = (
            self.grammar.from_json_schema(source) if kind == "schema" else self.grammar.from_lark(source)
        )
        return grammar.compile(self.tokens, mask_strategy=self.mask_strategy)

    def start(self, compiled):
        state = compiled.start()
        return state.fill_mask, (self.out,), state.commit_token

    def size(self, compiled):
        return len(compiled.save())


class GlrmaskFastCompile(Glrmask):
    strategy = "FAST_COMPILE"


class OutlinesCore(Engine):
    def __init__(self, vocabulary, tokenizer_path):
        super().__init__(vocabulary, tokenizer_path)
        import outlines_core

        self.outlines = outlines_core
        ids = {}
        for token_id, token in enumerate(vocabulary.tokens):
            if token:
                ids.setdefault(token, []).append(token_id)
        self.tokens = outlines_core.Vocabulary(vocabulary.eos_ids[0], ids)
        self.target = (self.out.ctypes.data, self.out.size, self.out.itemsize)

    def compile(self, kind, source):
        if kind == "schema":
            source = self.outlines.json_schema.build_regex_from_schema(json.dumps(source))
        return self.outlines.Index(source, self.tokens)

    def start(self, compiled):
        guide = self.outlines.Guide(compiled)
        return guide.write_mask_into, self.target, lambda token_id: guide.advance(token_id, False)

    def size(self, compiled):
        return len(pickle.dumps(compiled))


BUDGETED = "guiderail, with a budget"
ENGINES = {
    "guiderail": Guiderail,
    BUDGETED: GuiderailWithBudget,
    "guiderail, longest match": GuiderailLongestMatch,
    "llguidance": Llguidance,
    "xgrammar": Xgrammar,
    "xgrammar, dynamic": XgrammarDynamic,
    "glrmask": Glrmask,
    "glrmask, fast compile": GlrmaskFastCompile,
    "outlines-core": OutlinesCore,
    "copying one mask": Copy,
}
