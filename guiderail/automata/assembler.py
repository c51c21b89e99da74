"""Expression tree to automaton, by Thompson's construction into flat code.

One pass, with no analysis: what is empty, dead or cheap to finish depends on the vocabulary, and a kernel
works it out far faster when the automaton is linked. This pass is most of a small constraint's compile
time, so it appends plain integers to one list and patches jumps in place.
"""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import Any

from guiderail.automata import opcodes as op
from guiderail.automata.automaton import Automaton, version_of
from guiderail.automata.charset import CharSet
from guiderail.automata.expression import (
    Besides,
    Break,
    Concat,
    Either,
    Expression,
    Graph,
    Repeat,
    Rule,
    Span,
    TerminalEnd,
    Unordered,
)
from guiderail.automata.fragment import Fragment, cut_out, whole
from guiderail.automata.names import (
    BYPASS_WIDTH,
    Distinct,
    Layout,
    Mark,
    Marker,
    Names,
    Quoted,
    Tokens,
    write_names,
)
from guiderail.automata.opcodes import CALL, CLASS, FAIL, FORK, JUMP, OPEN, UNBOUNDED
from guiderail.limits import DEFAULT_LIMITS, Limits

_UNROLLED = 8  # repeats of one character up to this count need no register
_TRIE_FROM = 12  # fewer literal options than this are cheaper to merge at run time


def assemble(expression: Expression, limits: Limits = DEFAULT_LIMITS) -> Automaton:
    try:
        return _Assembler(limits).finish(expression)
    except RecursionError:
        raise limits.exceeded("max_nesting", "the constraint's nesting") from None


