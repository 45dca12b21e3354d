"""The linear change of coordinates that makes a posterior resemble a standard normal."""

from dataclasses import dataclass
from typing import Any, Final, Self

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.families.circular import wrap

DENSE_SIZE: Final = 100  # up to here a full matrix costs little, and warm-up can learn one


@dataclass(frozen=True, eq=False)
class Whitening:
    """x = centre + scale @ z, where a vector `scale` is a diagonal."""

    centre: NDArray[Any]
    scale: NDArray[Any]
    angles: NDArray[Any]  # true for the coordinates of x in which the density has period 2 pi

    @classmethod
    def of(cls, centre: NDArray[Any], scale: NDArray[Any], angles: NDArray[Any]) -> Self:
        """The same spread, arranged so that an angle's coordinate in z moves nothing but angles."""
        centre, scale = np.asarray(centre, float), np.asarray(scale, float)
        if scale.ndim == 1 and len(scale) <= DENSE_SIZE:
            scale = np.diag(scale)
        if scale.ndim == 2 and angles.any():
            order = np.argsort(angles, kind="stable")
            triangle = np.linalg.qr(scale[order].T).R.T
            scale = np.empty_like(triangle)
            scale[np.ix_(order, order)] = triangle
        return cls(centre, scale, angles)

    @property
    def turn_weights(self) -> NDArray[Any]:
        """Each coordinate's say in ending a path. A vague angle can spin for ever and never turn back."""
        return np.where(self.angles, 0.01, 1.0)

    def colour(self, zs: NDArray[Any]) -> NDArray[Any]:
        return self.centre + (zs * self.scale if self.scale.ndim == 1 else zs @ self.scale.T)

    def whiten(self, xs: NDArray[Any]) -> NDArray[Any]:
        """For one point or a row for each. An angle is taken the short way round from the centre."""
        offsets = np.where(self.angles, wrap(xs - self.centre), xs - self.centre)
        return offsets / self.scale if self.scale.ndim == 1 else np.linalg.solve(self.scale, offsets.T).T

    def pull_back(self, gradient: NDArray[Any]) -> NDArray[Any]:
        """A gradient in x as one in z."""
        return gradient * self.scale if self.scale.ndim == 1 else gradient @ self.scale

    def refitted(self, xs: NDArray[Any]) -> "Whitening":
        """Fitted to draws, on top of this whitening, which decides what they are too few to show."""
        count, size = xs.shape
        centre = np.where(self.angles, np.angle(np.exp(1j * xs).sum(axis=0)), xs.mean(axis=0))
        zs = Whitening(centre, self.scale, self.angles).whiten(xs)
        spread = np.sqrt((np.sum(zs**2, axis=0) + 5e-3) / (count + 5))  # Stan's shrinkage
        if size > DENSE_SIZE:
            return Whitening(centre, self.scale * spread, self.angles)
        root = np.linalg.cholesky(_shrunk_correlation(zs / spread))
        return Whitening.of(centre, self.scale * spread @ root, self.angles)


def _shrunk_correlation(standard: NDArray[Any]) -> NDArray[Any]:
    """Shrunk toward the identity by the share of it that is noise (Schäfer and Strimmer 2005)."""
    count, size = standard.shape
    apart = ~np.eye(size, dtype=bool)
    correlation = standard.T @ standard / count * apart
    noise = ((standard**2).T @ standard**2 / count - correlation**2)[apart].sum() / count
    share = np.clip(noise / max(np.sum(correlation**2), 1e-12), 5 / (count + 5), 1)
    return np.eye(size) + (1 - share) * correlation * count / (count + 5)
