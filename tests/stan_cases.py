"""The models that the Stan tests build, with tables for them and the values that Stan must match."""

from pathlib import Path

import enumeration
import numpy as np
import pandas as pd

from hmmc.backends.numba.chain import build_chain
from hmmc.backends.stan.data import program_data
from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.program import print_program
from hmmc.backends.stan.session import open_session
from hmmc.backends.stan.variables import stan_variables, to_stan
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.simulate.outputs import as_data
from hmmc.compiler.simulate.priors import draw_prior
from hmmc.compiler.simulate.series import simulate

MODELS = Path(__file__).parent / "stan_backend" / "models"
LENGTHS = [5, 1, 4, 2, 5]


def load(name, **overrides):
    return check_text((MODELS / f"{name}.hmm").read_text(), name, overrides)


def simulated(model, rng):
    """Short ragged sequences with gaps in every column, drawn at values from the prior."""
    T = sum(LENGTHS)
    sequence = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
    table = pd.DataFrame(
        {
            model.layout.sequence: sequence,
            "animal": np.array(["elk-1", "elk-2", "elk-3"])[sequence % 3],
            "sex": np.array(["F", "M"])[sequence % 2],
            "temp": rng.normal(size=T),
            "x": rng.normal(size=T),
            "trials": rng.integers(1, 9, T),
            "seen": np.where(np.arange(T) % 4 == 0, "2|3", None),
        }
    )
    for column in model.observed:
        table[column.source] = np.where((rng.random(T) < 0.25) | (np.arange(T) == 3), np.nan, 1.0)
    template = bind(model, table, observed=False)
    values = draw_prior(model, template.encoding, rng)
    return as_data(model, template, simulate(model, values, template, rng))


def enumerated(model, data, values):
    """The log-likelihood, by a sum over every path."""
    chain = build_chain(Evaluator(model), values, data)
    return enumeration.log_likelihood(enumeration.markov_paths(chain)).sum()


def stan_target(model, data, batch, *, jacobian=False):
    """Stan's target and its gradient at values with one leading axis."""
    with open_session(print_program(model), program_data(model, data)) as session:
        return session.log_densities(to_stan(stan_variables(Interface(model)), batch), jacobian=jacobian)


def each(batch):
    return [dict(zip(batch, point, strict=True)) for point in zip(*batch.values(), strict=True)]
