"""Every family through the printed module, as data and as a prior, against SciPy."""

from functools import cache

import family_cases
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from portable import log_likelihood

from hmmc.backends.numpyro.potential import load_module
from hmmc.backends.numpyro.program import print_program
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind

PRIORS = [
    *family_cases.CONTINUOUS,
    *family_cases.CIRCULAR,
    *family_cases.MULTIVARIATE[:4],
    *family_cases.MATRICES,
]


@cache
def all_columns():
    """One module with a column for each family, so that it is compiled once."""
    columns = ", ".join(f"{case.name}_y = {case.text}" for case in family_cases.UNIVARIATE)
    module = load_module(print_program(check_text(f"hmm(K = 1, observation = list({columns}))")))
    return module.prepare, module.log_likelihood


@pytest.mark.parametrize("case", family_cases.UNIVARIATE, ids=str)
def test_univariate_data(case):
    table = pd.DataFrame(np.nan, range(8), [f"{other.name}_y" for other in family_cases.UNIVARIATE])
    table[f"{case.name}_y"] = pd.Series(case.values, dtype=float)
    prepare, function = all_columns()
    with jax.enable_x64(True):
        assert function({}, prepare(table)) == pytest.approx(case.log_density().sum(), rel=1e-11)


@pytest.mark.parametrize("case", family_cases.MULTIVARIATE, ids=str)
def test_multivariate_data(case):
    model = check_text(f"hmm(K = 1, R = {case.R}, observation = {case.text})")
    data = bind(model, np.array([*case.values, [np.nan] * case.R]))
    assert log_likelihood(model, data, {}) == pytest.approx(case.log_density().sum(), rel=1e-11)


@cache
def all_priors():
    """Each family's log prior at its last value."""
    declarations = "\n".join(f"{case.name}_x ~ {case.text}" for case in PRIORS)
    module = load_module(print_program(check_text(f"{declarations}\nhmm(K = 1, observation = Poisson(1))")))

    def log_priors(values):
        sites = handlers.trace(handlers.substitute(module.prior, values)).get_trace()
        return {name: site["fn"].log_prob(site["value"]) for name, site in sites.items()}

    with jax.enable_x64(True):
        return jax.jit(log_priors)({f"{case.name}_x": np.array(case.values[-1], float) for case in PRIORS})


@pytest.mark.parametrize("case", PRIORS, ids=str)
def test_prior(case):
    assert float(all_priors()[f"{case.name}_x"]) == pytest.approx(case.log_density()[-1], rel=1e-10)
