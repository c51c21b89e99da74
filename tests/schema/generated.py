"""Random schemas and values over a few names and numbers, so that keywords collide and values often match."""

NAMES = ["a", "b", "ab", "x1", 'q"']
TEXTS = ["", "a", "b", "ab", "ba", "x1", "abc", "é", "2024-02-29", "a@b"]
NUMBERS = [-2, -1, 0, 1, 2, 3, 4, 6, 0.5, 1.5, -0.25, 10]
PATTERNS = ["^a", "b$", r"\d", "^.$", "^[ab]*$", "^(?!a)"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
DRAFTS = [
    "http://json-schema.org/draft-04/schema#",
    "http://json-schema.org/draft-07/schema#",
    "https://json-schema.org/draft/2020-12/schema",
    "https://json-schema.org/draft/2020-12/schema",
]


def random_value(rng, depth=2):
    kind = rng.randrange(7 if depth else 4)
    if kind < 4:
        return rng.choice([[None, True, False], TEXTS, NUMBERS, NUMBERS][kind])
    if kind == 4:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {name: random_value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}


def random_schema(rng):
    address = rng.choice(DRAFTS)
    maker = _Maker(rng, draft=4 if "04" in address else 7 if "07" in address else 2020)
    return {"$schema": address, **maker.schema(3, may_recur=False)}


class _Maker:
    def __init__(self, rng, draft):
        self.rng = rng
        self.draft = draft
        self.family = rng.choice([self.object_keywords, self.array_keywords, None])

    def subschema(self, depth, may_recur):
        roll = self.rng.random()
        if roll < 0.08 and self.draft > 4:
            return roll < 0.03
        if roll < 0.13 and may_recur:
            return {"$ref": "#"}
        return self.schema(depth, may_recur)

    def schema(self, depth, may_recur):
        rng = self.rng
        schema = {}
        for _ in range(rng.choice([1, 1, 2, 2, 3])):
            groups = [self.scalar_keywords]
            if depth:
                nested = [self.family] * 2 if self.family else [self.object_keywords, self.array_keywords]
                groups += [self.applicators, *nested]
            makers = rng.choice(groups)(depth - 1, may_recur)
            keyword = rng.choice(list(makers))
            made = makers[keyword]()
            schema |= made if keyword.startswith("+") else {keyword: made}
        return schema

    def scalar_keywords(self, depth, may_recur):
        rng = self.rng

        def exclusive(end):
            bound = rng.choice(NUMBERS)
            flag = f"exclusive{end.title()}"
            return {end: bound, flag: True} if self.draft == 4 else {flag: bound}

        return {
            "type": lambda: rng.sample(TYPES, rng.randint(1, 3)),
            "+type": lambda: {"type": rng.choice(TYPES)},
            "+plain type": lambda: {"type": rng.choice(TYPES[:5])},
            "enum": lambda: [random_value(rng, 1) for _ in range(rng.randint(1, 4))],
            "const": lambda: random_value(rng, 1),
            "minimum": lambda: rng.choice(NUMBERS),
            "maximum": lambda: rng.choice(NUMBERS),
            "+exclusive": lambda: exclusive(rng.choice(["minimum", "maximum"])),
            "multipleOf": lambda: rng.choice([1, 2, 3, 0.5, 1.5]),
            "minLength": lambda: rng.randrange(3),
            "maxLength": lambda: rng.randrange(3),
            "pattern": lambda: rng.choice(PATTERNS),
            "format": lambda: rng.choice(["date", "email"]),
            "required": lambda: rng.sample(NAMES, rng.randint(1, 2)),
        }

    def object_keywords(self, depth, may_recur):
        rng = self.rng

        def some(keys, make):
            return {key: make() for key in rng.sample(keys, rng.randint(1, 2))}

        def member():
            return self.subschema(depth, True)

        def simple():
            return {
                "required": rng.sample(NAMES, 1),
                "properties": some(NAMES, lambda: self.schema(0, False)),
            }

        lists, schemas = ["dependentRequired", "dependentSchemas"] if self.draft > 7 else ["dependencies"] * 2
        return {
            "properties": lambda: some(NAMES, member),
            "+closed": lambda: {"properties": some(NAMES, member), "additionalProperties": False},
            "required": lambda: rng.sample(NAMES, rng.randint(1, 2)),
            "additionalProperties": member,
            "patternProperties": lambda: some(PATTERNS, member),
            "propertyNames": lambda: rng.choice([{"maxLength": 1}, {"pattern": "^a"}, {"enum": NAMES[:3]}]),
            "minProperties": lambda: rng.randrange(4),
            "maxProperties": lambda: rng.randrange(4),
            "+lists": lambda: {lists: some(NAMES, lambda: rng.sample(NAMES, 1))},
            "+schemas": lambda: {schemas: some(NAMES, lambda: self.subschema(depth, may_recur))},
            "+conditions": lambda: {"allOf": [{"if": simple(), "then": simple()} for _ in range(7)]},
            "unevaluatedProperties": lambda: rng.choice([False, member()]),
        }

    def array_keywords(self, depth, may_recur):
        rng = self.rng

        def item():
            return self.subschema(depth, True)

        prefix, rest = ["prefixItems", "items"] if self.draft > 7 else ["items", "additionalItems"]
        return {
            "items": lambda: self.schema(depth, True),
            "+prefix": lambda: {prefix: [item() for _ in range(rng.randint(1, 2))]},
            "+tuple": lambda: {prefix: [item()], rest: item()},
            "minItems": lambda: rng.randrange(4),
            "maxItems": lambda: rng.randrange(4),
            "contains": item,
            "+counted": lambda: {
                "contains": item(),
                rng.choice(["minContains", "maxContains"]): rng.randrange(3),
            },
            "+watched": lambda: {"uniqueItems": True},
            "+unique": lambda: {"uniqueItems": True, "items": {"enum": [1, 2, "a", True, [1]]}},
            "unevaluatedItems": lambda: rng.choice([False, item()]),
        }

    def applicators(self, depth, may_recur):
        rng = self.rng

        def branch():
            return self.subschema(depth, may_recur)

        def branches():
            return [branch() for _ in range(rng.randint(2, 3))]

        return {
            "allOf": branches,
            "anyOf": branches,
            "oneOf": branches,
            "not": branch,
            "+if": lambda: {
                word: branch() for word in ["if", *rng.sample(["then", "else"], rng.randint(1, 2))]
            },
        }
