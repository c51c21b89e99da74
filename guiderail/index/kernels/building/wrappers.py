"""Writes the C source of the extension: a wrapper for each entry, and the module that lists them."""

from __future__ import annotations

import json
import typing
from pathlib import Path

from guiderail.index.kernels.building.lowering import Raise
from guiderail.index.kernels.decorators import Kind
from guiderail.index.kernels.interface import Export, exports, signature
from guiderail.index.tables import BRIEF_FUEL, SLOTS, Tables, Words

_WRAPPER = """
int kernel_{kernel}(void *, void **, {declared});

static Object *call_{name}(Object *module, Object *const *given, ssize count) {{
    if (count != {count}) return PyErr_Format(PyExc_TypeError, "{name} takes {count} arguments");
    Object *result = 0;
    {variables}
    if ({reads}) {{
        int64 values[4] = {{0}};
        void *unused;
        {before}
        int status = kernel_{kernel}(values, &unused, {passed});
        {after}
        result = status > 0 ? raise(&raises[status - 1]) : {result};
    }}
    {releases}
    return result;
}}
"""
_MODULE = """
static Method methods[] = {{{methods}, {{0}}}};
static Module definition = {{
    .references = 1, .name = "_kernels", .doc = "Kernels for {triple}.", .state_size = -1, .methods = methods
}};

__attribute__((visibility("default"))) Object *PyInit__kernels(void) {{
    Object *module = PyModule_Create2(&definition, STABLE_ABI_VERSION);
    return module && PyModule_AddStringConstant(module, "STAMP", "{stamp}") == 0 ? module : 0;
}}
"""
_FUEL, _LIMIT = (f"((int64 *)arg_t)[{SLOTS[name]}]" for name in ("fuel", "max_step_work"))
# What is done before and after the call, for each kind of entry.
_AROUND = {
    Kind.ENTRY: ("", ""),
    Kind.BRIEF_ENTRY: (f"{_FUEL} = {_LIMIT} < {BRIEF_FUEL} ? {_LIMIT} : {BRIEF_FUEL};", ""),
    Kind.LONG_ENTRY: (
        f"{_FUEL} = {_LIMIT}; void *thread = PyEval_SaveThread();",
        "PyEval_RestoreThread(thread);",
    ),
}


def extension_source(raises: list[Raise], stamp: str, triple: str) -> str:
    methods = ", ".join(f'{{"{each.name}", call_{each.name}, FAST_CALL}}' for each in exports())
    return "\n".join(
        [
            Path(__file__).with_suffix(".h").read_text(),
            f"static const Raise raises[] = {{{', '.join(map(_raise, raises))}}};",
            *map(_wrapper, exports()),
            _MODULE.format(methods=methods, stamp=stamp, triple=triple),
        ]
    )


def _raise(raised: Raise) -> str:
    error, arguments = raised
    fields = [error.__module__, error.__name__, f"({'s' * len(arguments)})", *arguments]
    return "{" + ", ".join(map(json.dumps, fields)) + "}"


def _wrapper(export: Export) -> str:
    parameters, result = signature(export.function)
    variables, reads, declared, passed, releases = [], [], [], [], []
    for number, (name, annotation) in enumerate(parameters.items()):
        variable = f"arg_{name}"
        if annotation == Words:
            variables.append(f"Buffer {variable}; {variable}.owner = 0;")
            reads.append(f'read_words(given[{number}], &{variable}, "{name}")')
            declared.append("WORDS_PARAMETERS")
            passed.append(f"WORDS({variable})")
            releases.append(f"PyBuffer_Release(&{variable});")
        else:
            c_type = {int: "int64", Tables: "int64 *"}[annotation]
            variables.append(f"int64 {variable};")
            reads.append(f"read_integer(given[{number}], &{variable})")
            declared.append(c_type)
            passed.append(f"({c_type}){variable}")
    before, after = _AROUND[export.kind]
    return _WRAPPER.format(
        name=export.name,
        kernel=export.function.__name__,
        count=len(parameters),
        variables=" ".join(variables),
        reads=" && ".join(reads),
        declared=", ".join(declared),
        passed=", ".join(passed),
        before=before,
        after=after,
        result=_result(result),
        releases=" ".join(releases),
    )


def _result(annotation: object) -> str:
    """Return the expression that makes a Python object of a kernel's `values`."""
    if annotation is int:
        return "PyLong_FromLongLong(values[0])"
    if annotation is bool:
        return "PyBool_FromLong(values[0] & 1)"
    count = len(typing.get_args(annotation))  # It is a tuple of integers, or None.
    return f'Py_BuildValue("{"L" * count}"{"".join(f", values[{index}]" for index in range(count))})'
