"""Square brackets: on named arrays, and on vectors and matrices."""

from collections.abc import Callable, Sequence

from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.limits import SYMBOLIC_WORK
from hmmc.compiler.check.values import (
    Array,
    Given,
    Matrix,
    Mistake,
    Value,
    Word,
    describe,
    rows_of,
    whole_number,
)
from hmmc.compiler.ir import Axis
from hmmc.compiler.symbols import MOVE, STATE, Column, Expr, Index, Ref, at, map_scalars
from hmmc.grammar.diagnostics import Span


def subscript(draft: Draft, target: Given, indices: Sequence[Given], span: Span) -> Value:
    value = target.value
    for index in indices:
        if isinstance(value, Array):
            value = _index_array(draft, value, index)
        elif isinstance(value, tuple | Matrix):
            value = _index_entries(draft, value, index)
        else:
            raise Mistake(f"{describe(target.value)} has too many indices here", index.span)
    if not indices or isinstance(value, Array):
        raise _needs_indices(target.value, span)
    return value


def expand(draft: Draft, given: Given) -> Value:
    """An array written with no index stands for all its entries, where those make a vector or a matrix."""
    array = given.value
    if not isinstance(array, Array):
        return array
    if len(array.axes) > 1 or array.axes[0].kind == "level" or isinstance(array.body, Matrix):
        raise _needs_indices(array, given.span)
    draft.spend(len(array.axes[0].labels) * sum(map(len, rows_of(array.body))), given.span, SYMBOLIC_WORK)
    entries = tuple(_held(array, position) for position in range(len(array.axes[0].labels)))
    return Matrix(entries) if isinstance(array.body, tuple) else entries


def _needs_indices(value: Value, span: Span | None) -> Mistake:
    if not isinstance(value, Array):
        return Mistake("an index is missing", span)
    return Mistake(f"`{value.name}` needs its indices", span, f"Write `{_as_declared(value)}`.")


def _running_name(index: Index) -> str:
    return index.source if isinstance(index, Column) else str(index)


def _as_declared(array: Array) -> str:
    return f"{array.name}[{', '.join(map(_running_name, array.running))}]"


def _map(function: Callable[[Expr], Expr], value: Value) -> Value:
    def apply(entry: Value) -> Value:
        return entry if isinstance(entry, float) else function(entry)

    return Matrix(map_scalars(apply, value.rows)) if isinstance(value, Matrix) else map_scalars(apply, value)


def _held(array: Array, position: int) -> Value:
    return _map(lambda entry: at(entry, array.running[0], position), array.body)


def _index_array(draft: Draft, array: Array, index: Given) -> Value:
    axis, label = array.axes[0], index.value
    if axis.column and isinstance(label, str) and not isinstance(label, Word):
        body = _held(array, draft.level(axis.column, label))
    elif label == _running_name(array.running[0]):
        body = array.body
    elif axis.kind != "level" and (label in axis.labels or not isinstance(label, str)):
        body = _held(array, _position(axis, index))
    else:
        shown = f"`{label}`" if isinstance(label, str) else describe(label)
        hint = f"It is declared as `{_as_declared(array)}`."
        hint += " To pick one level, put it in quotes." if axis.column else ""
        raise Mistake(f"`{array.name}` cannot be indexed by {shown} here", index.span, hint)
    return Array(array.name, array.axes[1:], array.running[1:], body) if array.axes[1:] else body


def _position(axis: Axis, index: Given) -> int:
    if isinstance(index.value, str):
        return axis.labels.index(index.value)
    return whole_number(index, "this index", 1, len(axis.labels)) - 1


def _index_entries(draft: Draft, value: Value, index: Given) -> Value:
    entries = value.rows if isinstance(value, Matrix) else value
    running = index.value
    if running not in (STATE, MOVE):
        return entries[whole_number(index, "this index", 1, len(entries)) - 1]
    axis = draft.state_axis() if running == STATE else draft.move_axis()
    if len(entries) != len(axis.labels) or not all(isinstance(entry, float) for entry in entries):
        hint = f"For parameters, declare an array, as in `a[{running}] ~ Gaussian(0, 1)`."
        raise Mistake(f"`[{running}]` needs a vector of {len(axis.labels)} numbers", index.span, hint)
    return Ref(draft.constant(f"by_{running}", (axis,), entries).ident, running)