class _Assembler:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.most_words = limits.max_automaton_size
        self.code: list[int] = []
        self.classes: dict[CharSet, int] = {}
        self.other_classes: dict[CharSet, dict[str, int]] = {}  # see `besides`
        self.calls: list[int] = []
        self.callees: dict[Expression, int] = {}
        self.called: list[Expression] = []
        self.in_region = False
        self.names: Names = []
        self.has_names = False
        self.end_count = 0

    def finish(self, root: Expression) -> Automaton:
        code = self.code
        self.rule(root)
        entries = []
        for callee in self.called:  # grows as rules call new ones
            entries.append(len(code))
            if isinstance(callee, Rule):
                self.named_rule(callee)
            elif isinstance(callee, Automaton):
                self.names += [(len(code) + position, name) for position, name in callee.names]
                self.has_names |= callee.has_names
                self.end_count += callee.has_terminal_ends
                self.paste(whole(callee))
            else:
                self.rule(callee)
        for operand in self.calls:
            code[operand] = entries[code[operand]]
        ends = list(accumulate(len(members.bounds) for members in self.classes))
        self.check_size(len(ends) + (ends[-1] if ends else 0))
        layout = f"<{3 + len(code) + len(ends)}i"
        version = version_of(has_names=self.has_names, has_terminal_ends=self.end_count > 0)
        parts = [struct.pack(layout, version, len(code), len(ends), *code, *ends)]
        parts += map(_packed_bounds, self.classes)
        if self.has_names:
            names = write_names(self.names)
            size = -(-len(names) // 4)
            self.check_size(size)
            parts += names.ljust(4 * size), size.to_bytes(4, "little")
        return Automaton(b"".join(parts))

    def check_size(self, more: int = 0) -> None:
        if len(self.code) + more > self.most_words:
            raise self.limits.exceeded("max_automaton_size", "the automaton's size")

    def rule(self, body: Expression) -> None:
        self.code.append(op.RULE)
        self.emit(body)
        self.code.append(op.RETURN)

    def named_rule(self, rule: Rule) -> None:
        """Emit a rule. One that is met in a second constraint is a constant, and is kept for pasting."""
        code, start = self.code, len(self.code)
        fragment = rule.assembled
        if isinstance(fragment, Fragment):
            self.paste(fragment)
            return
        had_names, self.has_names = self.has_names, False
        end_count = self.end_count
        self.rule(rule.body)
        if not self.has_names and self.end_count == end_count:  # a fragment has no names, and no format
            rule.assembled = cut_out(code, start, list(self.classes), self.called) if fragment else True
        self.has_names |= had_names

    def paste(self, fragment: Fragment) -> None:
        code, start = self.code, len(self.code)
        code += fragment.code
        for offset in fragment.jumps:
            code[start + offset] += start
        for members, offsets in fragment.classes:
            number = self.class_number(members)
            for offset in offsets:
                code[start + offset] = number
        for offset, callee in fragment.calls:
            code[start + offset] = self.callee_number(callee, start + offset)
        self.check_size()

    def emit(self, expression: Expression) -> None:
        _EMITTERS[type(expression)](self, expression)

    def land(self, operands: list[int]) -> None:
        """Point the jumps whose operands these are at the next instruction."""
        code = self.code
        here = len(code)
        for operand in operands:
            code[operand] = here
        if here > self.most_words:
            self.check_size()

    def class_number(self, members: CharSet) -> int:
        return self.classes.setdefault(members, len(self.classes))

    def literal(self, text: str) -> None:
        self.code += map(ord, text)

    def character(self, members: CharSet) -> None:
        bounds = members.bounds
        if len(bounds) == 2 and bounds[1] - bounds[0] == 1:
            self.code.append(bounds[0])
        else:
            self.code += (CLASS, self.classes.setdefault(members, len(self.classes)))

    def tokens(self, node: Tokens) -> None:
        self.has_names = True
        self.names.append((len(self.code), node))
        self.code += (op.TOKEN, 0, 0)

    def marker(self, node: Marker) -> None:
        code = self.code
        self.has_names = True
        self.names.append((len(code), node))
        self.check_size(len(node.text))
        for letter, has_bypass in zip(node.text, node.bypasses(), strict=True):
            if has_bypass:
                after = len(code) + BYPASS_WIDTH
                code += (FORK, after, op.TOKEN, 0, 0, JUMP, after)
            code.append(ord(letter))

    def mark(self, node: Mark) -> None:
        self.has_names = True
        self.names.append((len(self.code), node))
        self.code.append(op.BREAK if isinstance(node, Layout) else ord(node.sign))

    def token_end(self, _: Break) -> None:
        self.has_names = True
        self.code.append(op.BREAK)

    def terminal_end(self, node: TerminalEnd) -> None:
        self.end_count += 1
        self.code += (op.TERMINAL_END, node.kind, node.charge)

    def callee_number(self, callee: Expression, operand: int) -> int:
        """Return a callee's place in `called`, which `operand` is to hold until its position is known."""
        number = self.callees.setdefault(callee, len(self.called))
        if number == len(self.called):
            self.called.append(callee)
        self.calls.append(operand)
        return number

    def call(self, callee: Expression) -> None:
        self.code += (CALL, self.callee_number(callee, len(self.code) + 1))

    def concat(self, node: Concat) -> None:
        code, callees = self.code, self.callees
        for part in node.parts:
            if type(part) is str:
                code += map(ord, part)
            elif type(part) is Rule and part in callees:  # the commonest part by far, so `call` is inlined
                self.calls.append(len(code) + 1)
                code += (CALL, callees[part])
            else:
                _EMITTERS[type(part)](self, part)
        if len(code) > self.most_words:
            self.check_size()

    def either(self, node: Either) -> None:
        code = self.code
        options = node.options
        ends: list[int] = []
        if len(options) >= _TRIE_FROM:
            words = sorted({option for option in options if type(option) is str})
            options = [option for option in options if type(option) is not str]
            if words:
                code += (FORK, 0)
                fork = len(code) - 1
                self.trie(words, ends)
                code[fork] = len(code)
        for option in options[:-1]:
            code += (FORK, 0)
            fork = len(code) - 1
            _EMITTERS[type(option)](self, option)
            code += (JUMP, 0)
            code[fork] = len(code)
            ends.append(len(code) - 1)
        if options:
            self.emit(options[-1])
        else:
            code.append(FAIL)
        self.land(ends)

    def trie(self, words: list[str], ends: list[int]) -> None:
        """Emit sorted, distinct words with their prefixes shared. Each jumps out by an operand in `ends`."""
        code = self.code
        pending = [
            (0, len(words), 0, 0)
        ]  # a range of words, the length they share, the fork that leads there
        while pending:
            start, stop, depth, fork = pending.pop()
            if fork:
                code[fork] = len(code)
            word = words[start]
            while stop - start > 1:
                last = words[stop - 1]
                shared = depth
                while shared < len(word) and word[shared] == last[shared]:
                    shared += 1
                code += map(ord, word[depth:shared])
                depth = shared
                split = start + 1 if depth == len(word) else _branch_end(words, start, stop, depth)
                code += (FORK, 0)
                pending.append((split, stop, depth, len(code) - 1))
                stop = split
            code += map(ord, word[depth:])
            code += (JUMP, 0)
            ends.append(len(code) - 1)

    def repeat(self, node: Repeat) -> None:
        code = self.code
        body, least, most = node.body, node.least, node.most
        start = len(code)
        if most is None and least == 0:
            code += (FORK, 0)
            self.emit(body)
            code += (JUMP, start)
            self.land([start + 1])
        elif most is None and least == 1:
            self.emit(body)
            code += (FORK, start)
        elif most is not None and most < least:
            code.append(FAIL)
        elif most is not None and most <= (_UNROLLED if type(body) is CharSet else 1):
            skips = []
            for turn in range(most):
                if turn >= least:
                    code += (FORK, 0)
                    skips.append(len(code) - 1)
                self.emit(body)
            self.land(skips)
        elif self.in_region:
            self.call(node)
        else:
            self.open_region(op.LOOP, least, most)
            self.emit(body)
            code.append(op.AGAIN)
            self.close_region(start)

    def open_region(self, opcode: int, least: int, most: int | None) -> None:
        # No output is two billion repeats long, so cutting a larger bound down changes no reachable state.
        most = UNBOUNDED if most is None else min(most, UNBOUNDED - 1)
        self.code += (opcode, min(least, UNBOUNDED - 1), most, 0)
        self.in_region = True

    def close_region(self, start: int) -> None:
        self.land([start + op.EXIT])
        self.in_region = False

    def graph(self, node: Graph) -> None:
        if not node.edges or (node.most or 0) < 0:
            self.code.append(FAIL)
        elif node.most is None:
            self.paths(node, ())
        elif self.in_region:
            self.call(node)
        else:
            self.bounded_paths(node, op.TICKS, node.most)

    def span(self, node: Span) -> None:
        self.has_names = True
        if self.in_region:
            self.call(node)
        else:
            unit = op.CUT_TOKENS if node.is_cut else op.TOKENS
            self.bounded_paths(node.graph, unit, min(node.tokens, op.MOST_TOKENS))

    def bounded_paths(self, node: Graph, unit: int, most: int) -> None:
        start = len(self.code)
        self.open_region(op.BOUND, unit, most)
        self.paths(node, (op.TICK if unit == op.TICKS else op.SPEND,))
        self.code.append(op.LEAVE)
        self.close_region(start)

    def paths(self, node: Graph, after_edge: tuple[int, ...]) -> None:
        code = self.code
        accepting = set(node.accepting)
        positions = []
        jumps = []  # operands that hold a state's number until its position is known
        ends = []
        for state, edges in enumerate(node.edges):
            positions.append(len(code))
            if state in accepting:
                code += (FORK if edges else JUMP, 0)
                ends.append(len(code) - 1)
            elif not edges:
                code.append(FAIL)
            left = len(edges)
            for label, target in edges:
                left -= 1
                if label == "":
                    code += (FORK if left else JUMP, target)
                    jumps.append(len(code) - 1)
                    continue
                if left:
                    code += (FORK, 0)
                fork = len(code) - 1
                _EMITTERS[type(label)](self, label)
                code += (*after_edge, JUMP, target)
                jumps.append(len(code) - 1)
                if left:
                    code[fork] = len(code)
        for operand in jumps:
            code[operand] = positions[code[operand]]
        self.land(ends)

    def unordered(self, node: Unordered) -> None:
        code = self.code
        if not node.members or (node.most is not None and node.most < max(node.least, 0)):
            if node.least > 0 or (node.most or 0) < 0:
                code.append(FAIL)
            return
        if self.in_region:
            self.call(node)
            return
        start = len(code)
        self.open_region(op.SET, node.least, node.most)
        code.append(0)
        self.emit(node.separator)
        code[start + op.CHOOSER] = len(code)
        code.append(op.CHOOSE)
        for member, presence in node.members:
            header = len(code)
            code += (op.MEMBER, presence, 0)
            self.emit(member)
            code.append(op.MEMBER_END)
            code[header + op.NEXT_MEMBER] = len(code)
        self.close_region(start)

    def besides(self, node: Besides) -> None:
        """Emit the words' trie. At each node a text may end (unless a word does), go on, or part from it."""
        code = self.code
        alphabet = node.alphabet
        words = sorted(set(node.words))
        # For a trie node's children, the class of all other characters. Objects' keys share most of these.
        others = self.other_classes.setdefault(alphabet, {})
        if outside := {one for one in set("".join(words)) if ord(one) not in alphabet}:
            words = [word for word in words if outside.isdisjoint(word)]

        # The ways out come first, so that every node of the trie can name them with no patching.
        code += (JUMP, 0)
        entry = len(code) - 1
        parted = len(code)
        self.emit(Repeat(alphabet) if node.rest is None else node.rest)
        end = len(code)
        code += (JUMP, 0)
        escape = len(code)
        if node.escape is not None:
            self.emit(node.escape)
            code += (JUMP, parted)
        end_or_escape = len(code)
        code += (FORK, escape, JUMP, end) if node.escape is not None else (JUMP, end)

        base = others[""] = self.class_number(alphabet)
        # A range of words, its depth, and the operand and the letter that lead to it.
        pending = [(0, len(words), 0, entry, "")]
        while pending:
            start, stop, depth, operand, letter = pending.pop()
            code[operand] = len(code)
            code += map(ord, letter)
            if stop - start == 1:
                next_letter = len(code) - 1
                for letter in words[start][depth:]:
                    if letter not in others:
                        others[letter] = self.class_number(_without(alphabet, letter))
                    next_letter += 10
                    code += (
                        FORK, end_or_escape, FORK, next_letter, OPEN, others[letter], base, JUMP, parted,
                        ord(letter),
                    )  # fmt: skip
                depth = len(words[start])
            if start < stop and len(words[start]) == depth:
                start += 1
                if node.escape is not None:
                    code += (FORK, escape)
            else:
                code += (FORK, end_or_escape)
            letters = ""
            while start < stop:
                split = _branch_end(words, start, stop, depth)
                letters += words[start][depth]
                code += (FORK, 0)
                pending.append((start, split, depth + 1, len(code) - 1, letters[-1]))
                start = split
            if letters not in others:
                others[letters] = self.class_number(_without(alphabet, letters))
            code += (OPEN, others[letters], base, JUMP, parted)
            if len(code) > self.most_words:
                self.check_size()
        self.land([end + 1])


def _branch_end(words: list[str], start: int, stop: int, depth: int) -> int:
    """Return the first of the sorted words that differs from `words[start]` at `depth`."""
    word = words[start]
    if word[depth] == words[stop - 1][depth]:
        return stop
    return bisect_left(words, word[:depth] + chr(ord(word[depth]) + 1), start, stop)


@lru_cache(maxsize=4096)
def _without(alphabet: CharSet, letters: str) -> CharSet:
    return alphabet - CharSet.of(letters)


@lru_cache(maxsize=4096)
def _packed_bounds(members: CharSet) -> bytes:
    return struct.pack(f"<{len(members.bounds)}i", *members.bounds)


_EMITTERS: dict[type, Callable[[_Assembler, Any], None]] = {
    str: _Assembler.literal,
    CharSet: _Assembler.character,
    Concat: _Assembler.concat,
    Either: _Assembler.either,
    Repeat: _Assembler.repeat,
    Rule: _Assembler.call,
    Graph: _Assembler.graph,
    Unordered: _Assembler.unordered,
    Besides: _Assembler.besides,
    Tokens: _Assembler.tokens,
    Marker: _Assembler.marker,
    Distinct: _Assembler.mark,
    Quoted: _Assembler.mark,
    Layout: _Assembler.mark,
    Span: _Assembler.span,
    Break: _Assembler.token_end,
    TerminalEnd: _Assembler.terminal_end,
    Automaton: _Assembler.call,
}
