"""The prompts and constraints of the load benchmark."""

import random

DENSE_REGEX = r"[^\n]{1,500}"

_HEROES = ["the miller", "a sailor", "the old queen", "two brothers", "a young doctor", "the last baker"]
_PLACES = ["by the river", "in the north", "under the hill", "near the harbour", "on the moor", "in town"]


def story_prompt(rng):
    """About ten tokens. They differ from the first on, so that streams share no prefill."""
    return f"{rng.randrange(1000, 2000)}: {rng.choice(_HEROES)} lived {rng.choice(_PLACES)}, and"


def _record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


# The strings are bounded, so that no engine's figure is that of a small model rambling in one of them.
CUSTOMER_SCHEMA = _record(
    full_name={"type": "string", "maxLength": 24},
    age={"type": "integer", "minimum": 0, "maximum": 120},
    occupation={"type": "string", "maxLength": 24},
    is_subscribed={"type": "boolean"},
    account_type={"enum": ["personal", "business", "enterprise"]},
    address=_record(
        city={"type": "string", "maxLength": 20}, postal_code={"pattern": "^[0-9]{5}$", "type": "string"}
    ),
)
STORY_SCHEMA = _record(title={"type": "string"}, story={"type": "string"})
CUSTOMER_PROMPTS = [
    "Maria Lopez, 34, is a nurse in Austin, 73301, with a personal subscription. As JSON:\n",
    "The architect Tom Becker of Berlin 10115 is 58 and cancelled his business account. As JSON:\n",
]


def unseen_schema(rng: random.Random, depth=0):
    """A record of 6 to 12 properties, with names and bounds that no earlier schema had."""
    kinds = [
        lambda: {"type": "string"},
        lambda: {"type": "string", "maxLength": rng.randrange(10, 200)},
        lambda: {"type": "string", "format": rng.choice(["date", "email", "uuid", "date-time"])},
        lambda: {"type": "string", "pattern": f"^[A-Z]{{{rng.randrange(2, 5)}}}-[0-9]+$"},
        lambda: {"type": "integer", "minimum": 0, "maximum": rng.randrange(10, 100_000)},
        lambda: {"type": ["number", "null"]},
        lambda: {"type": "boolean"},
        lambda: {"enum": [f"kind_{rng.randrange(10_000)}" for _ in range(4)]},
        lambda: {"type": "array", "items": {"type": "string"}, "maxItems": rng.randrange(2, 9)},
    ]
    if not depth:
        kinds.append(lambda: unseen_schema(rng, depth + 1))
    names = [f"field_{rng.randrange(10**6)}" for _ in range(rng.randint(6, 12))]
    return _record(**{name: rng.choice(kinds)() for name in names}) | {"required": names[::2]}
