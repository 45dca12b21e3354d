"""Families built on a vector of shares. Missing entries are pooled into one, which is exact."""

from typing import Any

import numpy as np
import sympy
from sympy import oo

from hmmc.compiler.families.counts import BINOMIAL
from hmmc.compiler.families.real import BETA
from hmmc.compiler.families.record import (
    COUNT,
    COUNT_VECTOR,
    POSITIVE_VECTOR,
    SIMPLEX,
    Argument,
    Domain,
    Family,
    Formulas,
    Joint,
    Native,
)
from hmmc.compiler.families.weighted import Weighted, inside_simplex
from hmmc.compiler.functions import SafeLog, where
from hmmc.compiler.symbols import Arg, Expr


def log_share(xp: Any, share: Any) -> Any:
    """A logarithm whose gradient is finite at zero."""
    return xp.where(share <= 0, -xp.inf, xp.log(xp.where(share <= 0, 1.0, share)))


def categorical(xp: Any, special: Any, y: Any, theta: Any, gaps: Any = None) -> Any:
    """The log probability of category y, counted from 1."""
    log_theta, size = log_share(xp, theta), theta.shape[-1]
    position = (xp.clip(y, 1, size) - 1).astype(int)
    if theta.ndim == 3 and theta.shape[1] == 1 and position.ndim == 1:
        picked = xp.take(log_theta[:, 0], position, axis=1)
    else:
        picked = xp.where(position[..., None] == xp.arange(size), log_theta, 0.0).sum(-1)
    return xp.where((y >= 1) & (y <= size), picked, -xp.inf)


def _share_where(theta: Arg, condition: Any) -> Expr:
    return sympy.Add(*(share * where(condition(j), 1, 0) for j, share in enumerate(theta, 1)))


def _categorical_mean(theta: Arg) -> Expr:
    return sympy.Add(*(j * share for j, share in enumerate(theta, 1)))


def _categorical_variance(theta: Arg) -> Expr:
    mean = _categorical_mean(theta)
    return sympy.Add(*((j - mean) ** 2 * share for j, share in enumerate(theta, 1)))


def _categorical_quantile(p: Any, theta: Any) -> Any:
    totals = np.cumsum(theta, axis=-1)
    return 1 + ((totals < np.expand_dims(p, -1) * totals[..., -1:]) | (totals == 0)).sum(-1)


def _categorical_estimate(data: Weighted) -> tuple[Any]:
    size = int(data.y.max() if data.size is None else data.size)
    return (inside_simplex(np.bincount(data.y.astype(int) - 1, data.weights, size)),)


CATEGORICAL = Family(
    name="Categorical",
    description="One of the categories 1 to `N`, with probabilities `theta`.",
    arguments=(Argument("theta", SIMPLEX),),
    support=Domain("integer", 0, lower=1, includes_lower=True),
    ends=lambda theta: (1, len(theta) if isinstance(theta, tuple) else oo),
    formulas=Formulas(
        log_density=lambda y, theta: SafeLog(_share_where(theta, lambda j: sympy.Eq(y, j))),
        log_cdf=lambda y, theta: SafeLog(_share_where(theta, lambda j: y >= j)),
        log_survival=lambda y, theta: SafeLog(_share_where(theta, lambda j: y < j)),
        mean=_categorical_mean,
        variance=_categorical_variance,
        log_between=lambda lower, upper, theta: SafeLog(
            _share_where(theta, lambda j: (lower < j) & (upper >= j))
        ),
    ),
    joint=Joint(
        categorical,
        helpers=(log_share,),
        stan="""\
// The log probability of each category y[n] under the row theta[n].
vector categorical_rows(array[] int y, matrix theta) {
  vector[size(y)] result;
  for (n in 1:size(y)) {
    result[n] = theta[n, y[n]] > 0 ? log(theta[n, y[n]]) : negative_infinity();
  }
  return result;
}""",
    ),
    draw=lambda rng, theta: _categorical_quantile(rng.random(np.shape(theta)[:-1]), theta),
    quantile=_categorical_quantile,
    estimate=_categorical_estimate,
    stay_offset=0,
)


def multinomial(xp: Any, special: Any, y: Any, theta: Any, trials: Any, gaps: Any = None) -> Any:
    """The log probability of the seen counts; the other trials fall in the missing categories."""
    seen = xp.ones(y.shape[-1], dtype=bool) if gaps is None else gaps[0][gaps[1]]
    counts = xp.where(seen, y, 0.0)
    left = trials - counts.sum(-1)
    log_left = log_share(xp, xp.where(seen, 0.0, theta).sum(-1))
    terms = counts * xp.where(counts > 0, log_share(xp, theta), 0.0) - special.gammaln(counts + 1)
    pooled = left * xp.where(left > 0, log_left, 0.0) - special.gammaln(xp.abs(left) + 1)
    return xp.where(left < 0, -xp.inf, special.gammaln(trials + 1.0) + terms.sum(-1) + pooled)


