"""The multivariate Gaussian and Student families. Missing entries are marginalised exactly."""

from typing import Any

import numpy as np

from hmmc.compiler.families.real import GAUSSIAN, STUDENT
from hmmc.compiler.families.record import (
    CHOLESKY_CORR,
    COVARIANCE,
    POSITIVE,
    POSITIVE_VECTOR,
    REAL_VECTOR,
    Argument,
    Family,
    Joint,
    Native,
)

_MU = Argument("mu", REAL_VECTOR, role="location")
_SIGMA = Argument("sigma", COVARIANCE, role="spread")


def mahalanobis(xp: Any, centred: Any, factor: Any, gaps: Any) -> tuple[Any, Any, Any]:
    """The squared distance, half the log determinant and the dimension, over each row's seen entries.

    `factor` is a Cholesky factor. Missing entries are given unit variance and no correlation, so there is
    one factorisation per pattern of gaps, unless the matrix itself changes by row.
    """
    size = centred.shape[-1]
    shared = factor.ndim == 2 or factor.shape[-3] == 1
    if gaps is not None:
        patterns, pattern = gaps
        masks = patterns if shared else patterns[pattern]
        both = masks[:, :, None] & masks[:, None, :]
        factor = xp.linalg.cholesky(xp.where(both, factor @ factor.mT, xp.eye(size)))
        centred, size = xp.where(patterns[pattern], centred, 0.0), patterns.sum(-1)[pattern]
    whiten = xp.linalg.inv(factor)
    log_root = xp.log(xp.linalg.diagonal(factor)).sum(-1)
    if shared and gaps is None and centred.ndim > 1:
        white = centred @ (whiten if whiten.ndim == 2 else whiten[..., 0, :, :]).mT
    else:
        if shared and gaps is not None:
            whiten, log_root = whiten[..., pattern, :, :], log_root[..., pattern]
        white = xp.einsum("...ij,...j->...i", whiten, centred)
    return xp.einsum("...i,...i->...", white, white), log_root, size


def mv_gaussian(xp: Any, special: Any, y: Any, mu: Any, sigma: Any, gaps: Any = None) -> Any:
    """The multivariate normal log density of each row's seen entries."""
    distance, log_root, size = mahalanobis(xp, y - mu, xp.linalg.cholesky(sigma), gaps)
    return -distance / 2 - (log_root + size / 2 * xp.log(2 * xp.pi))


def mv_gaussian_cor(xp: Any, special: Any, y: Any, mu: Any, factor: Any, sigma: Any, gaps: Any = None) -> Any:
    """The multivariate normal log density of each row's seen entries, from scales and a correlation."""
    distance, log_root, size = mahalanobis(xp, (y - mu) / sigma, factor, gaps)
    seen = xp.ones(y.shape[-1]) if gaps is None else gaps[0][gaps[1]]
    return -distance / 2 - (log_root + (seen * xp.log(sigma)).sum(-1) + size / 2 * xp.log(2 * xp.pi))


def mv_student(xp: Any, special: Any, y: Any, mu: Any, sigma: Any, nu: Any, gaps: Any = None) -> Any:
    """The multivariate t log density of each row's seen entries."""
    distance, log_root, size = mahalanobis(xp, y - mu, xp.linalg.cholesky(sigma), gaps)
    # lgamma(x + n) - lgamma(x) - n log(x), by Stirling's series where those terms would cancel.
    x, n = nu / 2, size / 2
    plain = special.gammaln(x + n) - special.gammaln(x) - n * xp.log(x)
    series = (x + n - 0.5) * xp.log1p(n / x) - n - n / (12 * x * (x + n))
    constant = xp.where(x < 1000, plain, series) - n * xp.log(2 * xp.pi) - log_root
    return constant - (x + n) * xp.log1p(distance / nu)


def _noise(rng: np.random.Generator, factor: Any, *vectors: Any) -> Any:
    shape = np.broadcast_shapes(np.shape(factor)[:-1], *map(np.shape, vectors))
    return (factor @ rng.standard_normal((*shape, 1)))[..., 0]


def _draw_student(rng: np.random.Generator, mu: Any, sigma: Any, nu: Any) -> Any:
    nu = np.expand_dims(nu, -1)
    noise = _noise(rng, np.linalg.cholesky(sigma), mu, nu)
    return mu + noise * np.sqrt(nu / rng.chisquare(nu, (*noise.shape[:-1], 1)))


def _scales(sigma: Any) -> Any:
    return np.sqrt(np.linalg.diagonal(sigma))


