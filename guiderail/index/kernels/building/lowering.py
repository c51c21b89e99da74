"""Turns the kernels into one LLVM module, with numba as the front end.

Each entry becomes a function `int kernel_NAME(result *, void **unused, arguments...)`. It returns a negative
number or zero for success. For an exception it returns that exception's place, from 1, in a list.
"""

from __future__ import annotations

import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import callconv, cgutils, codegen, types
from numba.core.types.containers import BaseTuple, Tuple
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.cpython import slicing
from numba.extending import intrinsic, lower_getattr_generic, lower_setattr_generic, models, register_model
from numba.np.arrayobj import populate_array

from guiderail.index import cells, tables
from guiderail.index.kernels.decorators import ENTRY_KINDS, KERNELS, Kind
from guiderail.index.kernels.interface import signature
from guiderail.index.tables import DTYPES, SLOTS

_INT64 = ir.IntType(64)
_PRIMITIVES: dict[str, Callable[[Any, Any], Any]] = {
    "int64": lambda builder, value: value,
    "int32": lambda builder, value: builder.trunc(value, ir.IntType(32)),
    "count_bits": lambda builder, word: builder.ctpop(word),
    "lowest_bit": lambda builder, word: builder.cttz(word, cgutils.false_bit),
}


class Raise(NamedTuple):
    """A `raise` statement. Its arguments are constants."""

    error: type[BaseException]
    arguments: tuple[str, ...]


class _TablesType(types.Type):  # type: ignore[misc, unused-ignore]
    """`Tables` as numba sees it: a pointer to the header, from which each attribute is loaded."""

    def __init__(self) -> None:
        super().__init__(name="Tables")


class _TablesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _INT64.as_pointer())


class _TablesAttributes(AttributeTemplate):  # type: ignore[misc]
    key = _TablesType

    def generic_resolve(self, header: Any, name: str) -> Any:
        if name in DTYPES:
            return _array_of(DTYPES[name])
        return types.int64 if name in SLOTS else None


def _array_of(dtype: Any) -> Any:
    return types.Array(numba.from_dtype(dtype), 1, "C")


def _load_attribute(context: Any, builder: Any, numba_type: Any, header: Any, name: str) -> Any:
    value = builder.load(cgutils.gep_inbounds(builder, header, SLOTS[name]))
    if name not in DTYPES:
        return value
    length = builder.load(cgutils.gep_inbounds(builder, header, SLOTS[name] + 1))
    for load in (value, length):
        # Only Python moves a table, between calls. Knowing that, LLVM keeps its address in a register.
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    array = context.make_array(_array_of(DTYPES[name]))(context, builder)
    size = _INT64(DTYPES[name].itemsize)
    data = builder.inttoptr(value, array.data.type)
    populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


def _store_attribute(context: Any, builder: Any, call: Any, values: Any, name: str) -> None:
    number = context.cast(builder, values[1], call.args[1], types.int64)
    builder.store(number, cgutils.gep_inbounds(builder, values[0], SLOTS[name]))


register_model(_TablesType)(_TablesModel)
infer_getattr(_TablesAttributes)
lower_getattr_generic(_TablesType)(_load_attribute)
lower_setattr_generic(_TablesType)(_store_attribute)

_TYPES: dict[object, Any] = {
    int: types.int64,
    bool: types.boolean,
    type(None): types.void,
    tables.Tables: _TablesType(),
    tables.Words: types.Array(types.int32, 1, "C"),
    tables.Table: _array_of(cells.ITEM),
    tables.FirstSetTable: _array_of(cells.FIRST_SET),
}


def _numba_type(annotation: object) -> Any:
    if typing.get_origin(annotation) is tuple:
        return Tuple([_numba_type(part) for part in typing.get_args(annotation)])
    if isinstance(annotation, type) and issubclass(annotation, tuple):
        fields = typing.get_type_hints(annotation).values()
        return BaseTuple.from_types([_numba_type(field) for field in fields], annotation)
    return _TYPES[annotation]