MULTINOMIAL = Family(
    name="Multinomial",
    description="How `N` trials fall into the columns, with probabilities `theta`.",
    arguments=(Argument("theta", SIMPLEX), Argument("N", COUNT, role="size")),
    support=COUNT_VECTOR,
    joint=Joint(
        multinomial,
        helpers=(log_share,),
        stan="""\
// The log probability of each row's seen counts; the other trials fall in the missing categories.
vector multinomial_rows(matrix y, array[] int seen, matrix theta, real trials) {
  vector[cols(y)] missing = rep_vector(1, cols(y));
  missing[seen] = rep_vector(0, size(seen));
  vector[rows(y)] result;
  for (n in 1:rows(y)) {
    row_vector[size(seen) + 1] counts = append_col(y[n, seen], trials - sum(y[n, seen]));
    row_vector[size(seen) + 1] shares = append_col(theta[n, seen], theta[n] * missing);
    result[n] = lgamma(trials + 1);
    for (j in 1:cols(counts)) {
      if (counts[j] < 0 || (counts[j] > 0 && shares[j] <= 0)) {
        result[n] += negative_infinity();
      } else if (counts[j] > 0) {
        result[n] += counts[j] * log(shares[j]) - lgamma(counts[j] + 1);
      }
    }
  }
  return result;
}""",
        marginal=BINOMIAL,
        marginal_arguments=lambda theta, trials: (theta, trials[..., None]),
    ),
    draw=lambda rng, theta, trials: rng.multinomial(
        np.asarray(trials, dtype=np.int64), theta / np.sum(theta, axis=-1, keepdims=True)
    ),
    estimate=lambda data: (
        inside_simplex(data.mean),
        data.y.sum(-1).max() if data.size is None else data.size,
    ),
)


def dirichlet(xp: Any, special: Any, y: Any, alpha: Any, gaps: Any = None) -> Any:
    """The log density of the seen shares; the missing ones are pooled."""
    seen = xp.ones(y.shape[-1], dtype=bool) if gaps is None else gaps[0][gaps[1]]
    logs = xp.log(xp.where(seen & ((y > 0) | (alpha != 1)), y, 1.0))
    total = special.gammaln(alpha.sum(-1)) + ((alpha - 1) * logs - seen * special.gammaln(alpha)).sum(-1)
    if gaps is None:
        return total
    complete = seen.all(-1)
    pooled = xp.where(complete, 1.0, xp.where(seen, 0.0, alpha).sum(-1))
    left = xp.where(complete, 1.0, 1 - xp.where(seen, y, 0.0).sum(-1))
    density = total + (pooled - 1) * xp.log(xp.where(left > 0, left, 1.0)) - special.gammaln(pooled)
    return xp.where(left > 0, density, -xp.inf)


def _draw_dirichlet(rng: np.random.Generator, alpha: Any) -> Any:
    """Through the logs of gamma draws, which underflow themselves when alpha is small."""
    alpha = np.asarray(alpha, dtype=float)
    logs = np.log(rng.gamma(alpha + 1)) - rng.standard_exponential(alpha.shape) / alpha
    shares = np.exp(logs - logs.max(-1, keepdims=True))
    return np.maximum(shares / shares.sum(-1, keepdims=True), np.finfo(float).tiny)


def _dirichlet_estimate(data: Weighted) -> tuple[Any]:
    total = np.sum(data.mean * (1 - data.mean)) / np.sum(data.sd**2) - 1
    return (max(total, 0.1) * inside_simplex(data.mean),)


DIRICHLET = Family(
    name="Dirichlet",
    description="Shares that sum to one, with means in proportion to `alpha`.",
    arguments=(Argument("alpha", POSITIVE_VECTOR),),
    support=SIMPLEX,
    joint=Joint(
        dirichlet,
        stan="""\
// The log density of each row's seen shares; the missing ones are pooled.
vector dirichlet_rows(matrix y, array[] int seen, matrix alpha) {
  vector[cols(y)] missing = rep_vector(1, cols(y));
  missing[seen] = rep_vector(0, size(seen));
  vector[rows(y)] result;
  for (n in 1:rows(y)) {
    result[n] = lgamma(sum(alpha[n])) - sum(lgamma(alpha[n, seen]))
                + sum(lmultiply(alpha[n, seen] - 1, y[n, seen]));
    if (size(seen) < cols(y)) {
      real pooled = alpha[n] * missing;
      result[n] += (pooled - 1) * log1m(sum(y[n, seen])) - lgamma(pooled);
    }
  }
  return result;
}""",
        marginal=BETA,
        marginal_arguments=lambda alpha: (alpha, alpha.sum(-1, keepdims=True) - alpha),
    ),
    draw=_draw_dirichlet,
    estimate=_dirichlet_estimate,
    stan=Native.parse("dirichlet", "alpha"),
    numpyro=Native.parse("Dirichlet", "alpha"),
)
