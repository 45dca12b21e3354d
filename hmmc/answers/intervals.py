"""Means and central intervals of draws."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from hmmc.answers.ensemble import Array
from hmmc.compiler.families.circular import wrap
from hmmc.fitting.summary import quantile_names


@dataclass(frozen=True)
class Interval:
    ends: tuple[float, float]  # probabilities
    names: tuple[str, str]  # such as q05 and q95

    @classmethod
    def of(cls, probability: float) -> Self:
        return cls(((1 - probability) / 2, (1 + probability) / 2), quantile_names(probability))


def describe(
    draws: Array,
    interval: Interval,
    *,
    angle: bool = False,
    weights: Array | None = None,
    method: Literal["linear", "inverted_cdf"] = "linear",
) -> Array:
    """The mean and the interval's two ends, as (3, ...), of draws along the last axis.

    An angle has its mean direction, and the quantiles of its turn from that, so its interval may wrap.
    """
    if angle:
        mean = np.angle(np.average(np.exp(1j * draws), -1, weights))
        turns = np.quantile(wrap(draws - mean[..., None]), interval.ends, -1, weights=weights, method=method)
        return np.stack([mean, *wrap(mean + turns)])
    with np.errstate(invalid="ignore"):
        ends = np.quantile(draws, interval.ends, -1, weights=weights, method=method)
        return np.stack([np.average(draws, -1, weights), *ends])
