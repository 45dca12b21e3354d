"""What is left out: rows, sequences or the future. Each scheme gives `psis.scores` of its units."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hmmc.answers.comparison import psis
from hmmc.answers.comparison.terms import given_the_others, given_the_past
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.compiler.data.bound import Data

_MOST_BLOCKS = 500
_MOST_REFITS = 10


def by_rows(ensemble: Ensemble, rest: Data | None, rows: Array) -> Array:
    """Without lags, p(all rows) = p(the others) p(row | the others), so that term alone gives the weights."""

    def terms(batch: Ensemble) -> Array:
        return np.broadcast_to(given_the_others(batch, rest)[:, rows], (2, batch.size, len(rows)))

    return psis.scores(ensemble, terms, len(rows))


def by_sequences(ensemble: Ensemble, rest: Data | None, sequences: Array) -> Array:
    def terms(batch: Ensemble) -> Array:
        return np.add.reduceat(given_the_past(batch, rest), batch.data.starts[:-1], axis=-1)[..., sequences]

    return psis.scores(ensemble, terms, len(sequences))


def future_blocks(rows: Array) -> Array:
    """The first row of each block of the later half. A block is one row unless the series is long."""
    later = rows[len(rows) // 2 :]
    return later[:: -(-len(later) // _MOST_BLOCKS)]


def by_future(
    ensemble: Ensemble, rest: Data | None, blocks: Array, refit: Callable[[Data], Ensemble] | None
) -> Array:
    """Each block given the rows before it, which alone inform the parameters.

    It goes backwards, weighting the draws to leave ever more out. Where that fails, `refit` samples again.
    """

    def terms(batch: Ensemble) -> Array:
        return np.add.reduceat(given_the_past(batch, rest), blocks, axis=-1).T.swapaxes(0, 1)

    found, refits = np.empty((3, len(blocks))), 0
    current, left_out = ensemble.gather(terms), np.zeros(ensemble.size)
    found[1] = np.logaddexp.reduce(current[..., 1], axis=0) - np.log(ensemble.size)
    for block in reversed(range(len(blocks))):
        left_out = left_out + current[:, block, 0]
        score = psis.score(left_out, current[:, block, 1])
        if refit and refits < _MOST_REFITS and score.pareto_k > psis.good_k(ensemble.size):
            earlier = replace(refit(_before(ensemble.data, blocks[block])), data=ensemble.data)
            current, left_out, refits = earlier.gather(terms), np.zeros(earlier.size), refits + 1
            score = psis.score(left_out, current[:, block, 1])
        found[0, block], found[2, block] = score.elpd, score.pareto_k
    return found


def _before(data: Data, row: int) -> Data:
    """The later rows become missing ones, which keeps the shapes that the sampler was compiled for."""
    seen = np.arange(data.T) < row
    possible = None if data.possible is None else data.possible | ~seen
    return replace(data, scored={name: each & seen for name, each in data.scored.items()}, possible=possible)
