"""Whether fits are of the same data, and which values all of them score."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hmmc.answers.ensemble import Array, Ensemble
from hmmc.compiler.data.bind import where
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.cells import folded
from hmmc.compiler.symbols import Column
from hmmc.fitting.likelihood import counted_rows, known_rows
from hmmc.grammar.diagnostics import HmmcError


@dataclass(frozen=True, eq=False)
class Common:
    rows: Array  # those with a known state, or with a value that every model scores
    rest: dict[str, Data | None]  # by fit: its data with only the values that it scores besides, if any
    warnings: tuple[str, ...]


def find_common(ensembles: Mapping[str, Ensemble]) -> Common:
    (first_name, first), *others = ensembles.items()
    columns = {name: _columns_like(first, ensemble) for name, ensemble in ensembles.items()}
    for name, other in others:
        if difference := _difference(first, other, columns[name]):
            raise HmmcError(f"`{first_name}` and `{name}` are fits of different data: {difference}.")
    scored = np.all([[ensembles[name].data.scored[c.name] for c in own] for name, own in columns.items()], 0)
    rest = {}
    for name, own in columns.items():
        data = ensembles[name].data
        besides = {c.name: data.scored[c.name] & ~shared for c, shared in zip(own, scored, strict=True)}
        rest[name] = replace(data, scored=besides, possible=None) if np.any([*besides.values()]) else None
    warnings = tuple(
        f"Some models give values of `{first.data.names[same[0].source]}` a probability and others a "
        "density, so their scores depend on its unit and may not be comparable."
        for same in zip(*columns.values(), strict=True)
        if len({_measure(e, c) for e, c in zip(ensembles.values(), same, strict=True)}) > 1
    )
    return Common(counted_rows(first.data, scored), rest, warnings)


def _columns_like(first: Ensemble, other: Ensemble) -> tuple[Column, ...]:
    """The other's observed columns in the first's order, if they have the same headers."""
    wanted, own = ({folded(e.data.names[c.source]): c for c in e.model.observed} for e in (first, other))
    same = wanted.keys() == own.keys() and len(own) == len(other.model.observed)
    return tuple(own[header] for header in wanted) if same else other.model.observed


def _difference(first: Ensemble, other: Ensemble, columns: tuple[Column, ...]) -> str | None:
    a, b = first.data, other.data
    if len(columns) != len(first.model.observed):
        return f"they observe {len(first.model.observed)} and {len(columns)} columns"
    if a.T != b.T:
        return f"they have {a.T:,} and {b.T:,} steps"
    if not np.array_equal(a.starts, b.starts):
        return "their rows are divided into different sequences"
    for ours, theirs in zip(first.model.observed, columns, strict=True):
        present = a.present[ours.name]
        close = np.isclose(a.arrays[ours.name], b.arrays[theirs.name], rtol=1e-12, atol=0)
        if (differs := (present != b.present[theirs.name]) | (present & ~close)).any():
            return f"they differ in {where(a, int(differs.argmax()))}, column `{a.names[ours.source]}`"
    differs = known_rows(a) != known_rows(b)
    if a.possible is not None and b.possible is not None and first.model.states == other.model.states:
        differs = (a.possible != b.possible).any(0)
    if differs.any():
        return f"known states are data, and they differ in {where(a, int(differs.argmax()))}"
    return None


def _measure(ensemble: Ensemble, column: Column) -> str:
    """Which of the column's values have a probability of their own."""
    densities = next(e for e in ensemble.model.emissions if column in e.columns).densities
    if densities[0].family.support.space == "integer":
        return "all"
    zeros = (ensemble.data.arrays[column.name] == 0) & ensemble.data.scored[column.name]
    return "zeros" if zeros.any() and any(density.zero is not None for density in densities) else "none"
