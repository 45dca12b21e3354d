"""Which rows each term scores, and so where a covariate must be present and in range."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.data.arrange import row_name
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.support import describe
from hmmc.compiler.intervals import first_violation
from hmmc.compiler.ir import Condition, Emission, Model
from hmmc.compiler.symbols import Column, columns_in
from hmmc.grammar.diagnostics import DataError


def ages(starts: NDArray[Any]) -> NDArray[Any]:
    """How many rows of its sequence come before each row."""
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))


def has_lags(
    model: Model, emission: Emission, present: dict[str, NDArray[Any]], starts: NDArray[Any]
) -> NDArray[Any]:
    """The rows where no lag of a term is too early or falls on a missing observation."""
    observed = {column.source for column in model.observed}
    ok = np.ones(starts[-1], dtype=bool)
    for column in emission.features:
        if column.lag:
            ok &= present[column.name] if column.source in observed else ages(starts) >= column.lag
    return ok


def scored_rows(
    model: Model, present: dict[str, NDArray[Any]], starts: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    scored: dict[str, NDArray[Any]] = {}
    for emission in model.emissions:
        ok = has_lags(model, emission, present, starts)
        scored |= {column.name: present[column.name] & ok for column in emission.columns}
    return scored


def check_covariates(model: Model, data: Data) -> None:
    for column, rows, user in _uses(model, data):
        if (wanting := rows & ~data.present[column.name]).any():
            raise _missing(column, data, int(np.argmax(wanting)), int(wanting.sum()), user)


def check_conditions(model: Model, data: Data, observed: bool) -> Data:
    """Refuse rows that break a condition where it matters, and put stand-ins where it does not.

    A masked term is still computed, so the logarithm of a zero there would spoil the gradient.
    Unless `observed`, conditions on the observations are passed over: those are yet to be simulated.
    """
    if not model.conditions:
        return data
    needed = {column: np.zeros(data.T, dtype=bool) for column in model.features}
    for column, rows, _ in _uses(model, data):
        needed[column] |= rows
    for condition in model.conditions:
        columns = columns_in(condition.expression)
        if not observed and {c.source for c in columns} & {c.source for c in model.observed}:
            continue
        if condition.emission is None:
            rows = np.all([np.ones(data.T, dtype=bool), *(needed[c] for c in columns if c in needed)], axis=0)
        else:
            rows = _term_rows(model.emissions[condition.emission], data)
        if (t := first_violation(condition, model, data.arrays, rows)) is not None:
            raise _violation(condition, data, t)
        if (
            rows.any()
            and not rows.all()
            and first_violation(condition, model, data.arrays, ~rows) is not None
        ):
            arrays, present = dict(data.arrays), dict(data.present)
            for column in (c for c in columns if c in needed and c not in model.observed):
                arrays[column.name] = np.where(
                    needed[column], arrays[column.name], arrays[column.name][rows][0]
                )
                present[column.name] = present[column.name] & needed[column]
            data = replace(data, arrays=arrays, present=present)
    return data


def _term_rows(emission: Emission, data: Data) -> NDArray[Any]:
    return np.any([data.scored[column.name] for column in emission.columns], axis=0)


def _uses(model: Model, data: Data) -> Iterator[tuple[Column, NDArray[Any], str]]:
    """Each use of a feature: the rows where it is read, and by what."""
    if not model.features:
        return
    first = ages(data.starts) == 0
    for emission in model.emissions:
        rows, user = _term_rows(emission, data), f"the density of `{data.names[emission.columns[0].source]}`"
        yield from ((column, rows, user) for column in emission.features)
    yield from ((column, ~first, "the transition") for column in model.transition_features)
    yield from ((column, np.ones_like(first), "the duration") for column in model.duration_features)
    yield from ((column, first, "the initial distribution") for column in model.initial_features)


def _missing(column: Column, data: Data, t: int, count: int, user: str) -> DataError:
    header = data.names[column.source]
    origin = t - column.lag
    if data.rows[origin] < 0:
        advice = (
            "Add rows for the absent steps, with this covariate filled in, or start a new sequence there."
        )
    elif column.factor or column.equals is not None:
        advice = "Fill it in. If `NA` is meant as a label, rename it."
    else:
        advice = "Fill it in, for example by interpolation, or start a new sequence after it."
    return DataError(
        f"{row_name(data.rows, data.row_numbers, origin)}, column `{header}`: the value is missing"
        f"{f' (as are {count - 1:,} more)' if count > 1 else ''}, but {user} needs it. {advice}"
    )


def _violation(condition: Condition, data: Data, t: int) -> DataError:
    cells = []
    for column in columns_in(condition.expression):
        value, shown = data.arrays[column.name][t], f"column `{data.names[column.source]}`"
        shown = f"{shown} at lag {column.lag}" if column.lag else shown
        if column.factor:
            cells.append(f"{shown} is `{data.encoding.levels[column.source][value]}`")
        elif column.equals is not None:
            cells.append(f"{shown} is{'' if value else ' not'} `{column.equals}`")
        else:
            cells.append(f"{shown} is {value:.10g}{' after scaling' if column.scaled else ''}")
    return DataError(
        f"{row_name(data.rows, data.row_numbers, t)}: {' and '.join(cells)}, so {condition.subject} can "
        f"leave its domain ({describe(condition.domain)}). Mend the value, or keep the expression in range "
        "with a function such as exp or inv_logit."
    )
