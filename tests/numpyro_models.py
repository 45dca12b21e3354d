"""Models that together use every feature of the language but durations, and one small table for them all."""

from functools import cache

import numpy as np
import pandas as pd

from hmmc.compiler.check.driver import check_text

NA = np.nan
TABLE = pd.DataFrame(
    {
        "trip": ["b", "a", "b", "a", "c", "b", "a", "b", "a"],
        "day": [1, 7, 2, 8, 3, 5, 9, 4, 10],
        "animal": ["elk-10", "elk-2", "elk-10", "elk-2", "007", "elk-10", "elk-2", "elk-10", "elk-2"],
        "sex": ["M", "F", "M", "F", "F", "M", "F", "M", "F"],
        "temp": [3.0, 0.5, 1.2, 2.2, 0.7, 1.9, 0.3, 2.6, 1.1],
        "y": [0.3, -1.2, 1.4, NA, 0.8, 2.2, -0.5, 0.1, 1.7],
        "u": [1.1, NA, 0.4, NA, -0.8, 0.2, 0.5, -1.3, 0.9],
        "v": [0.2, 0.7, NA, NA, 1.5, -0.6, 0.1, 0.4, -1.0],
        "step": [0.0, 1.3, 0.4, 2.2, NA, 0.0, 0.9, 3.1, 0.2],
        "turn": [3.1, -2.9, 0.2, NA, 1.0, -0.4, 2.5, -3.0, 0.0],
        "count": [1, 4, 2, 7, 3, NA, 1, 5, 2],
        "call": ["low", "high", "mid", "low", None, "mid", "high", "high", "low"],
        "seen": [None, "rest", None, "2|3", None, None, "run", None, None],
    }
)

TEXTS = {
    "plain": """hmm(K = 2, observation = Gaussian(Gaussian(0, 10), Student(0, 10, 1, bounds = list(0, NULL))),
        columns = "y", name = "Two regimes")""",
    "movement": """hmm(K = 2, sequence = "trip", covariates = "temp",
        observation = list(
          step = ZeroInflated(GammaLocation(LogNormal(0, 1), Gaussian(1, 2)), p = Beta(1, 5)),
          turn = VonMises(mu = VonMises(3, 0.5), kappa = Uniform(0.1, 20))),
        transition = TransitionSoftmax(uBeta = Gaussian(0, 2), u = c(1, scale(temp))),
        initial = Stationary())""",
    "panel": """
        tau ~ Exponential(1)
        m ~ Gaussian(0, 1)
        a[state] ~ Gaussian(m, 2, ordered = TRUE)
        b[state, sex] ~ Laplace(0, 1)
        g[move] ~ Gaussian(-1, 1)
        z[animal, move] ~ Gaussian(g[move], tau)
        w[animal] ~ Gamma(2, tau)
        gap := a[2] - a[1]
        hmm(K = 2, columns = "y", covariates = c("temp", "sex", "animal"), sequence = "trip",
          observation = Gaussian(a[state] + b[state, sex] * lag(y), w[animal]),
          transition = TransitionLogit(z[animal, move] + 0.3 * (sex == "M") * log(temp)),
          initial = InitialSoftmax(vBeta = Gaussian(0, 1), v = c(1, temp)))""",
    "by_state": """hmm(K = 3, states = c("rest", "walk", "run"),
        known = "seen", sequence = "trip", time = "day",
        observation = list(
          y = Gaussian(Gaussian(0, 1, bounds = list(NULL, 2), ordered = TRUE), 1)
            + Gaussian(Cauchy(0, 1, bounds = list(-1, 1), ordered = TRUE), 2)
            + Gaussian(Gaussian(1, 2, bounds = list(0.5, NULL), ordered = TRUE), 1.5),
          u = Cauchy(ImproperUniform(), 1) + Laplace(0, Weibull(2, 1)) + Student(1, 1, Gamma(2, 0.1)),
          call = Categorical(Dirichlet(c(2, 1, 3)))),
        initial = Beta(2, 1, bounds = list(0.1, NULL)) + Beta(1, 2) + Gaussian(0.3, 0.5),
        allowed = rbind(c(1, 1, 1), c(0, 1, 1), c(0, 0, 1)))""",
    "cuts": """
        top ~ Gaussian(3, 1, bounds = list(2, NULL))
        shape ~ Gamma(4, 1)
        s[state] ~ Weibull(shape, 2, bounds = list(0.5, top))
        r ~ Uniform(0, top)
        hmm(K = 2, observation = list(
          y = Gaussian(Gaussian(0, 1, equal = TRUE), s[state], trunc = list(-2, NULL)),
          count = Geometric(1 / (r + 2), trunc = list(1, 9))),
          transition = Beta(3, 1, bounds = list(0.2, NULL)) + Beta(1, 2))""",
    "multivariate": """hmm(K = 2, columns = c("y", "u", "v"), sequence = "trip",
        observation = MVGaussianCor(MVGaussian(c(0, 0, 0), diag(3)), LKJCor(2), Exponential(1))
          + MVStudent(Gaussian(0, 3), InverseWishart(5, diag(3)), 4))""",
    "expressions": """
        phi ~ Beta(2, 2)
        h ~ Gaussian(0, 1)
        e ~ Dirichlet(c(1, 2))
        c0[state] ~ Gaussian(0, 1)
        hmm(K = 3, columns = c("y", "u"), covariates = "temp", sequence = "trip",
          observation = MVGaussian(c(c0[state], ifelse(temp > 1, h, -h)), Wishart(4, diag(2))),
          initial = InitialFixed(c(e[1], e[2], 0)),
          transition = TransitionFixed(rbind(
            c(phi, 1 - phi, 0), c(0, inv_logit(h * temp), 1 - inv_logit(h * temp)), c(0.5, 0, 0.5))))""",
    "one_state": """
        b ~ Gaussian(0, 1)
        hmm(K = 1, observation = list(call = Categorical(c(0.2, 0.3, 0.5)),
          count = Poisson(exp(b * (lag(call) == "low")))))""",
    "fixed": """hmm(K = 2, columns = "count", observation = Poisson(1) + Poisson(4),
        initial = InitialFixed(c(1, 0)), transition = TransitionFixed(rbind(c(0.9, 0.1), c(0, 1))))""",
}


@cache
def checked(name):
    return check_text(TEXTS[name])