MV_GAUSSIAN = Family(
    name="MVGaussian",
    description="Multivariate normal, with mean `mu` and covariance matrix `sigma`.",
    arguments=(_MU, _SIGMA),
    support=REAL_VECTOR,
    joint=Joint(
        mv_gaussian,
        helpers=(mahalanobis,),
        stan="""\
// The multivariate normal log density of each row's seen entries.
vector mv_gaussian_rows(matrix y, array[] int seen, matrix mu, matrix sigma) {
  matrix[size(seen), size(seen)] root = cholesky_decompose(sigma[seen, seen]);
  vector[rows(y)] squares = columns_dot_self(mdivide_left_tri_low(root, (y[:, seen] - mu[:, seen])'))';
  return -0.5 * squares - (sum(log(diagonal(root))) + 0.5 * size(seen) * log(2 * pi()));
}""",
        marginal=GAUSSIAN,
        marginal_arguments=lambda mu, sigma: (mu, _scales(sigma)),
    ),
    draw=lambda rng, mu, sigma: mu + _noise(rng, np.linalg.cholesky(sigma), mu),
    estimate=lambda data: (data.mean, data.covariance),
    stan=Native.parse("multi_normal", "mu sigma"),
    numpyro=Native.parse("MultivariateNormal", "mu sigma"),
)

MV_GAUSSIAN_COR = Family(
    name="MVGaussianCor",
    aliases=("MVGaussianCholeskyCor",),
    description="Multivariate normal, with mean `mu`, correlation matrix `L L'` and scales `sigma`.",
    arguments=(_MU, Argument("L", CHOLESKY_CORR), Argument("sigma", POSITIVE_VECTOR, 1, role="spread")),
    support=REAL_VECTOR,
    joint=Joint(
        mv_gaussian_cor,
        helpers=(mahalanobis,),
        stan="""\
// The multivariate normal log density of each row's seen entries, from scales and a correlation.
vector mv_gaussian_cor_rows(matrix y, array[] int seen, matrix mu, matrix L, matrix sigma) {
  int n = size(seen);
  matrix[n, n] root = n == cols(y) ? L : cholesky_decompose(tcrossprod(L[seen]));
  matrix[rows(y), n] standard = (y[:, seen] - mu[:, seen]) ./ sigma[:, seen];
  vector[rows(y)] squares = columns_dot_self(mdivide_left_tri_low(root, standard'))';
  return -0.5 * squares - log(sigma[:, seen]) * rep_vector(1, n)
         - (sum(log(diagonal(root))) + 0.5 * n * log(2 * pi()));
}""",
        marginal=GAUSSIAN,
        marginal_arguments=lambda mu, factor, sigma: (mu, sigma),
    ),
    draw=lambda rng, mu, factor, sigma: mu + sigma * _noise(rng, factor, mu, sigma),
    estimate=lambda data: (data.mean, np.linalg.cholesky(data.correlation), data.sd),
    stan=Native("multi_normal_cholesky", ("{mu}", "diag_pre_multiply({sigma}, {L})")),
    numpyro=Native("MultivariateNormal", ("{mu}", "scale_tril=jnp.expand_dims({sigma}, -1) * {L}")),
)

MV_STUDENT = Family(
    name="MVStudent",
    description="Multivariate t, with centre `mu`, scale matrix `sigma` and `nu` degrees of freedom.",
    arguments=(_MU, _SIGMA, Argument("nu", POSITIVE)),
    support=REAL_VECTOR,
    joint=Joint(
        mv_student,
        helpers=(mahalanobis,),
        stan="""\
// The multivariate t log density of each row's seen entries.
vector mv_student_rows(matrix y, array[] int seen, matrix mu, matrix sigma, real nu) {
  real half = 0.5 * size(seen);
  matrix[size(seen), size(seen)] root = cholesky_decompose(sigma[seen, seen]);
  vector[rows(y)] squares = columns_dot_self(mdivide_left_tri_low(root, (y[:, seen] - mu[:, seen])'))';
  real log_constant = lgamma(half) - lbeta(0.5 * nu, half) - half * log(nu * pi());
  return log_constant - sum(log(diagonal(root))) - (0.5 * nu + half) * log1p(squares / nu);
}""",
        marginal=STUDENT,
        marginal_arguments=lambda mu, sigma, nu: (mu, _scales(sigma), nu[..., None]),
    ),
    draw=_draw_student,
    estimate=lambda data: (data.mean, 0.6 * data.covariance, 5.0),  # (nu - 2) / nu
    stan=Native.parse("multi_student_t", "nu mu sigma"),
    numpyro=Native("MultivariateStudentT", ("{nu}", "{mu}", "jnp.linalg.cholesky({sigma})")),
)
