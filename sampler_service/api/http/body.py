"""Reads a request's JSON body into a model of its fields, by one rule at every level.

Null means unset, and so do the values that a model lists in `unset_by`. A field that a model does not declare
is passed over, and named in `ignored_fields`. It is refused instead if passing it over could make a wrong
reply look like a success:

- it asks for a constraint, or holds a field that does at any depth (see `field_names.py`);
- it is a misspelling of a known name;
- the model lists it as `unsupported`, and its value asks for something.

One refusal names all the faults of a body.
"""

from __future__ import annotations

import json
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from sampler_service.api.http.field_names import (
    CONSTRAINT_NAMES,
    Spellings,
    asks_for_constraint,
    asks_for_something,
    has_word,
    holds_settings,
    is_blank,
    shown,
    turn_asks_for_constraint,
)
from sampler_service.core.errors import RequestError
from sampler_service.core.settings import MAX_LISTED_OBJECTS

MAX_CONTAINERS = 1_000_000  # JSON objects and arrays, including those of schemas
MAX_UNKNOWN_NAMES = 1_000  # different ones, as each is compared with all the known names
MAX_NAMED = 32  # fields in `ignored_fields`, or in a refusal
_LONGEST_PATH = 100
_MOST_FAULTS = 100_000

_Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Unsupported:
    """A field that asks for a result which we cannot give, unless it is empty, false or `neutral`."""

    reason: str = "this server does not support it"
    neutral: tuple[Any, ...] = ()

    def refuses(self, value: Any) -> bool:
        return not is_blank(value) and value not in ([], *self.neutral)


class _Fault(NamedTuple):
    path: _Path
    reason: str


class _TooLarge(Exception):
    """Unlike a `ValueError`, this ends Pydantic's validation at once."""


class Fields(BaseModel):
    """A JSON object of a body. A subclass's own "before" validators run first, and may rewrite its fields.

    Attributes:
        unsupported: Known fields that are refused if they ask for anything.
        harmless: Fields that hold the caller's own data. They are passed over without a look inside.
        unset_by: For a declared field, the test of whether its value asks for nothing, and so is as null.
        variables: Declared fields that hold a template's variables, among which a constraint is refused.
        telling_words: In this object, an unknown name with one of these words asks for a constraint.
        most_objects: For a whole body, how many messages, parts, calls and tools it may have in all.
        passed_over: The names of this object's own fields that were not read.
    """

    model_config = ConfigDict(extra="forbid")
    unsupported: ClassVar[Mapping[str, Unsupported]] = {}
    harmless: ClassVar[frozenset[str]] = frozenset()
    unset_by: ClassVar[Mapping[str, Callable[[Any], bool]]] = {}
    variables: ClassVar[frozenset[str]] = frozenset()
    telling_words: ClassVar[frozenset[str]] = frozenset()
    most_objects: ClassVar[int] = MAX_LISTED_OBJECTS

    passed_over: tuple[Any, ...] = Field(default=(), exclude=True, repr=False)

    @property
    def ignored_fields(self) -> tuple[str, ...]:
        """The dotted paths of the fields that were passed over, outermost first, safe for a header or a log.

        A field that repeats along a list is named only where it first comes.
        """
        found: dict[_Path, str] = {}
        waiting: deque[tuple[_Path, Fields]] = deque([((), self)])
        while waiting and len(found) < MAX_NAMED:
            path, fields = waiting.popleft()
            for name in fields.passed_over:
                if (pattern := (*(step for step in path if isinstance(step, str)), name)) not in found:
                    found[pattern] = _dotted((*path, name))
            for name, attribute in _declared(type(fields)).items():
                if isinstance(value := getattr(fields, attribute), Fields):
                    waiting.append(((*path, name), value))
                elif isinstance(value, list | tuple):
                    waiting += [
                        ((*path, name, at), each) for at, each in enumerate(value) if isinstance(each, Fields)
                    ]
        return tuple(found.values())[:MAX_NAMED]

    @model_validator(mode="before")
    @classmethod
    def _sort_fields(cls, data: Any, info: ValidationInfo) -> Any:
        """Each fault is left as a forbidden field, so that Pydantic reports it with its place."""
        if not isinstance(data, dict):
            return data
        declared = _declared(cls)
        kept = {name: value for name, value in data.items() if value is not None and name in declared}
        unknown = [name for name, value in data.items() if value is not None and name not in declared]
        for name in cls.unset_by.keys() & kept.keys():
            if cls.unset_by[name](kept[name]):
                del kept[name]
        if not unknown and cls.variables.isdisjoint(kept):
            return kept
        judge = info.context if isinstance(info.context, _Judge) else _Judge()
        faults = [fault for name in unknown for fault in judge.faults(cls, name, data)]
        for name in cls.variables.intersection(kept):
            faults += judge.faults_in_variables(name, kept[name])
        named = {f"fault {at}": each for at, each in enumerate(faults[: MAX_NAMED + 1])}
        return kept | {"passed_over": unknown} | named


