"""Joint draws of the hidden path, and the stays and the time spent that they imply."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from hmmc.answers import tables
from hmmc.answers.decoding import best_chain
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.intervals import Interval, describe
from hmmc.backends.numba import recursions
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model

_ROWS_AT_ONCE = 2**20


def draw_paths(ensemble: Ensemble, n: int, rng: np.random.Generator) -> Iterator[Array]:
    """n paths of (T,) states in time order, from evenly spaced draws of the parameters."""
    best_chain(ensemble)
    draws, counts = np.unique(ensemble.spaced(n), return_counts=True)
    step = max(1, _ROWS_AT_ONCE // (ensemble.data.T * ensemble.model.K**2))
    for count in np.unique(counts).tolist():
        chosen = draws[counts == count]
        for first in range(0, len(chosen), step):
            batch = ensemble.take(chosen[first : first + step])
            chain, rounds = batch.chain(), max(1, step // batch.size)
            for done in range(0, count, rounds):
                paths = recursions.sample_paths(chain, rng, min(rounds, count - done))
                yield from paths.reshape(-1, ensemble.data.T)


def path_table(ensemble: Ensemble, n: int, rng: np.random.Generator) -> pd.DataFrame:
    model, data = ensemble.model, ensemble.data
    small = np.min_scalar_type(-model.K - 1)
    columns = {
        f"path_{number}": tables.state_column(model, tables.in_table_order(data, path).astype(small))
        for number, path in enumerate(draw_paths(ensemble, n, rng), 1)
    }
    return tables.beside(data.table[tables.identifying_headers(model, data)], columns)


def stay_table(model: Model, data: Data, paths: Iterable[Array]) -> pd.DataFrame:
    """A row for each stay of each path. One at an end of its sequence is `censored`."""
    stays = [_stays(data, path) for path in paths]
    first, state, length = (np.concatenate(part) for part in zip(*stays, strict=True))
    sequence = np.searchsorted(data.starts, first, side="right") - 1
    columns = {
        "path": np.repeat(np.arange(1, len(stays) + 1), [len(each[0]) for each in stays]),
        "state": tables.state_column(model, state),
        "start": first - data.starts[sequence] + 1,
        "length": length,
        "censored": (first == data.starts[sequence]) | (first + length == data.starts[sequence + 1]),
    }
    return tables.beside(tables.sequence_labels(model, data).iloc[sequence].reset_index(drop=True), columns)


def occupancy(ensemble: Ensemble, n: int, interval: Interval, rng: np.random.Generator) -> pd.DataFrame:
    """A row for each state: its share of the steps, its number of stays and their mean length."""
    model, data = ensemble.model, ensemble.data
    steps, visits = np.stack(
        [
            [np.bincount(states, minlength=model.K) for states in (path, _stays(data, path)[1])]
            for path in draw_paths(ensemble, n, rng)
        ],
        axis=-1,
    )
    lengths = [(spent[seen > 0] / seen[seen > 0]) for spent, seen in zip(steps, visits, strict=True)]
    figures = {
        "share": describe(steps / data.T, interval),
        "stays": describe(visits, interval),
        "length": np.transpose([describe(each, interval) if len(each) else [np.nan] * 3 for each in lengths]),
    }
    columns = {
        f"{stem}_{name}": column
        for stem, three in figures.items()
        for name, column in zip(("mean", *interval.names), three, strict=True)
    }
    return pd.DataFrame(columns, pd.Index(tables.state_column(model, np.arange(model.K)), name="state"))


def _stays(data: Data, path: Array) -> tuple[Array, Array, Array]:
    """Each stay's first row, state and length."""
    begins = np.append(True, path[1:] != path[:-1])
    begins[data.starts[:-1]] = True
    first = np.flatnonzero(begins)
    return first, path[first], np.diff(first, append=data.T)
