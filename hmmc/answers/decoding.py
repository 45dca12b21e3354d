"""Which state held when: the most likely path, and each row's state probabilities."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Final

import numpy as np
import pandas as pd

from hmmc.answers import tables
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.intervals import Interval
from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import Chain, build_chain
from hmmc.fitting.impossible import check_possible
from hmmc.grammar.diagnostics import HmmcError

PARTS: Final = ("state", "filtered", "smoothed")

_KEPT_NUMBERS = 2**25  # probabilities held at once for their quantiles
_FEWEST_DRAWS = 200  # behind a band
_MOST_PASSES = 8  # over the draws, or the time would grow with the square of the rows


def decode(
    ensemble: Ensemble, interval: float | None = None, parts: str | Sequence[str] = PARTS
) -> pd.DataFrame:
    """The table with `state`, `filtered_k` and `smoothed_k`, or with those of them that `parts` names."""
    parts = [parts] if isinstance(parts, str) else parts
    if not parts or not set(parts) <= set(PARTS):
        raise HmmcError(f"`parts` takes some of {', '.join(map(repr, PARTS))}, not {parts!r}.")
    band = None if interval is None else Interval.of(interval)
    model, data = ensemble.model, ensemble.data
    chain, kinds = best_chain(ensemble), [kind for kind in PARTS[1:] if kind in parts]
    columns: dict[str, Any] = {}
    if "state" in parts:
        path = tables.in_table_order(data, recursions.viterbi(chain))
        columns["state"] = tables.state_column(model, path, out=path)  # a copy adds a quarter to the time
    if kinds:
        means = _probabilities(chain, kinds) if ensemble.size == 1 else _averages(ensemble, kinds)
        for kind, mean in zip(kinds, means, strict=True):
            columns |= tables.by_state(model, kind, tables.in_table_order(data, mean))
    if kinds and band:
        for kind, ends in zip(kinds, tables.in_table_order(data, _bands(ensemble, kinds, band)), strict=True):
            for name, end in zip(band.names, ends, strict=True):
                columns |= tables.by_state(model, kind, end, f"_{name}")
    return tables.beside(data.table, columns)


def best_chain(ensemble: Ensemble) -> Chain:
    """At the best mode. Data that it cannot produce are refused."""
    chain = build_chain(ensemble.evaluator, ensemble.best, ensemble.data)
    if not chain.log_density.min() > -np.inf:
        check_possible(ensemble.model, ensemble.data, ensemble.best)
    return chain


def _probabilities(chain: Chain, kinds: Sequence[str]) -> list[Array]:
    smoothing = recursions.smooth(chain)
    return [getattr(smoothing, kind) for kind in kinds]


def _averages(ensemble: Ensemble, kinds: Sequence[str]) -> list[Array]:
    """A draw under which a sequence cannot happen gives it zeros, and so has no say."""

    def summed(batch: Ensemble) -> list[Array]:
        each = _probabilities(batch.chain(), kinds)
        return each if batch.size == 1 else [batch.by_draw(rows).sum(0) for rows in each]

    return [total / total.sum(0) for total in ensemble.affordable().total(summed)]


def _bands(ensemble: Ensemble, kinds: Sequence[str], band: Interval) -> Array:
    """(kinds, 2, K, T). A long table gets fewer draws, and then a pass over them for each block of rows."""
    K, T = ensemble.model.K, ensemble.data.T
    room = _KEPT_NUMBERS // (len(kinds) * K)
    ensemble = ensemble.affordable(room, _FEWEST_DRAWS)

    def kept(rows: slice, batch: Ensemble) -> Array:
        each = [batch.by_draw(whole)[..., rows] for whole in _probabilities(batch.chain(), kinds)]
        return np.stack(each, axis=1, dtype=np.float32 if room < ensemble.size * T else float)

    ends, step = np.empty((2, len(kinds), K, T)), max(2 * room // ensemble.size, T // _MOST_PASSES + 1)
    for first in range(0, T, step):
        rows = slice(first, first + step)
        ends[..., rows] = np.quantile(
            ensemble.gather(partial(kept, rows)), band.ends, 0, overwrite_input=True
        )
    return ends.swapaxes(0, 1)