class Echoed(Fields):
    """Clients send a reply back as history, with whatever fields they have added to it.

    Those hold data, such as a parsed answer with any keys at all, so the rule judges them by their own
    names, and looks inside only those that are named as groups of settings.
    """


@cache
def _declared(kind: type[Fields]) -> dict[str, str]:
    """Return the attribute for each name that a body may use."""
    return {field.alias or name: name for name, field in kind.model_fields.items() if name != "passed_over"}


@cache
def _spellings(kind: type[Fields]) -> Spellings:
    return Spellings([*CONSTRAINT_NAMES, *kind.unsupported, *_declared(kind)])


def _holds_labels(name: str) -> bool:
    """Whether a field is `metadata` or one of its kin, whose keys are the caller's to choose."""
    return name.lower().endswith(("metadata", "_meta", "headers"))


class _Judge:
    """Applies the rule to the undeclared fields of one body."""

    _MISPLACED = "it asks for a constraint that this server does not read there, so it would not be enforced"

    def __init__(self) -> None:
        self._meant: dict[tuple[type[Fields], str], str | None] = {}

    def faults(self, kind: type[Fields], name: str, fields: dict[str, Any]) -> Iterator[_Fault]:
        """Yield the reasons why the field `name`, among the `fields` of a `kind`, cannot be passed over."""
        value = fields[name]
        if name in kind.harmless or _holds_labels(name):
            return
        meant = self._meant_by(kind, name)
        if meant in _declared(kind):
            if fields.get(meant) != value:  # some clients send one value under two spellings
                yield _Fault((name,), f"there is no such field; did you mean {meant}?")
        elif meant is not None and meant in kind.unsupported:
            if kind.unsupported[meant].refuses(value):
                yield _Fault((name,), kind.unsupported[meant].reason)
        elif kind.telling_words and has_word(name, kind.telling_words) and asks_for_something(name, value):
            yield _Fault((name,), self._MISPLACED)
        elif not issubclass(kind, Echoed) or holds_settings(name):
            yield from self._constraints_in(name, value)
        elif asks_for_something(meant, value) if meant else turn_asks_for_constraint(name, value):
            yield _Fault((name,), self._MISPLACED)

    def faults_in_variables(self, name: str, variables: Any) -> Iterator[_Fault]:
        """Yield the constraints among a template's variables.

        A variable may hold documents or tools with any keys. So lists are not searched, and inside an object
        only the names that no data would have count, which are those of several words.
        """
        waiting: deque[tuple[_Path, Any]] = deque([((name,), variables)])
        while waiting:
            path, fields = waiting.popleft()
            for key, value in fields.items() if isinstance(fields, dict) else ():
                if len(path) == 1:
                    is_constraint = self._is_constraint(key, value)
                else:
                    is_constraint = "_" in key and key in CONSTRAINT_NAMES and asks_for_something(key, value)
                if is_constraint:
                    yield _Fault((*path, key), self._MISPLACED)
                elif isinstance(value, dict) and not _holds_labels(key):
                    waiting.append(((*path[:8], key), value))

    def _is_constraint(self, name: str, value: Any) -> bool:
        meant = self._meant_by(Fields, name)
        return asks_for_something(meant, value) if meant else asks_for_constraint(name, value)

    def _constraints_in(self, name: str, value: Any) -> Iterator[_Fault]:
        waiting: deque[tuple[_Path, Any]] = deque([((name,), value)])
        while waiting:
            path, value = waiting.popleft()
            if isinstance(key := path[-1], str):
                if self._is_constraint(key, value):
                    yield _Fault(path, self._MISPLACED)
                    continue
                if _holds_labels(key):
                    continue
            path = path[:8]  # which is deep enough to show the place, and bounds the copying
            if isinstance(value, dict):
                waiting += [((*path, key), each) for key, each in value.items()]
            elif isinstance(value, list):
                waiting += [
                    ((*path, at), each) for at, each in enumerate(value) if type(each) in (dict, list)
                ]

    def _meant_by(self, kind: type[Fields], name: str) -> str | None:
        if (kind, name) not in self._meant:
            if len(self._meant) >= 2 * MAX_UNKNOWN_NAMES:  # a name may be looked up as a field and as a key
                raise _TooLarge(f"more than {MAX_UNKNOWN_NAMES} unknown names of fields")
            self._meant[kind, name] = _spellings(kind).meant_by(name)
        return self._meant[kind, name]


