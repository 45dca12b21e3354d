"""The log density of one emission, with the work that depends on data alone done beforehand."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from hmmc.compiler import formula
from hmmc.compiler.data.bound import Data
from hmmc.compiler.families.record import Joint
from hmmc.compiler.ir import Density, Emission
from hmmc.compiler.numeric import Array, Library, program
from hmmc.compiler.reader import Arrays, Reader
from hmmc.compiler.split import split
from hmmc.compiler.symbols import Column, columns_in

# Arrays by name. All have the rows along their first axis, except those of `_SHARED`.
Prepared: TypeAlias = dict[str, Array]

PATTERNS = "_patterns"
_PATTERN = "_pattern"
_SCORED = "_scored"
_OBSERVED = "_observed"
_DISTINCT = "_distinct"
_POSITION = "_position"
_SHARED = (PATTERNS, _DISTINCT)


class _FormulaTerm:
    def __init__(self, reader: Reader, density: Density, y: Column, key: str) -> None:
        self._reader, self._key = reader, key
        self._split = split(formula.log_density(formula.spelled_out(density, reader.model), y))
        self._data = dict(self._split.data)
        total = self._split.mixed
        if self._split.data_only != 0:
            self._data[Column("_data", "_data")] = self._split.data_only
            total += Column("_data", "_data")
        self._program = program(total, reader.library)
        self._columns = [column for column in columns_in(total) if column not in self._data]
        self._hoisted = {s: s for s in self._program.symbols if not columns_in(s)} | self._split.parameters

    def prepare(self, library: Library, data: Data) -> Prepared:
        def column(symbol: Column) -> Array:
            return library.xp.asarray(data.arrays[symbol.name], dtype=float)

        hoisted = {self._key + c.name: program(expr, library)(column) for c, expr in self._data.items()}
        return hoisted | {c.name: data.arrays[c.name] for c in self._columns}

    def bind(self, values: Arrays) -> Callable[[Prepared], Array]:
        hoisted = {ref: self._reader.arg(expr, values, {}) for ref, expr in self._hoisted.items()}

        def score(rows: Prepared) -> Array:
            known = hoisted | {column: rows[self._key + column.name] for column in self._data}
            leaf = self._reader.leaves(values, rows)
            return self._reader.xp.atleast_2d(self._program(lambda s: known[s] if s in known else leaf(s)))

        return score


class _JointTerm:
    def __init__(self, reader: Reader, density: Density, joint: Joint) -> None:
        self._reader, self._density, self._joint = reader, density, joint

    def prepare(self, library: Library, data: Data) -> Prepared:
        return {column.name: data.arrays[column.name] for column in columns_in(self._density.args)}

    def bind(self, values: Arrays) -> Callable[[Prepared], Array]:
        def score(rows: Prepared) -> Array:
            library = self._reader.library
            args = self._reader.arguments(self._density, values, rows)
            y = rows[_OBSERVED] if self._density.family.support.rank else rows[_OBSERVED][:, 0]
            gaps = (rows[PATTERNS], rows[_PATTERN]) if PATTERNS in rows else None
            with np.errstate(all="ignore"):
                return self._joint.log_density(library.xp, library.special, y, *args, gaps=gaps)

        return score


class Scorer:
    def __init__(self, reader: Reader, emission: Emission) -> None:
        self._reader, self._columns, self._densities = reader, emission.columns, emission.densities
        plain_counts = all(
            d.family.support.space == "integer" and not d.family.joint for d in self._densities
        )
        # Counts repeat, so NumPy scores each distinct one once. JAX would need their number to be static.
        self._tabulates = reader.xp is np and plain_counts and not emission.features
        self._terms: list[_FormulaTerm | _JointTerm] = []
        for position, density in enumerate(emission.densities):
            family = density.family
            if family.joint and not (family.formulas and (density.is_cut or density.zero is not None)):
                self._terms.append(_JointTerm(reader, density, family.joint))
            else:
                self._terms.append(_FormulaTerm(reader, density, emission.columns[0], f"_{position}_"))

    def prepare(self, library: Library, data: Data) -> Prepared:
        """With NumPy, masks that hide nothing are left out; other libraries' arrays may be traced."""
        xp = library.xp
        prepared: Prepared = {}
        if self._tabulates:
            counts = data.arrays[self._columns[0].name]
            prepared[_DISTINCT], prepared[_POSITION] = np.unique(counts, return_inverse=True)
        else:
            for term in self._terms:
                prepared |= term.prepare(library, data)
        seen = xp.stack([data.scored[column.name] for column in self._columns], axis=-1)
        scored = seen.any(-1)
        if any(isinstance(term, _JointTerm) for term in self._terms):
            observed = xp.stack([data.arrays[column.name] for column in self._columns], axis=-1)
            prepared[_OBSERVED] = xp.where(seen, observed, 1 / len(self._columns))
            if len(self._columns) > 1:
                prepared |= _gaps(xp, seen | ~scored[:, None])
        if xp is not np or not scored.all() or not prepared:
            prepared[_SCORED] = scored
        return prepared

    def bind(self, values: Arrays) -> Callable[[Prepared], Array]:
        """A function from any run of one table's prepared rows to their (K, rows) log densities."""
        reader = self._reader
        terms = [self._look_up(values)] if self._tabulates else [term.bind(values) for term in self._terms]

        def score(rows: Prepared) -> Array:
            result = reader.by_state([term(rows) for term in terms])
            return reader.xp.where(rows[_SCORED], result, 0.0) if _SCORED in rows else result

        return score

    def _look_up(self, values: Arrays) -> Callable[[Prepared], Array]:
        reader, table = self._reader, None

        def score(rows: Prepared) -> Array:
            nonlocal table
            if table is None:
                parts = [
                    reader.at(formula.log_density, d, rows[_DISTINCT], values, {}) for d in self._densities
                ]
                table = reader.by_state(parts)
            return np.take(table, rows[_POSITION], axis=-1)

        return score


def _gaps(xp: Any, seen: Array) -> Prepared:
    if xp is not np:
        return {PATTERNS: seen, _PATTERN: xp.arange(len(seen))}
    if seen.all():
        return {}
    packed = np.ascontiguousarray(np.packbits(seen, axis=1))
    _, first, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True, True)
    return {PATTERNS: seen[first], _PATTERN: pattern}


def count_rows(prepared: Prepared) -> int:
    return next(len(array) for name, array in prepared.items() if name not in _SHARED)


def take_rows(prepared: Prepared, rows: slice) -> Prepared:
    return {name: array if name in _SHARED else array[rows] for name, array in prepared.items()}
