"""One or more cases per family: a call as a model file writes it, and what SciPy says it means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Case:
    name: str
    args: dict[str, Any]
    reference: Any  # a frozen SciPy distribution
    values: list[Any]  # within the support; one row each

    @property
    def text(self) -> str:
        return f"{self.name}({', '.join(f'{name} = {_written(arg)}' for name, arg in self.args.items())})"

    @property
    def R(self) -> int:
        return int(np.size(self.values[0]))

    def log_density(self, values: Any = None) -> Any:
        function = getattr(self.reference, "logpmf", None) or self.reference.logpdf
        return np.array([function(value) for value in (self.values if values is None else values)])

    def __str__(self) -> str:
        return self.name


def _written(arg: Any) -> str:
    if np.ndim(arg) == 0:
        return repr(np.asarray(arg).item())
    return f"{'c' if np.ndim(arg) == 1 else 'rbind'}({', '.join(map(_written, arg))})"


class Circular:
    """SciPy's law of the offset from a mean direction, as a law on (-pi, pi]."""

    def __init__(self, offset: Any, mu: float) -> None:
        self.offset, self.mu = offset, mu

    def logpdf(self, y: Any) -> Any:
        return self.offset.logpdf(np.mod(np.subtract(y, self.mu), 2 * np.pi))

    def cdf(self, y: Any) -> Any:
        return self._unwrapped(np.subtract(y, self.mu)) - self._unwrapped(-np.pi - self.mu)

    def _unwrapped(self, angle: Any) -> Any:
        turns, rest = np.divmod(angle, 2 * np.pi)
        return turns + self.offset.cdf(rest)


REALS = [-3.2, -0.4, 0.7, 1.5, 6.0]
POSITIVES = [0.05, 0.7, 1.5, 2.01, 9.0]
SHARES = [0.02, 0.3, 0.55, 0.9]
ANGLES = [-3.0, -1.1, 0.0, 2.4, 3.1]
COUNTS = [0, 1, 2, 5, 11]

CONTINUOUS = [
    Case("Gaussian", {"mu": 0.7, "sigma": 1.3}, stats.norm(0.7, 1.3), REALS),
    Case("Cauchy", {"mu": 0.7, "sigma": 1.3}, stats.cauchy(0.7, 1.3), REALS),
    Case("Student", {"mu": 0.7, "sigma": 1.3, "nu": 6.5}, stats.t(6.5, 0.7, 1.3), REALS),
    Case("Laplace", {"mu": 0.6, "sigma": 1.3}, stats.laplace(0.6, 1.3), REALS),
    Case("Uniform", {"lower": -4, "upper": 7.5}, stats.uniform(-4, 11.5), REALS),
    Case("Beta", {"alpha": 2.5, "beta": 0.8}, stats.beta(2.5, 0.8), SHARES),
    Case("Gamma", {"alpha": 2.4, "beta": 1.2}, stats.gamma(2.4, scale=1 / 1.2), POSITIVES),
    Case("GammaLocation", {"mu": 2, "sigma": 0.8}, stats.gamma(6.25, scale=0.32), POSITIVES),
    Case("InverseGamma", {"alpha": 6.5, "beta": 7}, stats.invgamma(6.5, scale=7), POSITIVES),
    Case("Exponential", {"beta": 0.6}, stats.expon(scale=1 / 0.6), [0.0, *POSITIVES]),
    Case("LogNormal", {"mu": 0.2, "sigma": 0.6}, stats.lognorm(0.6, scale=np.exp(0.2)), POSITIVES),
    Case("Weibull", {"alpha": 1.7, "sigma": 2.2}, stats.weibull_min(1.7, scale=2.2), POSITIVES),
]
CIRCULAR = [
    Case("VonMises", {"mu": 2.5, "kappa": 1.8}, Circular(stats.vonmises(1.8), 2.5), ANGLES),
    Case("WrappedCauchy", {"mu": -2.0, "rho": 0.6}, Circular(stats.wrapcauchy(0.6), -2.0), ANGLES),
]
DISCRETE = [
    Case("Bernoulli", {"theta": 0.3}, stats.bernoulli(0.3), [0, 1, 1, 0]),
    Case("Binomial", {"theta": 0.3, "N": 11}, stats.binom(11, 0.3), COUNTS),
    Case("Poisson", {"lambda": 3.4}, stats.poisson(3.4), COUNTS),
    Case("Geometric", {"theta": 0.3}, stats.geom(0.3, loc=-1), COUNTS),
    Case("NegativeBinomial", {"alpha": 2.5, "beta": 0.6}, stats.nbinom(2.5, 0.6 / 1.6), COUNTS),
    Case("NegativeBinomialLocation", {"mu": 4, "phi": 1.5}, stats.nbinom(1.5, 1.5 / 5.5), COUNTS),
    Case(
        "Categorical",
        {"theta": [0.2, 0.1, 0.4, 0.3]},
        stats.rv_discrete(values=([1, 2, 3, 4], [0.2, 0.1, 0.4, 0.3]))(),
        [1, 4, 2, 3],
    ),
]
UNIVARIATE = CONTINUOUS + CIRCULAR + DISCRETE

MEAN = [1.0, -2.0, 0.5]
SCALES = np.array([1.5, 0.5, 2.0])
FACTOR = np.array([[1, 0, 0], [0.6, 0.8, 0], [-0.48, 0.6, 0.64]])
COVARIANCE = np.round(FACTOR @ FACTOR.T * np.outer(SCALES, SCALES), 10)
POINTS = [[0.3, -2.2, 1.0], [4.0, -1.0, -3.0], [1.0, -2.5, 0.4]]

MULTIVARIATE = [
    Case(
        "MVGaussian", {"mu": MEAN, "sigma": COVARIANCE}, stats.multivariate_normal(MEAN, COVARIANCE), POINTS
    ),
    Case(
        "MVGaussianCor",
        {"mu": MEAN, "L": FACTOR, "sigma": SCALES},
        stats.multivariate_normal(MEAN, COVARIANCE),
        POINTS,
    ),
    Case(
        "MVStudent",
        {"mu": MEAN, "sigma": COVARIANCE, "nu": 7.5},
        stats.multivariate_t(MEAN, COVARIANCE, 7.5),
        POINTS,
    ),
    Case(
        "Dirichlet",
        {"alpha": [2.0, 0.7, 3.5]},
        stats.dirichlet([2.0, 0.7, 3.5]),
        [[0.25, 0.25, 0.5], [0.625, 0.0625, 0.3125]],
    ),
    Case(
        "Multinomial",
        {"theta": [0.2, 0.5, 0.3], "N": 6},
        stats.multinomial(6, [0.2, 0.5, 0.3]),
        [[1, 3, 2], [0, 6, 0], [4, 0, 2]],
    ),
]

# Those that can describe data.
CASES = UNIVARIATE + MULTIVARIATE

MATRICES = [
    Case("Wishart", {"nu": 6.5, "sigma": COVARIANCE}, stats.wishart(6.5, COVARIANCE), [np.eye(3) + 0.5]),
    Case(
        "InverseWishart", {"nu": 12, "sigma": COVARIANCE}, stats.invwishart(12, COVARIANCE), [np.eye(3) + 0.5]
    ),
]
