"""ArviZ's rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021), for many quantities.

Ranks are taken here, for all quantities at once and once for both R-hat and ESS, which is most of the
cost. ArviZ does the rest.
"""

from typing import Any, Final

import numpy as np
from arviz_stats.base.array import array_stats
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata

GOOD_R_HAT: Final = 1.01
BAD_R_HAT: Final = 1.05
GOOD_ESS: Final = 400
_FEWEST_DRAWS = 8  # four in each half of a chain
_BLOCK = 256  # quantities ranked together


def diagnose(draws: NDArray[Any], modes: NDArray[Any] | None = None) -> NDArray[Any]:
    """Bulk ESS, tail ESS and R-hat, as a row for each quantity of a (quantity, chain, draw) array.

    They are NaN for a constant. Where `modes` says which mode each draw is from, the distance between
    modes would dwarf any disagreement within them. So each figure is then the worse of the plain one
    and that of the draws' ranks within their own modes.
    """
    figures = np.full((len(draws), 3), np.nan)
    varying = np.flatnonzero(draws.max(axis=(1, 2)) > draws.min(axis=(1, 2)))
    for start in range(0, len(varying) if draws.shape[2] >= _FEWEST_DRAWS else 0, _BLOCK):
        block = varying[start : start + _BLOCK]
        figures[block] = _figures(draws[block])
        if modes is not None and modes.min() < modes.max():
            within = _figures(_scores_within(draws[block], modes))
            figures[block, :2] = np.fmin(figures[block, :2], within[:, :2])
            figures[block, 2] = np.fmax(figures[block, 2], within[:, 2])
    return figures


def _figures(draws: NDArray[Any]) -> NDArray[Any]:
    half = draws.shape[2] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    low, middle, high = np.quantile(split, [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
    bulk, folded = _scores(split), _scores(np.abs(split - middle))
    with np.errstate(invalid="ignore", divide="ignore"):
        ess = array_stats.ess(np.stack([bulk, split <= low, split <= high]), method="identity")
        r_hat = array_stats.rhat(np.stack([bulk, folded]), method="identity")
    return np.column_stack([ess[0], np.fmin(*ess[1:]), np.fmax(*r_hat)])


def _scores(draws: NDArray[Any]) -> NDArray[Any]:
    """The normal quantiles of each quantity's ranks."""
    ranks = rankdata(draws.reshape(len(draws), -1), axis=1)
    return ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(draws.shape)


def _scores_within(draws: NDArray[Any], modes: NDArray[Any]) -> NDArray[Any]:
    scores = np.empty(draws.shape)
    for mode in np.unique(modes):
        scores[:, modes == mode] = _scores(draws[:, modes == mode])
    return scores
