"""What formulas need that JAX lacks, or cannot differentiate."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special


def log_sum_exp(*terms: Any) -> Any:
    """log(exp(a) + exp(b) + ...), with a finite gradient even where all terms are -inf."""
    stacked = stack(*terms, axis=0)
    none = jnp.all(stacked == -jnp.inf, axis=0)
    return jnp.where(none, -jnp.inf, special.logsumexp(jnp.where(none, 0.0, stacked), axis=0))


def log_of_beta(a: Any, b: Any) -> Any:
    """By Stirling's series if a shape is large. JAX's own `betaln` is off by up to 1e-6."""
    small, large = jnp.minimum(a, b), jnp.maximum(a, b)
    series = (a + b - 0.5) * jnp.log1p(small / large) + small * (
        jnp.log(large) - 1 - 1 / (12 * large * (a + b))
    )
    rising = jnp.where(large > 1e3, series, special.gammaln(a + b) - special.gammaln(large))
    return special.gammaln(small) - rising


def beta_fraction(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """beta_inc by Lentz's method on DiDonato and Morris's continued fraction, quick below the mean.

    `rest` is 1 - x, with the digits that x lacks when it is near 1.
    """
    gap = a * rest - b * x + 1

    def unfinished(state: Any) -> Any:
        n, _, _, _, change = state
        return (n < 8) | (n < 10_000) & jnp.any(jnp.abs(change - 1) > 1e-15)

    def next_term(state: Any) -> Any:
        n, c, d, fraction, _ = state
        shared = n * (b - n) * x / (a + 2 * n - 1)
        above = shared * x * (a + n - 1) * (a + b + n - 1) / (a + 2 * n - 1)
        below = n + shared + (a + n) * (gap + n * (1 + rest)) / (a + 2 * n + 1)
        c, d = below + above / c, 1 / (below + above * d)
        return n + 1, c, d, fraction * c * d, c * d

    first = a * gap / (a + 1)
    fraction = jax.lax.while_loop(unfinished, next_term, (1, first, jnp.zeros_like(gap), first, first))[3]
    return jnp.exp(-a * jnp.log1p(rest / x) - b * jnp.log1p(x / rest) - log_of_beta(a, b)) / fraction


@jax.jit
def beta_inc_with_slopes(a: Any, b: Any, x: Any) -> tuple[Any, Any]:
    """beta_inc, and its derivatives in the three arguments along a last axis."""
    inside = (x > 0) & (x < 1)
    flip = x > (a + 1) / (a + b + 2)

    def shifted(by: Any) -> Any:
        p, q, u = a + by[0], b + by[1], jnp.where(inside, x, 0.5) + by[2]
        tail = beta_fraction(*jnp.where(flip, jnp.stack([q, p, 1 - u, u]), jnp.stack([p, q, u, 1 - u])))
        value = jnp.where(inside, jnp.where(flip, 1 - tail, tail), jnp.clip(x, 0, 1))
        return value, value

    slopes, value = jax.jacfwd(shifted, has_aux=True)(jnp.zeros(3))
    return value, slopes


def beta_inc(a: Any, b: Any, x: Any) -> Any:
    """The regularised incomplete beta function. JAX's own has no derivative in its shapes."""

    def with_tangent(primals: Any, tangents: Any) -> Any:
        value, slopes = beta_inc_with_slopes(*primals)
        return value, jnp.sum(slopes * jnp.stack(tangents, -1), axis=-1)

    function = jax.custom_jvp(lambda *primals: beta_inc_with_slopes(*primals)[0])
    function.defjvp(with_tangent)
    return function(*stack(a, b, x, axis=0))


def stack(*entries: Any, axis: int = -1) -> Any:
    """The entries, broadcast together and then joined along a new axis."""
    return jnp.stack(jnp.broadcast_arrays(*entries), axis=axis, dtype=float)
