"""The listing in docs/engine.md is the real automaton of that page's grammar."""

import json
import re
from pathlib import Path

from guiderail.automata import opcodes

PAGE = (Path(__file__).parents[2] / "docs" / "engine.md").read_text()


def test_the_listing_has_the_real_instructions_and_costs():
    example = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], example)
    engine, words = example["cursor"]._engine, []
    for position, name, operand, cost in re.findall(
        r'^ ?(\d+) {8}(\w+|".") ?(\d*) +(\d+)', PAGE, re.MULTILINE
    ):
        assert int(position) == len(words)
        assert int(cost) == engine.table("positions")["cost"][len(words)]
        words.append(getattr(opcodes, name) if name.isalpha() else ord(json.loads(name)))
        words += [int(operand)] if operand else []
    assert words == engine.table("code").tolist()