def _dotted(path: _Path) -> str:
    return ".".join(map(shown, path))[:_LONGEST_PATH] or "body"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python keeps a repeated key's last value, which could drop a constraint in silence."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RequestError(f"the body has the key {key[:64]!r} twice in one object", field="body")
    return fields


def _parse(data: bytes) -> Any:
    # Parsing a container takes some 30 times its bytes in memory. Brackets in strings are counted too, but
    # only a text far past any context has so many.
    if data.count(b"{") + data.count(b"[") > MAX_CONTAINERS:
        raise _TooLarge(f"more than {MAX_CONTAINERS} objects and arrays")
    if data.count(b'"role"') > MAX_LISTED_OBJECTS:  # inside a string, the quotes would be escaped
        raise _TooLarge(f"more than {MAX_LISTED_OBJECTS} messages")
    try:
        return json.loads(data, parse_constant=_refuse_constant, object_pairs_hook=_refuse_repeats)
    except RequestError:
        raise
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        raise RequestError(f"the body is not JSON: {reason}", field="body") from None


@cache
def _object_fields(kind: type[Fields]) -> frozenset[str]:
    """Return the names, at any depth in a `kind`, of the fields whose values become models."""

    def models_in(annotation: Any) -> list[type[Fields]]:
        if isinstance(annotation, type) and issubclass(annotation, Fields):
            return [annotation]
        return [model for part in get_args(annotation) for model in models_in(part)]

    names, models = set(), [kind]
    for model in models:
        for name, attribute in _declared(model).items():
            for inner in models_in(model.model_fields[attribute].annotation):
                names.add(name)
                models += [inner] * (inner not in models)
    return frozenset(names)


def _check_size(body: Any, kind: type[Fields]) -> None:
    """Count the entries of the lists that would become models, which is far quicker than making them."""
    names, count, waiting = _object_fields(kind), 0, [body]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            waiting += [value[name] for name in names if name in value]
        elif isinstance(value, list):
            count += len(value)
            if count > kind.most_objects:
                raise _TooLarge(f"more than {kind.most_objects} messages, parts, calls and tools")
            waiting += value


def _refusal(error: ValidationError) -> RequestError:
    """Return one error for all the faults. Its `field` is the first, and names come before values."""
    if error.error_count() > _MOST_FAULTS:  # listing them would take seconds
        return RequestError(f"the body has {error.error_count()} values of the wrong type", field="body")
    faults: list[_Fault] = []
    for each in sorted(error.errors(include_url=False), key=lambda each: each["type"] != "extra_forbidden"):
        raised = each.get("ctx", {}).get("error")
        if isinstance(raised, RequestError) and error.error_count() == 1:
            return raised
        if isinstance(fault := each["input"], _Fault):
            faults.append(_Fault((*each["loc"][:-1], *fault.path), fault.reason))
        elif each["type"] == "model_type":
            faults.append(_Fault(each["loc"], "Input should be an object"))
        else:
            faults.append(_Fault(each["loc"], each["msg"].removeprefix("Value error, ")))
    places: dict[str, list[str]] = {}
    for path, reason in faults[:MAX_NAMED]:
        places.setdefault(reason, []).append(_dotted(path))
    sentences = [f"{', '.join(paths)}: {reason}" for reason, paths in places.items()]
    sentences += ["and there are more faults"] * (len(faults) > MAX_NAMED)
    return RequestError(" | ".join(sentences), field=_dotted(faults[0].path))


_Body = TypeVar("_Body", bound=Fields)


def read_body(data: bytes, kind: type[_Body]) -> _Body:
    """Raises `RequestError`."""
    try:
        value = _parse(data)
        _check_size(value, kind)
        return kind.model_validate(value, context=_Judge())
    except _TooLarge as error:
        raise RequestError(f"the body is too large: it has {error}", field="body") from None
    except ValidationError as error:
        raise _refusal(error) from None
