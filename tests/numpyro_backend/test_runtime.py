"""The functions that generated modules embed."""

import enumeration
import jax
import numpy as np
import pytest
from scipy import special

from hmmc.backends.numba.chain import Chain
from hmmc.backends.numpyro.runtime import markov
from hmmc.backends.numpyro.runtime.functions import beta_inc, log_sum_exp
from hmmc.backends.numpyro.runtime.supports import Between, Simplex

K, T, STARTS = 3, 11, np.array([0, 6, 7, 11])
LEFT_TO_RIGHT = np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0, 0, 1]])[..., None]


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def on_accelerator(*arrays):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        return markov.forward(*arrays)


RECURSIONS = {
    "sequential": jax.jit(jax.value_and_grad(markov.forward, (0, 1, 2))),
    "parallel": jax.jit(jax.value_and_grad(on_accelerator, (0, 1, 2))),
}


def chain_of(kind):
    rng = np.random.default_rng(3)
    initial, log_density = rng.dirichlet(np.ones(K), 3).T, rng.normal(size=(K, T))
    transition = rng.dirichlet(np.ones(K), (K, T if kind == "varying" else 1)).transpose(0, 2, 1)
    if kind == "outlier":
        log_density[:, 4] = [-5e5, -5e5 + 2, -9e5]
    elif kind == "tight":
        log_density *= 2000
    elif kind == "ruled out":
        log_density[[0, 1, 1, 2], [0, 3, 6, 3]] = -np.inf
    elif kind == "late evidence":  # the first state underflows, and then proves to have held all along
        transition = LEFT_TO_RIGHT
        log_density[0, :4], log_density[1:, 5] = -400, -5000
    elif kind == "impossible start":  # the only state that fits the first row cannot be the first
        initial[:, 0], log_density[:, 0] = [1, 0, 0], [-3000, 0, 0]
    return Chain(initial, transition, log_density, STARTS)


@pytest.mark.parametrize("form", RECURSIONS)
@pytest.mark.parametrize(
    "kind", ["plain", "varying", "outlier", "tight", "ruled out", "late evidence", "impossible start"]
)
def test_forward_is_exact(form, kind):
    chain = chain_of(kind)
    paths = enumeration.markov_paths(chain)
    value, gradients = RECURSIONS[form](chain.initial, chain.transition, chain.log_density, STARTS)
    assert value == pytest.approx(enumeration.log_likelihood(paths).sum(), rel=1e-12)
    np.testing.assert_allclose(gradients[2], enumeration.smoothed(paths), atol=1e-9)
    # Each probability's derivative, times itself, is the expected number of times that it is used.
    assert np.sum(gradients[0] * chain.initial) == pytest.approx(3)
    assert np.sum(gradients[1] * chain.transition) == pytest.approx(T - 3)


@pytest.mark.parametrize("form", RECURSIONS)
@pytest.mark.parametrize("kind", ["plain", "late evidence"])
def test_an_impossible_row_gives_minus_infinity_and_no_nan(form, kind):
    chain = chain_of(kind)
    chain.log_density[:, 2] = -np.inf
    value, gradients = RECURSIONS[form](chain.initial, chain.transition, chain.log_density, STARTS)
    assert value == -np.inf
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_a_million_rows_lose_no_digits():
    log_density, starts = np.full((2, 10**6), -1.5), np.array([0, 10**6])
    transition = np.array([[0.9, 0.1], [0.3, 0.7]])[..., None]
    value = jax.jit(markov.forward)(np.full((2, 1), 0.5), transition, log_density, starts)
    assert value == pytest.approx(-1.5e6, rel=1e-12)


def test_beta_inc_and_its_gradient_match_scipy():
    points = np.array(
        [[2.5, 0.8, 0.3], [0.5, 40, 0.2], [3, 4, 0.9], [300, 500, 0.38], [20, 2, 1e-3], [1, 1, 0.5]]
    )
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(lambda p: beta_inc(*p))))(points)
    np.testing.assert_allclose(values, special.betainc(*points.T), rtol=1e-11)
    for i, step in enumerate(1e-6 * np.eye(3)):
        change = special.betainc(*(points * (1 + step)).T) - special.betainc(*(points * (1 - step)).T)
        np.testing.assert_allclose(gradients[:, i], change / (2e-6 * points[:, i]), rtol=1e-5)


def test_log_sum_exp_of_nothing_has_a_finite_gradient():
    assert jax.jit(jax.value_and_grad(log_sum_exp))(-np.inf, -np.inf) == (-np.inf, 0)


def test_transforms_do_not_clip():
    assert jax.jit(lambda x: Between(-1, 0)(x))(100.0) == pytest.approx(-np.exp(-100), rel=1e-12, abs=0)
    rare = jax.jit(lambda x: Simplex([1, 1, 1])(x))(np.array([-600.0, 0]))[1]
    assert rare == pytest.approx(np.exp(-600) / 2, rel=1e-12, abs=0)
