"""The tuned, portable and Stan likelihoods, and their gradients, against the oracles."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from segmentations import CASES, long_table, random_direction, slope

from hmmc.backends.numpyro.data import program_arrays
from hmmc.backends.numpyro.potential import load_module
from hmmc.backends.numpyro.program import print_program
from hmmc.backends.numpyro.scope import Scope
from hmmc.backends.numpyro.tuned import tuned_likelihood
from hmmc.backends.stan import data as stan_data
from hmmc.backends.stan import program as stan_program
from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.session import open_session
from hmmc.backends.stan.variables import stan_variables, to_stan


def slow_for(*names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in names)) for name in CASES]


def lengthened(case):
    return replace(case, table=long_table(np.random.default_rng(3))[250:])


def tuned(case):
    likelihood = tuned_likelihood(case.model, case.data)
    return likelihood.log_likelihood, likelihood.arrays


def portable(case):
    module = load_module(print_program(case.model))
    arrays = module.prepare(case.table)
    np.testing.assert_array_equal(arrays["lengths"], program_arrays(Scope(case.model), case.data)["lengths"])
    return module.log_likelihood, arrays


def assert_matches(case, implementation):
    function, arrays = implementation(case)
    with jax.enable_x64():
        value, gradient = jax.tree.map(np.asarray, jax.jit(jax.value_and_grad(function))(case.point, arrays))
    assert value == pytest.approx(case.log_likelihood(), rel=1e-10)
    direction = random_direction(case, np.random.default_rng(0))
    found = sum((gradient[ident] * direction[ident]).sum() for ident in direction)
    assert found == pytest.approx(slope(case.log_likelihood, case.point, direction), rel=1e-6)


@pytest.mark.parametrize("implementation", [tuned, portable])
@pytest.mark.parametrize("name", CASES)
def test_short_series(name, implementation):
    assert_matches(CASES[name], implementation)


@pytest.mark.parametrize("name", slow_for("cut laws in equilibrium", "a law for each row"))
def test_overlong_stays_in_the_kernel(name):
    assert_matches(lengthened(CASES[name]), tuned)


@pytest.mark.slow
def test_overlong_stays_in_the_portable_recursion():
    assert_matches(lengthened(CASES["one law for all"]), portable)


@pytest.mark.stan
@pytest.mark.parametrize("change", [lambda case: case, lengthened], ids=["short", "overlong"])
@pytest.mark.parametrize("name", slow_for("one law for all", "geometric, free and absorbing"))
def test_stan(name, change):
    """Stan's gradient is in its own coordinates: each scalar itself, its log or its logit."""
    case = change(CASES[name])
    model = case.model
    program = stan_program.print_program(model, priors=False)
    points = to_stan(stan_variables(Interface(model)), {i: value[None] for i, value in case.point.items()})
    with open_session(program, stan_data.program_data(model, case.data)) as session:
        (value,), (gradient,) = session.log_densities(points, jacobian=False)
    assert value == pytest.approx(case.log_likelihood(), rel=1e-10)
    assert np.isfinite(gradient).all()
    scalars = [p for p in model.parameters if p.space == "real"]
    direction = {ident: np.zeros_like(value) for ident, value in case.point.items()}
    weights, position = np.zeros(len(gradient)), 0
    for parameter in model.parameters:
        x = case.point[parameter.ident]
        size = x.size if parameter in scalars else np.count_nonzero(x) - np.count_nonzero(x.sum(-1))
        if parameter in scalars:
            lower, upper = parameter.priors[0].range
            weights[position : position + size] = np.arange(position, position + size) + 1
            stretch = (x if lower == 0 else 1) * (1 - x if upper == 1 else 1)
            direction[parameter.ident] = stretch * weights[position : position + size].reshape(x.shape)
        position += size
    assert gradient @ weights == pytest.approx(
        slope(case.log_likelihood, case.point, direction, 1e-6), rel=1e-6
    )
