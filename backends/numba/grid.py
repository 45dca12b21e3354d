"""Bare views of arrays for kernels: a pointer and strides, with items that may be whole vectors of lanes.

They have no shape, reference count or negative indices. That makes them quick to compile and, where the
sizes are constants, lets LLVM unroll the loops over states and keep their values in registers.
"""

import operator
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hmmc.backends.numba.lanes import VECTOR
from hmmc.backends.numba.layout import LANES

_WORD, _INT = ir.IntType(64), ir.IntType(32)


class _Grid(types.Type):
    def __init__(self, item: Any, rank: int) -> None:
        self.item, self.rank = item, rank
        super().__init__(f"grid({item}, {rank})")

    def indexed(self, index: Any) -> Any:
        rank = self.rank - (len(index) if isinstance(index, types.BaseTuple) else 1)
        return _Grid(self.item, rank) if rank else self.item


@register_model(_Grid)
class _GridModel(models.StructModel):
    def __init__(self, manager: Any, grid: Any) -> None:
        strides = [(f"stride{axis}", types.intp) for axis in range(grid.rank)]
        super().__init__(manager, grid, [("data", types.CPointer(grid.item)), *strides])


def _pack(builder: Any, data: Any, strides: list[Any]) -> Any:
    return cgutils.make_anonymous_struct(builder, [data, *strides])


def _unpack(builder: Any, value: Any) -> list[Any]:
    return [builder.extract_value(value, i) for i in range(len(value.type.elements))]


def _integers(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    if not isinstance(kind, types.BaseTuple):
        return [context.cast(builder, value, kind, types.intp)]
    return [context.cast(builder, builder.extract_value(value, i), t, types.intp) for i, t in enumerate(kind)]


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, list[Any]]:
    """The address that a grid and an index give, and the strides of the axes left."""
    data, *strides = _unpack(builder, values[0])
    index = _integers(context, builder, signature.args[1], values[1])
    for position, stride in zip(index, strides, strict=False):
        data = builder.gep(data, [builder.mul(position, stride)], inbounds=True)
    return data, strides[len(index) :]


@type_callable(operator.getitem)
def _type_getitem(_: Any) -> Any:
    return lambda grid, index: grid.indexed(index) if isinstance(grid, _Grid) else None


@type_callable(operator.setitem)
def _type_setitem(_: Any) -> Any:
    return lambda grid, index, value: types.none if isinstance(grid, _Grid) else None


@lower_builtin(operator.getitem, _Grid, types.Any)
def _getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data, strides = _locate(context, builder, signature, values)
    return (
        _pack(builder, data, strides) if strides else builder.load(data, align=_alignment(context, signature))
    )


@lower_builtin(operator.setitem, _Grid, types.Any, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data, _ = _locate(context, builder, signature, values)
    value = context.cast(builder, values[2], signature.args[2], signature.args[0].item)
    builder.store(value, data, align=_alignment(context, signature))
    return context.get_dummy_value()


def _alignment(context: Any, signature: Any) -> int:
    return min(8, context.get_abi_sizeof(context.get_value_type(signature.args[0].item)))


def _contiguous(context: Any, builder: Any, data: Any, inner_sizes: list[Any]) -> Any:
    strides = [_WORD(1)]
    for size in reversed(inner_sizes):
        strides.insert(0, builder.mul(strides[0], size))
    return _pack(builder, data, strides)


@intrinsic(prefer_literal=True)
def view(_: Any, array: Any, *inner_sizes: Any) -> Any:
    """An array of shape (any, *inner_sizes), or (any, *inner_sizes, LANES) with a vector for an item."""
    sizes = types.StarArgTuple.from_types(inner_sizes)
    grid = _Grid(VECTOR if array.ndim == len(sizes) + 2 else array.dtype, len(sizes) + 1)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = cgutils.create_struct_proxy(array)(context, builder, values[0]).data
        data = builder.bitcast(data, context.get_value_type(grid.item).as_pointer())
        return _contiguous(context, builder, data, _integers(context, builder, sizes, values[1]))

    return grid(array, sizes), emit


@intrinsic(prefer_literal=True)
def local(_: Any, size: Any) -> Any:
    """A constant number of vectors on the stack."""
    return _on_stack(VECTOR, size)


@intrinsic(prefer_literal=True)
def local_floats(_: Any, size: Any) -> Any:
    return _on_stack(types.float64, size)


def _on_stack(item: Any, size: Any) -> Any:
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(context.get_value_type(item), size.literal_value)
        return _contiguous(context, builder, data, [])

    return _Grid(item, 1)(size), emit


@intrinsic
def transposed(_: Any, grid: Any) -> Any:
    """The same grid with its last axis first."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data, *strides = _unpack(builder, values[0])
        return _pack(builder, data, [strides[-1], *strides[:-1]])

    return grid(grid), emit


@intrinsic
def gather(_: Any, table: Any, positions: Any) -> Any:
    """`table[positions[lane]]` in each lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = context.get_value_type(VECTOR)(ir.Undefined)
        for lane, place in _places(builder, values):
            result = builder.insert_element(result, builder.load(place), lane)
        return result

    return VECTOR(table, positions), emit


@intrinsic
def scatter(_: Any, table: Any, positions: Any, x: Any) -> Any:
    """Adds each lane of `x` to `table[positions[lane]]`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        for lane, place in _places(builder, values):
            builder.store(builder.fadd(builder.load(place), builder.extract_element(values[2], lane)), place)
        return context.get_dummy_value()

    return types.none(table, positions, VECTOR), emit


def _places(builder: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    (table, stride), (positions, _) = _unpack(builder, values[0]), _unpack(builder, values[1])
    for lane in map(_INT, range(LANES)):
        position = builder.sext(builder.load(builder.gep(positions, [lane])), _WORD)
        yield lane, builder.gep(table, [builder.mul(position, stride)])


@intrinsic
def clear(_: Any, array: Any) -> Any:
    """Fills a contiguous array with zeros."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        fields = cgutils.create_struct_proxy(array)(context, builder, values[0])
        cgutils.memset(builder, fields.data, builder.mul(fields.nitems, fields.itemsize), 0)
        return context.get_dummy_value()

    return types.none(array), emit
