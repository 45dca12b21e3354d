"""Fits made from chosen parameter values, so that answers can be tested without sampling."""

import numpy as np

import hmmc
from hmmc.compiler.simulate.priors import draw_prior
from hmmc.fit import Fit
from hmmc.fitting.draws import take
from hmmc.fitting.posterior import Posterior, WeightedMode


def fit_at(text, table, draws=3, seed=0, **named):
    """One chain whose first draw is the mode. A parameter that is not `named` is drawn from its prior."""
    model = hmmc.parse(text)
    data = model.bind(table)
    values = draw_prior(model.ir, data.encoding, np.random.default_rng(seed), draws)
    for parameter in model.ir.parameters:
        if parameter.name in named:
            values[parameter.ident][...] = named[parameter.name]
    stats = {"diverging": np.zeros((1, draws), bool), "mode": np.zeros((1, draws), int)}
    modes = (WeightedMode(1.0, 0.0, {}),)
    return Fit(model, data, Posterior(take(values, None), stats, take(values, 0), modes, (), seed, "numpyro"))


def points(fit):
    """Each draw's values."""
    return [take(fit.result.values, (0, i)) for i in range(fit.result.stats["mode"].size)]


def columns(table, stem):
    """(K, rows) of `stem_1`, `stem_2`, ..."""
    return table.filter(regex=rf"^{stem}_\d+$").to_numpy().T
