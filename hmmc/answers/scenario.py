"""The covariates of cases that a user makes up, with the others held at typical values."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.levels import at_centre
from hmmc.compiler.data import cells
from hmmc.compiler.data.arrange import Arranged
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.features import FeatureReader
from hmmc.compiler.data.headers import find_header
from hmmc.compiler.data.observations import listed, read_observed
from hmmc.compiler.data.read import read_table
from hmmc.compiler.ir import Model
from hmmc.compiler.symbols import Column
from hmmc.grammar.diagnostics import DataError, HmmcError, near_spelling

_CENTRE = "(the centre of its population)"


@dataclass(frozen=True, eq=False)
class Scenario:
    cases: pd.DataFrame  # as the user gave them
    held: dict[str, Any]  # by header: the values of the other covariates that are read
    arrays: dict[str, Array]  # the features, with a number for each case
    ensemble: Ensemble  # with any levels that the cases add


def build_scenario(
    ensemble: Ensemble, features: Sequence[Column], at: Any, rng: np.random.Generator
) -> Scenario:
    """A covariate has its case's value at every lag."""
    model, data, cases = ensemble.model, ensemble.data, _cases(at)
    names = _match(model, data, list(cases.columns))
    others = list(dict.fromkeys(column.source for column in features if column.source not in names))
    held = {source: _typical(model, data, source) for source in others}
    encoding = deepcopy(data.encoding)
    encoding.levels.update({s: (*encoding.levels[s], _CENTRE) for s in others if held[s] is _CENTRE})
    centred = replace(
        ensemble,
        data=replace(data, encoding=deepcopy(encoding)),
        values=at_centre(model, ensemble.values, encoding),
    )
    rows, names = np.arange(len(cases)), names | {source: source for source in others}
    table = Arranged(cases.assign(**held), names, rows, np.array([0, len(rows)]), None, True, ())
    observed = {
        column.source: read_observed(column, len(texts) or None, table, encoding.categories, learn=False)
        for column in model.observed
        if column.source in names
        for texts in [encoding.categories.get(column.source, ())]
    }
    reader, arrays = FeatureReader(model, table, observed, encoding, learn=False), {}
    for c in features:
        values = reader.read(Column(c.name, c.source, 0, c.scaled, c.equals, c.factor))
        if np.isnan(values).any():
            raise DataError(f"`at` has a missing value of `{names[c.source]}`. Fill it in.")
        arrays[c.name] = values.astype(np.int64) if c.factor else values
    shown = {data.names[source]: value for source, value in held.items()}
    return Scenario(cases, shown, arrays, centred.with_levels(encoding, rng))


def _cases(at: Any) -> pd.DataFrame:
    if at is not None and not isinstance(at, Mapping):
        return read_table(at).reset_index(drop=True)
    cases = pd.DataFrame(index=[0])
    for name, values in (at or {}).items():
        if np.ndim(values) > 1 or not np.size(values):
            raise HmmcError(f"`at` must give `{name}` one value, or a list of them.")
        cases = cases.merge(pd.DataFrame({str(name): np.atleast_1d(values)}), how="cross")
    return cases


def _match(model: Model, data: Data, headers: list[str]) -> dict[str, str]:
    """The header of the cases for each covariate that they give."""
    sources = {data.names[column.source]: column.source for column in model.features}
    sources |= {source: source for source in sources.values()}
    names = {}
    for header in headers:
        if (found := find_header(header, list(sources))) is None:
            reads = f"It reads {listed(tuple(sources))}." if sources else "It reads none."
            raise HmmcError(
                f"The model has no covariate `{header}`. {near_spelling(header, sources) or reads}"
            )
        names[sources[found]] = header
    return names


def _typical(model: Model, data: Data, source: str) -> Any:
    """The mean of numbers, or the commonest label."""
    features = [column for column in model.features if column.source == source]
    indexed = [p for p in model.parameters if any(axis.column in features for axis in p.axes)]
    if indexed and all(parameter.random_effect for parameter in indexed):
        return _CENTRE
    column = data.table[data.names[source]]
    if any(feature.factor or feature.equals is not None for feature in features):
        codes, texts = cells.labels(column)
        return texts[np.bincount(codes[codes >= 0]).argmax()]
    for observed in model.observed:
        if observed.source == source and (texts := list(data.encoding.categories.get(source, ()))):
            return texts[
                np.bincount(data.arrays[observed.name][data.present[observed.name]].astype(int)).argmax() - 1
            ]
    return float(np.nanmean(cells.numbers(column)))
