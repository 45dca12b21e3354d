"""The mass of a density from draws of it, by bridge sampling (Meng and Wong 1996)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit

_BATCHES = 20  # of consecutive draws, whose means show the error under autocorrelation


def bridge(at_draws: NDArray[Any], at_proposals: NDArray[Any]) -> tuple[float, float]:
    """The log mass and its standard error.

    Both arguments hold log(density / proposal density): at draws from the density, in the chains' order,
    and at as many independent draws from the proposal, where it may be minus infinity.
    """

    def imbalance(log_mass: float) -> float:
        return float(expit(at_proposals - log_mass).mean() - expit(log_mass - at_draws).mean())

    ratios = np.concatenate([at_draws, at_proposals])
    ratios = ratios[np.isfinite(ratios)]
    if not np.isfinite(at_proposals).any():
        return float(ratios.min()), np.inf
    log_mass = brentq(imbalance, ratios.min() - 30, ratios.max() + 30, maxiter=2000)
    inward, outward = expit(at_proposals - log_mass), expit(log_mass - at_draws)
    if not inward.any() or not outward.any():
        return log_mass, np.inf
    # The relative error of each of the two means (Frühwirth-Schnatter 2004).
    batches = np.array([batch.mean() for batch in np.array_split(outward / outward.mean(), _BATCHES)])
    variance = (inward / inward.mean()).var() / len(inward) + batches.var(ddof=1) / _BATCHES
    return log_mass, float(np.sqrt(variance))


def shares(log_masses: NDArray[Any], errors: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each mass as a share of their sum, with its standard error by the delta method."""
    weights = np.exp(log_masses - log_masses.max())
    weights /= weights.sum()
    slopes = np.diag(weights) - np.outer(weights, weights)
    return weights, np.minimum(np.sqrt(slopes**2 @ np.minimum(errors, 1e3) ** 2), 0.5)
