"""A metric in Stan's own coordinates, from a guess of the posterior's shape in another back end's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_STEP = 0.02  # in standard deviations
_LEAST_ADAPTED_VARIANCE = 1e-6


def inverse_metric(
    centre: NDArray[Any],
    scale: NDArray[Any],
    gradients: Callable[[NDArray[Any]], NDArray[Any]],
    bends: NDArray[Any] | None = None,
) -> NDArray[Any] | None:
    """A matrix if `scale` is one, and otherwise a diagonal. None if the gradients describe no peak.

    `gradients` takes points in the coordinates of `centre`, and answers in Stan's. Let H be Stan's
    precision matrix and J the map's Jacobian. Along column i of `scale` the gradient changes at the
    rate g_i = -H J scale_i, and J scale scale' J' is H's inverse, so the sum of g_i g_i' is H.
    A `scale` that is not from the Hessian comes with its `bends`, which are -g' J scale and so give J scale.
    """
    steps = _STEP * (np.diag(scale) if scale.ndim == 1 else scale.T)
    above, below = np.split(gradients(np.concatenate([centre + steps, centre - steps])), 2)
    with np.errstate(all="ignore"):
        slopes = (above - below) / (2 * _STEP)
        spreads = 1 / np.linalg.norm(slopes, axis=0)
    if not (np.isfinite(spreads).all() and (spreads > 0).all()):
        return None
    if scale.ndim == 1:
        return spreads**2
    # Working in units of the spreads keeps parameters of very different sizes from looking singular.
    columns, singular_values, directions = np.linalg.svd(slopes * spreads, full_matrices=False)
    if singular_values[-1] < 1e-6 * singular_values[0]:
        return None
    root = spreads[:, None] * directions.T / singular_values
    if bends is not None:
        root = root @ columns.T @ bends
    return root @ root.T


def survives_adaptation(metric: NDArray[Any]) -> bool:
    """Stan adds about 1e-5 to every variance that it estimates, which would swamp a much smaller one."""
    variances = np.linalg.eigvalsh(metric) if metric.ndim == 2 else metric
    return bool(variances.min() > _LEAST_ADAPTED_VARIANCE)