def _instruction(name: str) -> Any:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return _PRIMITIVES[name](builder, values[0])

    result = types.int32 if name == "int32" else types.int64
    return intrinsic(lambda typing_context, value: (result(types.int64), generate))


def _dispatcher(function: Callable[..., Any], kind: Kind) -> Any:
    """Return what numba is to call in place of a marked function."""
    if kind == Kind.PRIMITIVE:
        return _instruction(function.__name__)
    if kind == Kind.VIEW:
        return numba.njit(_nrt=False, inline="always")(function)
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": kind == Kind.INLINED}
    return numba.njit(_nrt=False, **options)(function)


@contextmanager
def _as_front_end(raises: list[Raise]) -> Iterator[None]:
    """Within this, numba leaves each function as unoptimized IR, and adds each `raise` to the list.

    Otherwise it would optimize each kernel with a copy of all that it calls, which takes most of its time.
    """

    def return_code(
        self: Any, builder: Any, exc: Any, exc_args: Any = None, *at: Any, **position_info: Any
    ) -> None:
        raised = Raise(exc, tuple(exc_args or ()))
        if raised not in raises:
            raises.append(raised)
        builder.ret(ir.IntType(32)(raises.index(raised) + 1))

    def set_layout(self: Any, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    with (
        patch.object(callconv.CPUCallConv, "return_user_exc", return_code),
        patch.object(codegen.CPUCodeLibrary, "_optimize_functions", set_layout),
        patch.object(codegen.CPUCodeLibrary, "finalize", lambda self: setattr(self, "_finalized", True)),
        patch.object(codegen.JITCPUCodegen, "set_env", lambda *arguments: None),
        # No kernel counts from a table's end, so the test for a negative index is left out of each access.
        patch.object(slicing, "fix_index", lambda builder, index, size: index),
        patch.object(codegen.JITCodeLibrary, "get_pointer_to_function", lambda *arguments: 0),
    ):
        yield


def lower_kernels(report: Callable[[int, int], None]) -> tuple[Any, list[Raise]]:
    """Return the module, and the exceptions that it can raise. `report` is told of the progress."""
    dispatchers = {function: _dispatcher(function, kind) for function, kind in KERNELS.items()}
    compiled = [function for function, kind in KERNELS.items() if kind not in (Kind.PRIMITIVE, Kind.VIEW)]
    raises: list[Raise] = []
    with _as_front_end(raises), ExitStack() as patches:
        for module_name in {function.__module__ for function in KERNELS}:
            names = vars(sys.modules[module_name])
            marked = {
                name: dispatchers[each] for name, each in names.items() if callable(each) and each in KERNELS
            }
            patches.enter_context(patch.dict(names, marked))
        for done, function in enumerate(compiled):
            report(done, len(compiled))
            parameters, result = signature(function)
            dispatchers[function].compile(_numba_type(result)(*map(_numba_type, parameters.values())))
            dispatchers[function].disable_compile()
    entries = {each.__name__: dispatchers[each] for each in compiled if KERNELS[each] in ENTRY_KINDS}
    return _link(entries), raises


def _link(entries: dict[str, Any]) -> Any:
    """Link the entries and all that they call into one module, in which only the entries are visible."""
    results = {name: next(iter(dispatcher.overloads.values())) for name, dispatcher in entries.items()}
    libraries = [result.library for result in results.values()]
    for library in libraries:  # The list grows as callees are found.
        libraries += [each for each in dict.fromkeys(library._linking_libraries) if each not in libraries]
    module = llvm.parse_assembly("")
    for library in libraries:
        for function in library._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "weak_odr"  # Several libraries may define one of numba's own helpers.
        module.link_in(library._final_module, preserve=True)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration:
            value.linkage = "internal"
    for name, result in results.items():
        function = module.get_function(result.fndesc.mangled_name)
        function.name, function.linkage, function.visibility = f"kernel_{name}", "external", "hidden"
    return module
