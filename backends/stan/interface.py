"""What a program takes as data and what it calls each array: all that printing and running must share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.backends.stan.library import library
from hmmc.backends.stan.names import Names, inert
from hmmc.backends.stan.printer import Scope
from hmmc.compiler import formula, stays
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Axis, Constant, Derived, Emission, Model, Parameter
from hmmc.compiler.symbols import Column


@dataclass(frozen=True)
class Input:
    """One declaration of the `data` block."""

    type: str
    name: str
    comment: str
    value: Callable[[Data], Any]


@dataclass(frozen=True)
class Groups:
    """The names that describe a joint emission's rows, grouped by which of their entries are there."""

    values: str
    count: str
    seen: str
    start: str
    rows: str


class Interface:
    """The same model always gives the same interface."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.names = Names(library())
        named: list[Parameter | Derived | Constant] = [*model.parameters, *model.derived, *model.constants]
        arrays = {array.ident: self.names.claim(array.ident) for array in named}
        self._features = _read_features(model)
        single = [emission.columns[0] for emission in model.emissions if not is_joint(emission)]
        columns = {c: self.names.claim(c.name) for c in dict.fromkeys((*single, *self._features))}
        plain = frozenset(c.ident for c in model.constants if np.ndim(c.value) > 1)
        self.scope = Scope(arrays, columns, plain)
        # Counts with no covariate repeat, so each distinct combination of them is scored once.
        self.tabulated = tuple(e for e in model.emissions if self._repeats(e))
        self.scored = {column: self.names.claim(f"{column.name}_present") for column in single}
        self.groups = {e.columns: self._claim_groups(e) for e in model.emissions if is_joint(e)}
        axes = (axis for array in named for axis in array.axes)
        factors = dict.fromkeys(a.column.source for a in axes if a.kind == "level" and a.column is not None)
        self.levels = {source: self.names.claim(f"N_{source}") for source in factors}
        self.inputs = tuple(self._inputs())

    def size(self, axis: Axis) -> str:
        if axis.kind == "level" and axis.column is not None:
            return self.levels[axis.column.source]
        return "K" if len(axis.states) == self.model.K else str(len(axis.labels))

    def sizes(self, axes: Iterable[Axis]) -> list[str]:
        return [self.size(axis) for axis in axes]

    def picks_entry(self, emission: Emission) -> bool:
        """Whether its column serves only to index a vector of probabilities, and is held as integers."""
        densities = emission.densities
        plain = (
            d.family.joint and not (d.family.support.rank or d.is_cut or d.zero is not None)
            for d in densities
        )
        if emission.columns[0] in self._features or not all(plain):
            return False
        return len({formula.spelled_out(density, self.model).range for density in densities}) == 1

    def _repeats(self, emission: Emission) -> bool:
        counts = all(density.family.support.space == "integer" for density in emission.densities)
        return counts and not (
            is_joint(emission) or emission.features or emission.columns[0] in self._features
        )

    def _claim_groups(self, emission: Emission) -> Groups:
        return Groups(*map(self.names.claim, ("y", "G", "group_seen", "group_start", "group_rows")))

    def _inputs(self) -> Iterable[Input]:
        yield Input("int<lower=1>", "T", "rows, with the sequences laid end to end", lambda data: data.T)
        yield Input("int<lower=1>", "S", "sequences", lambda data: len(data.starts) - 1)
        comment = "each sequence's first row, then T + 1"
        yield Input("array[S + 1] int<lower=1, upper=T + 1>", "start", comment, lambda data: data.starts + 1)
        for source, name in self.levels.items():
            yield Input("int<lower=1>", name, f"levels of {inert(source)}", partial(_count_levels, source))
        if self.tabulated:
            yield from self._tabulated_inputs()
        for emission in self.model.emissions:
            if is_joint(emission):
                yield from self._joint_inputs(emission)
            elif emission not in self.tabulated:
                yield from self._scalar_inputs(emission, "T", lambda data: slice(None))
        yield from (self._feature(column) for column in self._features if column not in self.scored)
        if stays.listing_reads_data(self.model):
            comment = "the greatest length that any row's law gives a stay"
            count = partial(stays.count_listed, self.model)
            yield Input("int<lower=1>", "listed_lengths", comment, lambda data: count(data.arrays))
        if self.model.layout.known:
            comment = f"0 where {inert(self.model.layout.known)} rules a state out"
            yield Input(
                f"array[T, {self.model.K}] int<lower=0, upper=1>", "possible", comment, self._possible
            )

    def _scalar_inputs(self, emission: Emission, size: str, rows: Callable[[Data], Any]) -> Iterable[Input]:
        (column,) = emission.columns
        kind, dtype = f"vector[{size}]", "float64"
        if self.picks_entry(emission):
            _, last = formula.spelled_out(emission.densities[0], self.model).range
            kind, dtype = f"array[{size}] int<lower=1, upper={last}>", "int64"
        name = self.scope.columns[column]
        yield Input(kind, name, _describe(column), lambda d: d.arrays[column.name][rows(d)].astype(dtype))
        yield Input(
            f"array[{size}] int<lower=0, upper=1>",
            self.scored[column],
            f"0 where {name} is missing" + (", or a lag is" if any(c.lag for c in emission.features) else ""),
            lambda data: data.scored[column.name][rows(data)].astype(int),
        )

    def _tabulated_inputs(self) -> Iterable[Input]:
        columns = [emission.columns[0] for emission in self.tabulated]
        distinct = partial(_distinct_rows, columns)
        listed = ", ".join(self.scope.columns[column] for column in columns)
        what = "combination" if len(columns) > 1 else "value"
        yield Input("int<lower=1>", "U", f"distinct {what}s of {listed}", lambda data: len(distinct(data)[0]))
        for emission in self.tabulated:
            yield from self._scalar_inputs(emission, "U", lambda data: distinct(data)[0])
        comment = f"which {what} each row has"
        yield Input("array[T] int<lower=1, upper=U>", "combination", comment, lambda d: distinct(d)[1] + 1)

    def _joint_inputs(self, emission: Emission) -> Iterable[Input]:
        names, grouped = self.groups[emission.columns], partial(_grouped_rows, emission.columns)
        yield Input(
            f"matrix[T, {len(emission.columns)}]",
            names.values,
            "columns " + ", ".join(f'"{inert(column.source)}"' for column in emission.columns),
            lambda data: np.stack([data.arrays[column.name] for column in emission.columns], axis=1),
        )
        comment = "groups of rows that lack the same columns"
        yield Input("int<lower=1>", names.count, comment, lambda data: len(grouped(data)[0]))
        kind = f"array[{names.count}, {len(emission.columns)}] int<lower=0, upper=1>"
        yield Input(kind, names.seen, "0 for the columns that a group lacks", lambda d: grouped(d)[0])
        comment = "the rows, group by group"
        yield Input("array[T] int<lower=1, upper=T>", names.rows, comment, lambda data: grouped(data)[1] + 1)
        kind = f"array[{names.count} + 1] int<lower=1, upper=T + 1>"
        yield Input(kind, names.start, "where each group begins, then T + 1", lambda d: grouped(d)[2] + 1)

    def _feature(self, column: Column) -> Input:
        name = self.scope.columns[column]
        if not column.factor:
            return Input("vector[T]", name, _describe(column), lambda data: data.arrays[column.name])
        kind = f"array[T] int<lower=1, upper={self.levels[column.source]}>"
        return Input(kind, name, _describe(column), lambda data: data.arrays[column.name] + 1)

    def _possible(self, data: Data) -> NDArray[Any]:
        return np.ones((data.T, self.model.K), int) if data.possible is None else data.possible.T.astype(int)


def is_joint(emission: Emission) -> bool:
    return emission.densities[0].family.support.rank > 0


def _read_features(model: Model) -> tuple[Column, ...]:
    """Unlike `Model.features`, without the columns that only give an array its levels."""
    found = [column for emission in model.emissions for column in emission.features]
    found += [*model.initial_features, *model.transition_features, *model.duration_features]
    return tuple(dict.fromkeys(found))


def _describe(column: Column) -> str:
    source = f'"{inert(column.source)}"'
    if column.factor:
        text = f"the level of {source}"
    elif column.equals is not None:
        text = f'1 where {source} is "{inert(column.equals)}"'
    else:
        text = f"column {source}" + ", standardised" * column.scaled
    return f"{text}, at lag {column.lag}" if column.lag else text


def _count_levels(source: str, data: Data) -> int:
    return len(data.encoding.levels[source])


def _distinct_rows(columns: Sequence[Column], data: Data) -> tuple[NDArray[Any], NDArray[Any]]:
    """One row for each distinct combination of values and gaps, and each row's position among those."""
    return _number_rows([np.where(data.scored[c.name], data.arrays[c.name], -1) for c in columns])


def _grouped_rows(columns: Sequence[Column], data: Data) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Each pattern of gaps, the rows in the order of their patterns, and where each pattern's begin."""
    seen = [data.scored[column.name] for column in columns]
    examples, group = _number_rows(seen)
    starts = np.concatenate([[0], np.cumsum(np.bincount(group))])
    return np.transpose(seen)[examples].astype(int), np.argsort(group, kind="stable"), starts


def _number_rows(columns: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    number = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        values, position = np.unique(column, return_inverse=True)
        _, examples, number = np.unique(
            number * len(values) + position, return_index=True, return_inverse=True
        )
    return examples, number
