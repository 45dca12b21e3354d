"""Priors and supports that NumPyro lacks. None of these transforms clips its values."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform, biject_to


class Prior(dist.Distribution):
    """An array on `support` whose log density is the sum of `log_terms(array)`, up to a constant."""

    def __init__(self, log_terms: Callable[[Any], Any], support: Any, shape: tuple[int, ...] = ()) -> None:
        self.log_terms = log_terms
        self._support = constraints.independent(support, len(shape) - support.event_dim)
        super().__init__(event_shape=shape, validate_args=False)

    def log_prob(self, value: Any) -> Any:
        return jnp.sum(self.log_terms(value))


class Half(dist.FoldedDistribution):
    """The positive half of a distribution that is symmetric about zero."""

    def log_prob(self, value: Any) -> Any:
        return self.base_dist.log_prob(value) + jnp.log(2)


class Image(constraints.Constraint):
    """A support that is sampled through `transform`, from free coordinates."""

    def __init__(self, transform: Any) -> None:
        self.transform = transform
        self.event_dim = transform.codomain.event_dim
        biject_to.register(Image, lambda image: image.transform)

    def __call__(self, value: Any) -> Any:
        return self.transform.codomain(value)


class Angle(Transform):
    """Winds the line round the circle, so that there is no wall at pi."""

    def __call__(self, x: Any) -> Any:
        return x - 2 * jnp.pi * jnp.ceil(x / (2 * jnp.pi) - 0.5)

    def _inverse(self, y: Any) -> Any:
        return y

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        return jnp.zeros_like(x)


class Between(Transform):
    """Onto (lower, upper), entry by entry. Any of the ends may be infinite."""

    def __init__(self, lower: Any, upper: Any) -> None:
        self.has_lower, self.has_upper = jnp.isfinite(lower), jnp.isfinite(upper)
        self.lower = jnp.where(self.has_lower, lower, 0.0)
        self.upper = jnp.where(self.has_upper, upper, 0.0)
        self.width = self.choose(self.upper - self.lower, 1.0, 1.0, 1.0)

    def choose(self, both: Any, lower_only: Any, upper_only: Any, neither: Any) -> Any:
        with_lower = jnp.where(self.has_upper, both, lower_only)
        return jnp.where(self.has_lower, with_lower, jnp.where(self.has_upper, upper_only, neither))

    def __call__(self, x: Any) -> Any:
        # Measured from the nearer end, which keeps the digits of a value close to it.
        gap = self.width * jax.nn.sigmoid(jnp.where(x < 0, x, -x))
        inside = jnp.where(x < 0, self.lower + gap, self.upper - gap)
        step = jnp.exp(self.choose(0.0, x, -x, 0.0))
        return self.choose(inside, self.lower + step, self.upper - step, x)

    def _inverse(self, y: Any) -> Any:
        above, below = jnp.log(y - self.lower), jnp.log(self.upper - y)
        return self.choose(above - below, above, -below, y)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        return self.choose(jnp.log(self.width) - x - 2 * jax.nn.softplus(-x), x, -x, 0.0)


class Increasing(Transform):
    """Onto arrays that increase along `axis`, with each entry between its own bounds."""

    def __init__(self, lower: Any, upper: Any, axis: int = -1) -> None:
        self.lower, self.upper, self.axis = lower, upper, axis

    domain = codomain = property(lambda self: constraints.independent(constraints.real, -self.axis))

    def walk(self, array: Any, step: Callable[[Between, Any], tuple[Any, Any]]) -> Any:
        """Visit the entries in turn. `step` gives an entry's value, which bounds the next, and a result."""
        array, lower, upper = (
            jnp.moveaxis(jnp.broadcast_to(part, array.shape).astype(float), self.axis, 0)
            for part in (array, self.lower, self.upper)
        )
        for k in reversed(range(len(upper) - 1)):  # leave room for the entries still to come
            upper = upper.at[k].set(jnp.minimum(upper[k], upper[k + 1]))

        def visit(previous: Any, entry: Any) -> Any:
            return step(Between(jnp.maximum(previous, entry[1]), entry[2]), entry[0])

        return jnp.moveaxis(jax.lax.scan(visit, lower[0], (array, lower, upper))[1], 0, self.axis)

    def __call__(self, x: Any) -> Any:
        return self.walk(x, lambda between, x: (between(x), between(x)))

    def _inverse(self, y: Any) -> Any:
        return self.walk(y, lambda between, y: (y, between.inv(y)))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        terms = self.walk(x, lambda between, x: (between(x), between.log_abs_det_jacobian(x, None)))
        return terms.sum(axis=tuple(range(self.axis, 0)))


class Simplex(Transform):
    """Onto rows that sum to one, are zero where `allowed` is, and lie above `floor` elsewhere.

    The coordinates are log odds against each row's reference: the diagonal of a square matrix where
    that is allowed, and otherwise the first allowed entry. A row with none is all zero.
    """

    domain = constraints.real_vector
    codomain = property(lambda self: constraints.independent(constraints.nonnegative, self.allowed.ndim))

    def __init__(self, allowed: Any, floor: Any = 0.0) -> None:
        self.allowed = np.asarray(allowed, bool)
        *rows, size = self.allowed.shape
        preference = self.allowed * (1 + np.eye(size) if rows[-1:] == [size] else 1)
        self.reference = np.arange(size) == preference.argmax(axis=-1, keepdims=True)
        self.free = self.allowed & ~self.reference
        self.floor = jnp.where(self.allowed, floor, 0.0)
        self.spare = 1 - self.floor.sum(axis=-1, keepdims=True)

    def log_shares(self, x: Any) -> Any:
        log_odds = jnp.where(self.reference, 0.0, -jnp.inf)
        return jax.nn.log_softmax(log_odds.at[np.nonzero(self.free)].set(x, unique_indices=True))

    def __call__(self, x: Any) -> Any:
        return jnp.where(self.allowed, self.floor + self.spare * jnp.exp(self.log_shares(x)), 0.0)

    def _inverse(self, y: Any) -> Any:
        logs = jnp.log(jnp.maximum(y - self.floor, 1e-300))
        return (logs - jnp.sum(logs * self.reference, axis=-1, keepdims=True))[self.free]

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        return jnp.sum(jnp.where(self.allowed, self.log_shares(x), 0.0) + self.free * jnp.log(self.spare))

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.allowed.shape

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (int(self.free.sum()),)
