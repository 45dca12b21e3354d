"""A metric for the sampler, from an earlier run's draws and the gradients at them.

The draws' covariance alone follows a posterior's widest parts, and steps of that size diverge in its
narrow ones. The gradients' covariance follows the narrow parts. Their geometric mean, which nutpie also
uses, is the metric under which the posterior is nearest a standard normal in Fisher divergence.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.backends.numpyro.density import LogDensity
from hmmc.backends.numpyro.whitening import DENSE_SIZE
from hmmc.compiler.symmetry import permute
from hmmc.fitting.regions import Division

_POINTS = 600
_RIDGE = 0.01  # in coordinates where the draws have unit variance
_SWITCHES = 10  # with fewer changes of labelling, the chains only strayed at their start
_COMMON = 0.01  # the share of draws from which a labelling counts as visited


def learnt_scale(density: LogDensity, division: Division, region: int) -> NDArray[Any]:
    """The `Launch.scale` for a region."""
    xs = _as_met(density, division, region)
    shape = division.regions[region].shape.refitted(xs)
    zs = shape.whiten(xs)
    slopes = shape.pull_back(np.array([density.value_and_grad(x)[1] for x in xs]))
    if density.size > DENSE_SIZE:
        return (
            shape.scale * ((np.mean(zs**2, axis=0) + _RIDGE) / (np.mean(slopes**2, axis=0) + _RIDGE)) ** 0.25
        )
    spread, steepness = (a.T @ a / len(a) + _RIDGE * np.eye(density.size) for a in (zs, slopes))
    root, inverse_root = _power(steepness, 0.5), _power(steepness, -0.5)
    return shape.scale @ inverse_root @ _power(root @ spread @ root, 0.25)


def _as_met(density: LogDensity, division: Division, region: int) -> NDArray[Any]:
    """Some of the region's draws, shared equally among the labellings that the chains move through.

    Where states overlap, chains swap them freely, and a metric that suits one labelling fails in the next.
    """
    xs, orders = division.points(region), division.orders[division.homes == region]
    xs = xs[np.isfinite(xs).all(axis=1)][:: 1 + len(xs) // _POINTS]
    if (orders[1:] != orders[:-1]).any(axis=1).sum() < _SWITCHES:
        return xs
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    undoing = distinct[counts >= min(_COMMON * len(orders), counts.max())].argsort(axis=1)
    spread_out = permute(density.model, density.values(xs), undoing[np.arange(len(xs)) % len(undoing)])
    return density.unconstrain(spread_out)


def _power(matrix: NDArray[Any], exponent: float) -> NDArray[Any]:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-12) ** exponent @ vectors.T
