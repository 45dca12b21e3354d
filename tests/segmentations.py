"""Oracles for semi-Markov models, with SciPy's laws, and the models that every implementation must match."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from enumeration import all_paths
from scipy import stats
from scipy.special import logsumexp

from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Stationary

COUNTS = np.arange(4000)  # no law below has mass beyond these that could show


def law(frozen, lower=0, upper=np.inf, zero=0.0):
    """The log probabilities of the lengths 1, 2, ..., which are one more than a count."""
    log_pmf = np.where((lower <= COUNTS) & (upper >= COUNTS), frozen.logpmf(COUNTS), -np.inf)
    log_pmf += np.log1p(-zero) - logsumexp(log_pmf)
    log_pmf[0] = np.logaddexp(log_pmf[0], np.log(zero) if zero else -np.inf)
    return log_pmf


def negative_binomial(mu, phi):
    return stats.nbinom(phi, phi / (mu + phi))


def shares(theta):
    with np.errstate(divide="ignore"):
        return np.log(np.pad(theta, (0, len(COUNTS) - len(theta))))


def _from_each_on(logs):
    return np.logaddexp.accumulate(logs[::-1])[::-1]


class Stay:
    """Tables by length less one. `log_pmf` is None for an absorbing state."""

    def __init__(self, log_pmf):
        self.ends = np.full(len(COUNTS), -np.inf) if log_pmf is None else log_pmf
        self.lasts = np.zeros(len(COUNTS)) if log_pmf is None else _from_each_on(log_pmf)
        self.mean = np.exp(self.lasts).sum()

    def under_way(self):
        """The law of what is left of a stay that is met at a random row."""
        return Stay(self.lasts - np.log(self.mean))


@dataclass(frozen=True)
class Case:
    text: str
    laws: Callable  # of (values, row of the table): the table of each state's law
    table: pd.DataFrame
    values: dict = field(default_factory=dict)

    @cached_property
    def model(self):
        return check_text(self.text)

    @cached_property
    def data(self):
        return bind(self.model, self.table)

    @cached_property
    def point(self):
        return {p.ident: np.array(self.values[p.name], dtype=float) for p in self.model.parameters}

    def sequences(self, point=None):
        """For each: its log densities, its log start, a function for its log moves, and its stays."""
        model, data, point = self.model, self.data, point or self.point
        evaluator, named = Evaluator(model), {p.name: point[p.ident] for p in model.parameters}
        K, T = model.K, data.T
        log_density = evaluator.log_density(point, data)
        initial = np.broadcast_to(evaluator.initial(point, data), (K, len(data.starts) - 1))
        transition = np.broadcast_to(evaluator.transition(point, data.arrays), (K, K, T))
        rows = self.table.itertuples() if model.duration_features else [None]
        stays = [list(map(Stay, self.laws(named, row))) for row in rows] * (
            1 if model.duration_features else T
        )
        for start, (begin, end) in zip(initial.T, itertools.pairwise(data.starts), strict=True):
            own = stays[begin:end]
            if isinstance(model.initial, Stationary):
                start = start * [stay.mean for stay in own[0]]
                start, own[0] = start / start.sum(), [stay.under_way() for stay in own[0]]
            with np.errstate(divide="ignore"):
                logs = np.log(start), np.log(transition[..., begin:end])
            yield log_density[:, begin:end], *logs, own

    def paths(self, point=None):
        """The `Paths` of each short sequence. A path of states is a segmentation: its runs are the stays."""
        return [_segmentations(*sequence) for sequence in self.sequences(point)]

    def log_likelihood(self, point=None):
        """Of sequences of any length, by summing over every stay's first and last rows."""
        return sum(sum_over_stays(*sequence) for sequence in self.sequences(point))


def _segmentations(log_density, log_start, log_move, stays):
    def log_prior(path):
        total, t = log_start[path[0]], 0
        for state, run in itertools.groupby(path):
            length = len(list(run))
            stay, t = stays[t][state], t + length
            if t == len(path):
                return total + stay.lasts[length - 1]
            total += stay.ends[length - 1] + log_move[state, path[t], t]

    return all_paths(log_density, lambda paths: np.array([log_prior(path) for path in paths]))


def sum_over_stays(log_density, log_start, log_move, stays):
    K, T = log_density.shape
    leaving = np.full((K, T), -np.inf)
    for t in range(T):
        moves = leaving[:, t - 1, None] + log_move[..., t]
        entering = np.logaddexp.reduce(moves, axis=0) if t else log_start
        lengths = np.array([[*stay.ends[: T - t - 1], stay.lasts[T - t - 1]] for stay in stays[t]])
        ending = entering[:, None] + np.cumsum(log_density[:, t:], axis=1) + lengths
        leaving[:, t:] = np.logaddexp(leaving[:, t:], ending)
    return logsumexp(leaving[:, -1])


