"""Built programs against a sum over every path, against NumPyro and against SciPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import portable
import pytest
from family_cases import CASES, Case
from stan_cases import each, enumerated, load, simulated, stan_target

from hmmc.backends.stan.data import program_data
from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.program import print_program
from hmmc.backends.stan.run import log_likelihood
from hmmc.backends.stan.session import open_session
from hmmc.backends.stan.variables import stan_variables, to_stan
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.simulate.priors import draw_prior

pytestmark = pytest.mark.stan


@pytest.fixture(
    scope="module", params=["priors", "covariates", pytest.param("joint", marks=pytest.mark.slow)]
)
def case(request):
    rng = np.random.default_rng(1)
    model = load(request.param, **{"sequence": "id"} if request.param == "priors" else {})
    data = simulated(model, rng)
    return model, data, draw_prior(model, data.encoding, rng, draws=4)


def test_log_likelihood_is_the_sum_over_every_path_and_numpyros(case):
    model, data, batch = case
    for values in each(batch):
        found = log_likelihood(model, data, values)
        assert found == pytest.approx(enumerated(model, data, values), rel=1e-8)
        assert found == pytest.approx(portable.log_likelihood(model, data, values), rel=1e-8)


def test_target_is_the_log_posterior_up_to_a_constant(case):
    model, data, batch = case
    expected = Evaluator(model).log_prior(batch) + [enumerated(model, data, values) for values in each(batch)]
    found, _ = stan_target(model, data, batch)
    np.testing.assert_allclose(found - found[0] + expected[0], expected, rtol=1e-8)


def test_gradient_is_that_of_the_target(case):
    model, data, batch = case
    start = {name: value[0] for name, value in to_stan(stan_variables(Interface(model)), batch).items()}
    with open_session(print_program(model), program_data(model, data)) as session:
        table = session.stan.diagnose(start, session.data, epsilon=1e-5, require_gradients_ok=False)
    # CmdStan prints these with six digits.
    np.testing.assert_allclose(table["model"], table["finite_diff"], rtol=1e-4, atol=1e-5)


def test_derived_quantities_and_assembled_parameters_are_the_models(case):
    model, data, batch = case
    interface = Interface(model)
    start = {name: value[0] for name, value in to_stan(stan_variables(interface), batch).items()}
    with open_session(print_program(model), program_data(model, data)) as session:
        options = {"iter_sampling": 1, "iter_warmup": 0, "adapt_engaged": False, "fixed_param": True}
        fit = session.sample(session.new_folder(), inits=start, **options)
        for ident, value in (batch | Evaluator(model).derived(batch)).items():
            np.testing.assert_allclose(
                fit.stan_variable(interface.scope.arrays[ident])[0], value[0], atol=1e-9
            )


def _scaled(case: Case) -> str:
    """The case's call, with each real argument multiplied by a parameter that is 1 in the comparison."""
    text = case.text
    for name, arg in case.args.items():
        if np.ndim(arg) == 0 and name != "N":
            text = text.replace(f"{name} = {arg!r}", f"{name} = {arg!r} * s[state]")
    return text


def test_every_family_in_one_program_agrees_with_scipy():
    rows = 6
    columns, emissions, parts, expected = {}, [], [], 0.0
    for number, family in enumerate(CASES):
        names = [f"y{number}_{j}" for j in range(family.R)]
        values = np.resize(np.array(family.values, dtype=float), (rows, family.R))
        values[number % rows] = np.nan
        seen = np.delete(values, number % rows, axis=0)
        expected += family.log_density(seen if family.R > 1 else seen[:, 0]).sum()
        columns |= dict(zip(names, values.T, strict=True))
        text = f"s[state] ~ Uniform(0.95, 1.05)\nhmm(K = 2, R = {family.R}, observation = {_scaled(family)})"
        parts.append(
            check_text(
                text if "s[state]" in _scaled(family) else text.partition("\n")[2], "all", {"columns": names}
            )
        )
        emissions += parts[-1].emissions
    model = replace(parts[0], emissions=tuple(emissions))
    data = bind(model, pd.DataFrame(columns))
    values = draw_prior(model, data.encoding, np.random.default_rng(2))
    assert log_likelihood(model, data, values | {"s": np.ones(2)}) == pytest.approx(expected, rel=1e-10)
    table = pd.DataFrame(columns)
    data = bind(model, table.mask(np.random.default_rng(3).random(table.shape) < 0.3))  # gaps within rows too
    assert log_likelihood(model, data, values) == pytest.approx(enumerated(model, data, values), rel=1e-10)
    _, gradient = stan_target(model, data, {ident: value[None] for ident, value in values.items()})
    assert np.isfinite(gradient).all()
