"""Names the row and column of data that a model gives no probability."""

import numpy as np

from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import Chain, build_chain
from hmmc.compiler.data.bind import where
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Emission, Model, Values
from hmmc.compiler.symbols import Column
from hmmc.fitting.curvature import Array
from hmmc.grammar.diagnostics import DataError

_MEND = "Correct the value or leave it empty, or"
_OPEN_A_WAY = "allow a way there in `initial`, `transition`, `allowed` or `duration`"


def check_possible(model: Model, data: Data, values: Values) -> None:
    """Raises a `DataError` if no path of states can produce the data at these values."""
    evaluator = Evaluator(model)
    chain = build_chain(evaluator, values, data)
    t = recursions.first_impossible_row(chain)
    if t is not None:
        able = np.array(
            [evaluator.emission(i, values, data)[:, t] > -np.inf for i in range(len(model.emissions))]
        )
        raise DataError(f"The model cannot produce {where(data, t)}: {_reason(model, data, chain, able, t)}")


def _reason(model: Model, data: Data, chain: Chain, able: Array, t: int) -> str:
    """`able` is (emissions, K): which states can produce each part of row t."""
    culprits = [emission for emission, states in zip(model.emissions, able, strict=True) if not states.all()]
    fitting = np.logical_and.reduce(able)
    if not fitting.any():
        alone = [emission for emission, states in zip(model.emissions, able, strict=True) if not states.any()]
        cells = _cells(alone[:1] or culprits, data, t)
        return f"no state gives any probability to {cells}. {_MEND} give a state a density that allows it."
    reachable = recursions.predict(chain)[:, t] > 0
    when = "start in" if t in data.starts else "reach, after the rows before it,"
    if data.possible is not None and not data.possible[:, t].all():
        known = data.possible[:, t]
        says = f"column `{data.names[str(model.layout.known)]}` says {_states(model, known)}"
        if not (known & fitting).any():
            return (
                f"{says}, which cannot give {_cells(culprits, data, t)}. {_MEND} widen that state's density."
            )
        if not (known & reachable).any():
            return (
                f"{says}, but the chain can {when} only {_states(model, reachable)}. {_MEND} {_OPEN_A_WAY}."
            )
        fitting &= known
    cells = _cells(culprits or list(model.emissions), data, t)
    return (
        f"{cells} can come only from {_states(model, fitting)}, but the chain can {when} only "
        f"{_states(model, reachable)}. {_MEND} {_OPEN_A_WAY}."
    )


def _cells(emissions: list[Emission], data: Data, t: int) -> str:
    columns = [column for emission in emissions for column in emission.columns if data.scored[column.name][t]]
    return " with ".join(f"{shown_value(data, c, t)} in column `{data.names[c.source]}`" for c in columns)


def shown_value(data: Data, column: Column, t: int) -> str:
    value, texts = data.arrays[column.name][t], data.encoding.categories.get(column.source)
    return f'"{texts[int(value) - 1]}"' if texts else f"{value:.10g}"


def _states(model: Model, chosen: Array) -> str:
    labels = [model.states[k] for k in np.flatnonzero(chosen)]
    return f"state {' or '.join(labels)}" if labels else "no state"