def slope(function, point, direction, step=1e-5):
    def at(distance):
        return function({ident: value + distance * direction[ident] for ident, value in point.items()})

    return (at(step) - at(-step)) / (2 * step)


def random_direction(case, rng):
    """It keeps the sum and the zeros of a vector of probabilities."""
    direction = {}
    for parameter in case.model.parameters:
        value = case.point[parameter.ident]
        change = rng.normal(size=value.shape)
        if parameter.space == "simplex":
            change = value * (change - (value * change).sum(-1, keepdims=True))
        direction[parameter.ident] = change
    return direction


def _table(lengths, seed):
    rng, T = np.random.default_rng(seed), sum(lengths)
    y = rng.normal(size=T) * 1.5
    y[2] = np.nan
    known = np.full(T, "", dtype=object)
    known[[1, T - 2]] = "1|2", "2"
    sequence = np.arange(len(lengths)).repeat(lengths)
    return pd.DataFrame(
        {"y": y, "x": rng.normal(size=T), "n": rng.integers(2, 6, T), "id": sequence, "s": known}
    )


_OBSERVED = 'columns = c("y"), sequence = "id", observation = Gaussian(Gaussian(0, 1), 1)'
_THREE = {"mu": [-1, 0.2, 1], "initial": [0.2, 0.5, 0.3]}
_MOVES = [[0, 0.3, 0.7], [0.6, 0, 0.4], [0.1, 0.9, 0]]

CASES = {
    "one law for all": Case(
        f"hmm(K = 3, {_OBSERVED}, duration = NegativeBinomialLocation(Gamma(2, 1), Gamma(2, 1)))",
        lambda v, _: [
            law(negative_binomial(*p)) for p in zip(v["duration.mu"], v["duration.phi"], strict=True)
        ],
        _table([6, 1, 3], 1),
        _THREE | {"transition": _MOVES, "duration.mu": [0.7, 3, 0.02], "duration.phi": [0.4, 8, 2]},
    ),
    "cut laws in equilibrium": Case(
        f"""a ~ Gamma(2, 1); b ~ Gamma(2, 1); z ~ Beta(2, 2); g[move] ~ Gaussian(0, 1)
        hmm(K = 3, {_OBSERVED}, covariates = c("x"), known = "s", initial = Stationary(),
          transition = TransitionLogit(g[move] * x),
          duration = Poisson(a, trunc = list(1, 3)) + ZeroInflated(Poisson(b), z)
            + NegativeBinomial(a, b, trunc = list(1, NULL)))""",
        lambda v, _: [
            law(stats.poisson(v["a"]), 1, 3),
            law(stats.poisson(v["b"]), zero=v["z"]),
            law(negative_binomial(v["a"] / v["b"], v["a"]), 1),
        ],
        _table([5, 1, 2, 6], 2),
        _THREE | {"a": 1.7, "b": 0.9, "z": 0.3, "g": [0.5, -1, 0.8]},
    ),
    "a law for each row": Case(
        f"""a ~ Gaussian(0, 1); b ~ Gaussian(0, 1); phi ~ Gamma(2, 1)
        hmm(K = 2, {_OBSERVED}, covariates = c("x", "n"), initial = Stationary(),
          duration = NegativeBinomialLocation(exp(a + b * x), phi) + Binomial(inv_logit(b * x), n))""",
        lambda v, row: [
            law(negative_binomial(np.exp(v["a"] + v["b"] * row.x), v["phi"])),
            law(stats.binom(row.n, stats.logistic.cdf(v["b"] * row.x))),
        ],
        _table([9, 1, 4], 3),
        {"mu": [-1, 1], "a": -0.4, "b": 0.7, "phi": 3},
    ),
    "geometric, free and absorbing": Case(
        f"""p ~ Beta(2, 2); e ~ Dirichlet(c(1, 1, 1))
        hmm(K = 3, {_OBSERVED}, allowed = rbind(c(0, 1, 1), c(1, 0, 1), c(0, 0, 0)),
          duration = Geometric(p) + Categorical(e))""",
        lambda v, _: [law(stats.nbinom(1, v["p"])), shares(v["e"]), None],
        _table([6, 1, 4], 4),
        _THREE | {"transition": [*_MOVES[:2], [0, 0, 0]], "p": 0.3, "e": [0.2, 0.5, 0.3]},
    ),
}


def long_table(rng):
    """Stays of up to 300 rows, with a far outlier, a known stretch and a long gap, in two sequences."""
    lengths = [3, 300, 5, 2, 40, 7, 1, 90, 4, 200]
    state = (np.arange(len(lengths)) % 2).repeat(lengths)
    T = len(state)
    y = rng.normal(8.0 * state - 4)
    y[100], y[370:420] = 300, np.nan
    known = np.where((np.arange(T) > 470) & (np.arange(T) < 500), "2", "")
    return pd.DataFrame({"y": y, "x": rng.normal(size=T), "n": 4, "id": np.arange(T) >= 310, "s": known})
