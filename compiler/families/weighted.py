"""Summaries of weighted data, from which families guess their arguments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MARGIN = 1e-3


@dataclass(frozen=True)
class Weighted:
    """Rows along the first axis, with weights that sum to one."""

    y: NDArray[Any]
    weights: NDArray[Any]
    size: Any = None

    @classmethod
    def of(cls, y: ArrayLike, weights: ArrayLike, size: ArrayLike | None) -> Self:
        weights = np.asarray(weights, dtype=float)
        if not weights.sum() > 0:
            weights = np.ones_like(weights)
        return cls(np.asarray(y, dtype=float), weights / weights.sum(), size)

    def map(self, function: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        return replace(self, y=function(self.y))

    def average(self, values: Any) -> Any:
        return self.weights @ values

    @property
    def mean(self) -> Any:
        return self.average(self.y)

    @property
    def positive_mean(self) -> Any:
        """Above zero even if every value is zero."""
        return self.mean if self.mean > 0 else _MARGIN

    @property
    def sd(self) -> Any:
        """Above zero even if the weighted values are tied: it then follows the scale of all the rows."""
        overall = np.where(np.ptp(self.y, axis=0) > 0, self.y.std(axis=0), np.abs(self.y[0]))
        floor = _MARGIN * np.where(overall > 0, overall, 1)
        sd = np.sqrt(self.average((self.y - self.mean) ** 2))
        return np.where(sd > 1e-9 * floor + 1e-14 * np.abs(self.mean), sd, floor)[()]

    @property
    def correlation(self) -> NDArray[Any]:
        """Shrunk a little, so that it is positive definite."""
        standard = (self.y - self.mean) / self.sd
        correlation = (1 - _MARGIN) * (standard.T * self.weights) @ standard
        np.fill_diagonal(correlation, 1)
        return correlation

    @property
    def covariance(self) -> NDArray[Any]:
        return self.correlation * np.outer(self.sd, self.sd)

    @property
    def median(self) -> Any:
        return np.quantile(self.y, 0.5, weights=self.weights, method="inverted_cdf")

    @property
    def median_deviation(self) -> Any:
        return self.map(lambda y: np.abs(y - self.median)).median or self.sd

    @property
    def direction(self) -> tuple[Any, Any]:
        """The mean direction of angles, and their mean resultant length."""
        resultant = self.average(np.exp(1j * self.y))
        return np.angle(resultant), np.clip(np.abs(resultant), _MARGIN, 1 - 1e-9)


def inside_unit(probability: Any) -> Any:
    return np.clip(probability, _MARGIN, 1 - _MARGIN)


def inside_simplex(totals: NDArray[Any]) -> NDArray[Any]:
    shares = totals / (totals.sum() or 1) + _MARGIN / len(totals)
    return shares / shares.sum()
