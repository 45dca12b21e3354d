"""Priors on correlation and covariance matrices."""

from typing import Any

import numpy as np

from hmmc.compiler.families.record import CHOLESKY_CORR, COVARIANCE, POSITIVE, Argument, Family, Joint, Native

# The degrees of freedom must also exceed the dimension less one.
_WISHART_ARGUMENTS = (Argument("nu", POSITIVE), Argument("sigma", COVARIANCE, role="spread"))


def lkj_cholesky(xp: Any, special: Any, y: Any, eta: Any, gaps: Any = None) -> Any:
    """The LKJ log density of a Cholesky factor, over its entries below the diagonal."""
    size = y.shape[-1]
    below = xp.arange(1, size)  # how many free entries each later row has
    shape = xp.asarray(eta)[..., None] + (size - 1 - below) / 2
    constant = special.gammaln(shape + below / 2) - special.gammaln(shape) - below / 2 * xp.log(xp.pi)
    return (constant + (2 * shape - 2) * xp.log(xp.linalg.diagonal(y)[..., 1:])).sum(-1)


def _draw_lkj(rng: np.random.Generator, eta: Any, size: int) -> Any:
    """Each row is a uniform direction whose squared length is beta distributed (the onion method)."""
    shape = np.expand_dims(eta, -1) + (size - 1 - np.arange(size)) / 2
    rows = np.tril(rng.standard_normal((*shape.shape, size)), -1)
    rows += np.sqrt(np.maximum(rng.chisquare(2 * shape), 1e-300))[..., None] * np.eye(size)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


LKJ_COR = Family(
    name="LKJCor",
    aliases=("CholeskyLKJCor",),
    description="The Cholesky factor of a correlation matrix; flat at `eta = 1`, nearer the identity above.",
    arguments=(Argument("eta", POSITIVE, role="concentration"),),
    support=CHOLESKY_CORR,
    joint=Joint(lkj_cholesky),
    draw=_draw_lkj,
    draw_needs_size=True,
    stan=Native.parse("lkj_corr_cholesky", "eta"),
    numpyro=Native.parse("LKJCholesky", "size eta"),
)


def wishart_kernel(xp: Any, special: Any, top: Any, bottom: Any, nu: Any) -> Any:
    """The log density of `top` under a Wishart with scale `bottom`, against the invariant measure."""
    size = top.shape[-1]
    ratio = xp.linalg.solve(bottom, top)
    halves = (xp.asarray(nu)[..., None] - xp.arange(size)) / 2
    log_gamma = special.gammaln(halves).sum(-1) + size * (size - 1) / 4 * xp.log(xp.pi)
    return nu / 2 * xp.linalg.slogdet(ratio / 2)[1] - xp.linalg.trace(ratio) / 2 - log_gamma


def wishart(xp: Any, special: Any, y: Any, nu: Any, sigma: Any, gaps: Any = None) -> Any:
    """The Wishart log density."""
    return wishart_kernel(xp, special, y, sigma, nu) - (y.shape[-1] + 1) / 2 * xp.linalg.slogdet(y)[1]


def inverse_wishart(xp: Any, special: Any, y: Any, nu: Any, sigma: Any, gaps: Any = None) -> Any:
    """The inverse Wishart log density."""
    return wishart_kernel(xp, special, sigma, y, nu) - (y.shape[-1] + 1) / 2 * xp.linalg.slogdet(y)[1]


def _bartlett(rng: np.random.Generator, nu: Any, sigma: Any) -> Any:
    """The Cholesky factor of a Wishart draw with unit scale."""
    size = np.shape(sigma)[-1]
    freedom = np.expand_dims(nu, -1) - np.arange(size) + np.zeros(np.shape(sigma)[:-1])
    below = np.tril(rng.standard_normal((*freedom.shape, size)), -1)
    return below + np.sqrt(rng.chisquare(freedom))[..., None] * np.eye(size)


def _squared(root: Any) -> Any:
    return root @ root.mT


WISHART = Family(
    name="Wishart",
    description="A covariance matrix with mean `nu * sigma`.",
    arguments=_WISHART_ARGUMENTS,
    support=COVARIANCE,
    joint=Joint(wishart, helpers=(wishart_kernel,)),
    draw=lambda rng, nu, sigma: _squared(np.linalg.cholesky(sigma) @ _bartlett(rng, nu, sigma)),
    stan=Native.parse("wishart", "nu sigma"),
    numpyro=Native.parse("Wishart", "nu sigma"),
)

INVERSE_WISHART = Family(
    name="InverseWishart",
    description="A covariance matrix whose inverse is `Wishart(nu, inverse of sigma)`.",
    arguments=_WISHART_ARGUMENTS,
    support=COVARIANCE,
    joint=Joint(inverse_wishart, helpers=(wishart_kernel,)),
    draw=lambda rng, nu, sigma: _squared(
        np.linalg.cholesky(sigma) @ np.linalg.inv(_bartlett(rng, nu, sigma)).mT
    ),
    stan=Native.parse("inv_wishart", "nu sigma"),
    numpyro=Native.parse("InverseWishart", "nu sigma"),
)
