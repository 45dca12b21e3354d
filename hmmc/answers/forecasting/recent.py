"""The end of each sequence, where that is all that a forecast depends on.

The filter of a whole sequence is a mixture of those that start from each state at some later row. So once
those agree, the rows before that one change nothing.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hmmc.answers.ensemble import Array, Ensemble, portion
from hmmc.answers.forecasting.outset import origins, rows_from
from hmmc.backends.numba import recursions

_FEWEST_ROWS = 64
_TOLERANCE = 1e-10  # relative, since a later row can make an unlikely state count


def recent(ensemble: Ensemble, ahead: Array) -> tuple[Ensemble, Array]:
    """The ensemble on fewer rows if that saves work, and the rows to forecast among those."""
    model, data = ensemble.model, ensemble.data
    last = origins(model, data, ahead)
    last = np.where(last < 0, ahead[:, 0] - 1, last)
    reach = max([_FEWEST_ROWS, *(column.lag for column in model.features)])
    while not model.durations:  # a stay's age is not among the states that a chain can start from
        first = np.maximum(last - reach, data.starts[:-1])
        rows = rows_from(data, first)
        if len(rows) * (model.K + 2) > data.T:
            break
        shorter, cut = replace(ensemble, data=portion(data, rows)), first > data.starts[:-1]
        if all(shorter.map(partial(_forgets, np.searchsorted(rows, last[cut])))):
            return shorter, np.searchsorted(rows, ahead)
        reach *= 4
    return ensemble, ahead


def _forgets(rows: Array, batch: Ensemble) -> bool:
    """Whether every start that can happen gives the same filter at these rows as the model's own."""
    chain = batch.chain()

    def filtered(initial: Array) -> Array:
        return batch.by_draw(recursions.smooth(replace(chain, initial=initial)).filtered)[..., rows]

    own, others = filtered(chain.initial), map(filtered, np.eye(batch.model.K)[..., None])
    return all(np.allclose(each, own * each.any(1, keepdims=True), _TOLERANCE, 1e-300) for each in others)
