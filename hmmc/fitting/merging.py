"""Joins the modes that differ only in which state was the reference of some log odds.

Their priors differ, so they are sampled and weighed apart. Once the draws are relabelled they are one.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model
from hmmc.compiler.symmetry import labellings, symmetries
from hmmc.fitting.draws import flatten, take
from hmmc.fitting.posterior import Posterior, WeightedMode
from hmmc.fitting.summary import means
from hmmc.fitting.traits import features, traits


def merge_modes(model: Model, data: Data, posterior: Posterior) -> Posterior:
    if len(posterior.modes) == 1 or labellings(model, data).size == symmetries(model, data).size:
        return posterior
    old = posterior.stats["mode"]
    looks = features(traits(model, data, flatten(model, posterior.values)))
    parts = [looks[old.ravel() == mode] for mode in range(len(posterior.modes))]
    first = np.array([next(i for i, other in enumerate(parts) if _is_like(part, other)) for part in parts])
    weights, errors = np.transpose([(mode.weight, mode.error) for mode in posterior.modes])
    new, modes = np.zeros_like(old), list[WeightedMode]()
    for leader in sorted(set(first), key=lambda leader: -weights[first == leader].sum()):
        joined = first == leader
        new[joined[old]] = len(modes)
        # The weights sum to one, so a share is as certain as the rest is.
        error = min(math.hypot(*errors[joined]), math.hypot(*errors[~joined]))
        own = means(model, data.encoding, take(posterior.values, joined[old]))
        modes.append(WeightedMode(float(weights[joined].sum()), error, own))
    return replace(posterior, stats=posterior.stats | {"mode": new}, modes=tuple(modes))


def _is_like(draws: NDArray[Any], others: NDArray[Any]) -> bool:
    """Whether every feature's mean is within one standard deviation of the others', allowing for noise."""
    gap = np.abs(draws.mean(axis=0) - others.mean(axis=0))
    return bool(np.isclose(gap, 0, atol=1e-9 + others.std(axis=0) * (1 + 4 / math.sqrt(len(draws)))).all())
