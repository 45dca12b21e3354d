"""Reads the IR's arguments as arrays, given the parameters' values and the data's columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from hmmc.compiler.formula import spelled_out
from hmmc.compiler.ir import Axis, Density, Model
from hmmc.compiler.numeric import NUMPY, Array, Library, program
from hmmc.compiler.symbols import MOVE, STATE, Arg, Column, Expr, Index, Ref

Arrays: TypeAlias = Mapping[str, Array]
_Slots: TypeAlias = Mapping[Index, int]  # the dimension along which each running index lies

# Stands for the value whose density is wanted. No column of a model has such a name.
POINT = Column("_point", "_point")


class Reader:
    """Results have the shape (batch..., states or moves or 1, rows or 1, event...).

    The batch axes are those that lead every array of `values`, if any do; a result that depends on no
    parameter lacks them. Values and columns may be JAX tracers.
    """

    def __init__(self, model: Model, library: Library = NUMPY) -> None:
        self.model, self.library, self.xp = model, library, library.xp
        self._constants = {c.ident: np.asarray(c.value, dtype=float) for c in model.constants}
        self._ranks = {p.ident: len(p.axes) + len(p.event) for p in model.parameters}
        self._ranks |= {ident: value.ndim for ident, value in self._constants.items()}

    def arg(self, arg: Arg, values: Arrays, arrays: Arrays) -> Array:
        """`arrays` holds the columns by name, each with one number per row."""
        return self._read(arg, self.leaves(values, arrays), 2)

    def arguments(self, density: Density, values: Arrays, arrays: Arrays) -> tuple[Array, ...]:
        return tuple(self.arg(arg, values, arrays) for arg in density.args)

    def over(
        self, arg: Arg, axes: Sequence[Axis], values: Arrays, point: Array = None, padding: int = 0
    ) -> Array:
        """An argument of a prior, or a derived quantity, with one dimension for each of `axes`.

        `padding` more dimensions of length 1 follow those. `point` is the value of `POINT`.
        """
        slots: dict[Index, int] = {}
        for slot, axis in enumerate(axes):
            if axis.kind in ("state", "from", "to"):
                slots.setdefault(STATE, slot)
            elif axis.kind == "move":
                slots[MOVE] = slot
            elif axis.kind == "level" and axis.column is not None:
                slots[axis.column] = slot
        rank = len(axes) + padding
        return self._read(
            arg, lambda s: point if s == POINT else self._entry(s, values, {}, slots, rank), rank
        )

    def at(
        self,
        formula: Callable[[Density, Expr], Expr],
        density: Density,
        y: Array,
        values: Arrays,
        arrays: Arrays,
    ) -> Array:
        """One of `compiler.formula`'s functions at `y`, which broadcasts against (states, rows)."""
        y = self.xp.asarray(y, dtype=float)
        result = self.arg(formula(spelled_out(density, self.model), POINT), values, {**arrays, POINT.name: y})
        return self.xp.broadcast_to(result, np.broadcast_shapes(result.shape, y.shape))

    def by_state(self, parts: Sequence[Array], event: int = 0) -> Array:
        """Joins one result that runs over the states, or one result per state, into an axis of length K."""
        shape = list(np.broadcast_shapes(*(part.shape for part in parts)))
        if len(parts) > 1:
            return self.xp.concatenate([self.xp.broadcast_to(part, shape) for part in parts], axis=-2 - event)
        shape[-2 - event] = self.model.K
        return self.xp.broadcast_to(parts[0], shape)

    def batch_shape(self, values: Arrays) -> tuple[int, ...]:
        for parameter in self.model.parameters:
            if parameter.ident in values:
                shape = np.shape(values[parameter.ident])
                return shape[: len(shape) - self._ranks[parameter.ident]]
        return ()

    def leaves(self, values: Arrays, arrays: Arrays) -> Callable[[Any], Array]:
        """Gives the array of a `Ref` or a `Column`, laid out as (states, rows)."""

        def leaf(symbol: Any) -> Array:
            if isinstance(symbol, Ref):
                return self._entry(symbol, values, arrays, {STATE: 0, MOVE: 0}, 2)
            return self.xp.asarray(arrays[symbol.name], dtype=float)

        return leaf

    def _read(self, arg: Arg, leaf: Callable[[Any], Array], rank: int) -> Array:
        if isinstance(arg, tuple):
            entries = self.xp.broadcast_arrays(*(self._read(entry, leaf, rank) for entry in arg))
            return self.xp.stack(entries, axis=-self.event_rank(arg))
        result = self.xp.asarray(program(arg, self.library)(leaf))
        return result.reshape((1,) * (rank - result.ndim) + result.shape)

    def event_rank(self, arg: Arg) -> int:
        if isinstance(arg, tuple):
            return 1 + self.event_rank(arg[0])
        return self._ranks[arg.ident] - len(arg.index) if isinstance(arg, Ref) else 0

    def _entry(self, ref: Ref, values: Arrays, arrays: Arrays, slots: _Slots, rank: int) -> Array:
        source = self._constants[ref.ident] if ref.ident in self._constants else values[ref.ident]
        array = self.xp.asarray(source, dtype=float)
        batch = array.ndim - self._ranks[ref.ident]
        running = [slots.get(index) for index in ref.index if not isinstance(index, int)]
        if not running or (len(running) == 1 and running[0] is not None):
            # Slices alone, since gathering is slow to differentiate.
            positions = [index if isinstance(index, int) else slice(None) for index in ref.index]
            new = tuple(batch + slot for slot in range(rank) if slot not in running)
            return self.xp.expand_dims(array[(slice(None),) * batch + tuple(positions)], new)

        def grid(index: Index, length: int) -> Array:
            if index in slots:
                return np.arange(length).reshape([-1 if slot == slots[index] else 1 for slot in range(rank)])
            return arrays[index.name][None] if isinstance(index, Column) else np.full((1,) * rank, index)

        return array[(slice(None),) * batch + tuple(map(grid, ref.index, array.shape[batch:]))]
