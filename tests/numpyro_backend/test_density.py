"""The density of every feature, against enumeration, the evaluator's prior and finite differences."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import enumeration
import numpy as np
import pytest
from numpyro_models import TABLE, TEXTS, checked
from portable import log_likelihood
from scipy import stats

from hmmc.backends.numba.chain import build_chain
from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.evaluate import Evaluator
from hmmc.grammar.diagnostics import HmmcError

every_model = pytest.mark.parametrize("name", TEXTS)


@cache
def portable(name):
    return LogDensity(checked(name), bind(checked(name), TABLE), portable=True)


def points(density, count=3):
    return np.random.default_rng(1).normal(0, 0.7, (count, density.size))


def differences(function, x, step=1e-5):
    return np.array([function(x + h) - function(x - h) for h in step * np.eye(len(x))]) / (2 * step)


def free_entries(density, x):
    """The entries that determine the rest, which are those that the prior is a density of."""
    values, found = density.values(x), []
    for parameter in density.model.parameters:
        value = values[parameter.ident]
        if parameter.mask:
            found += [row[list(mask)][1:] for row, mask in zip(value, parameter.mask, strict=True)]
        elif parameter.space in ("cholesky_corr", "covariance"):
            below = np.tril_indices(value.shape[-1], -(parameter.space == "cholesky_corr"))
            found.append(value[..., *below].ravel())
        else:
            found.append((value[..., 1:] if parameter.space == "simplex" else value).ravel())
    return np.concatenate([[], *found])


@every_model
def test_likelihood_is_the_sum_over_every_path(name):
    density = portable(name)
    for x in points(density):
        chain = build_chain(Evaluator(density.model), density.values(x), density.data)
        expected = enumeration.log_likelihood(enumeration.markov_paths(chain)).sum()
        assert density.log_likelihood(x) == pytest.approx(expected, rel=1e-11)


@every_model
def test_prior_is_the_models_up_to_a_constant(name):
    density = portable(name)
    xs = points(density)
    found = [density.value_and_grad(x, jacobian=False)[0] - density.log_likelihood(x) for x in xs]
    assert np.ptp(found - Evaluator(density.model).log_prior(density.values(xs))) < 1e-10


@every_model
def test_jacobian_is_that_of_the_transform(name):
    density = portable(name)
    x = points(density)[0]
    matrix = differences(lambda x: free_entries(density, x), x).reshape(density.size, density.size)
    found = density.value_and_grad(x)[0] - density.value_and_grad(x, jacobian=False)[0]
    assert found == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-7)


@every_model
@pytest.mark.parametrize("flags", [{}, {"prior": False, "jacobian": False}])
def test_gradient_matches_differences(name, flags):
    density = portable(name)
    x = points(density)[0]
    expected = differences(lambda x: density.value_and_grad(x, **flags)[0], x)
    np.testing.assert_allclose(density.value_and_grad(x, **flags)[1], expected, rtol=1e-6, atol=1e-7)


@every_model
def test_unconstrain_inverts_values_with_any_leading_axes(name):
    density = portable(name)
    xs = points(density, 600).reshape(2, 300, density.size)
    np.testing.assert_allclose(density.unconstrain(density.values(xs)) - xs, 0, atol=1e-9)


@every_model
def test_finite_at_zero_and_never_nan(name):
    density = portable(name)
    assert np.isfinite(density.value_and_grad(np.zeros(density.size))[0])
    for x in 1000 * points(density):
        value, gradient = density.value_and_grad(x)
        assert value < np.inf and np.isfinite(gradient).all()


def test_tuned_density_is_the_portable_one():
    slow = portable("plain")
    fast, x = LogDensity(slow.model, slow.data), points(slow)[0]
    np.testing.assert_allclose(
        np.hstack(fast.value_and_grad(x)), np.hstack(slow.value_and_grad(x)), rtol=1e-9
    )


def test_ordered_values_keep_their_own_bounds():
    density = portable("by_state")
    mu = density.values(5 * points(density, 200))["y_mu"]
    assert (np.diff(mu) > 0).all()
    assert (mu[:, 1] > -1).all() and (mu[:, 1] < 1).all() and (mu[:, 2] > 0.5).all()
    assert mu[:, 0].min() < -5 and mu[:, 2].max() > 5


def test_a_cut_prior_is_renormalised_as_its_end_moves():
    density = portable("cuts")
    xs = points(density)
    found = [density.value_and_grad(x, jacobian=False)[0] - density.log_likelihood(x) for x in xs]
    v = density.values(xs)
    weibull = stats.weibull_min(v["shape"], scale=2)
    expected = (
        stats.norm(3, 1).logpdf(v["top"])
        + stats.gamma(4).logpdf(v["shape"])
        + (weibull.logpdf(v["s"].T) - np.log(weibull.cdf(v["top"]) - weibull.cdf(0.5))).sum(0)
        - np.log(v["top"])
        + stats.norm.logpdf(v["y_mu"])
        + stats.beta(4, 1).logpdf(v["transition"][..., 0]).sum(1)
    )
    assert np.ptp(found - expected) < 1e-10


def test_anchoring_changes_the_coordinates_and_not_the_posterior():
    density = portable("panel")
    anchor, x, _ = points(density)
    anchored = density.anchored(anchor)
    same = anchored.unconstrain(density.values(x))
    natural = density.value_and_grad(x, jacobian=False)[0]
    assert not np.allclose(same, x)
    assert anchored.value_and_grad(same, jacobian=False)[0] == pytest.approx(natural, rel=1e-12)
    log_jacobian = np.linalg.slogdet(differences(lambda x: free_entries(anchored, x), same))[1]
    assert anchored.value_and_grad(same)[0] == pytest.approx(natural + log_jacobian, abs=1e-7)


def test_an_angle_has_no_wall():
    density = portable("movement")
    x = points(density)[0]
    turned = x + 2 * np.pi * density.angles
    assert density.angles.sum() == 2
    assert density.value_and_grad(turned)[0] == pytest.approx(density.value_and_grad(x)[0], rel=1e-12)
    np.testing.assert_allclose(density.values(turned)["turn_mu"], x[density.angles])


def test_constrain_uses_the_names_that_users_see():
    named = portable("plain").constrain(np.zeros(7))
    assert (named["mu[2]"], named["sigma[1]"], named["transition[1,2]"]) == (0, 1, 0.5)


def test_a_point_of_the_wrong_size_is_refused():
    with pytest.raises(HmmcError, match="vector of 7 numbers"):
        portable("plain").value_and_grad(np.zeros(3))


def test_other_data_of_one_shape_compile_nothing(monkeypatch):
    density = portable("plain")
    monkeypatch.setattr("hmmc.backends.numpyro.density.Executable", None)
    shifted = density.with_data(bind(density.model, TABLE.assign(y=TABLE.y + 1)))
    x = points(density)[0]
    moved = x.copy()
    moved[density.coordinates["mu"]] += 1
    assert shifted.log_likelihood(moved) == pytest.approx(density.log_likelihood(x), rel=1e-12)


def test_threads_get_the_same_answers():
    density = portable("plain")
    xs = points(density, 200)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(density.log_likelihood, xs)) == list(map(density.log_likelihood, xs))


def test_impossible_data_give_minus_infinity():
    model = check_text(
        """hmm(K = 2, observation = Uniform(0, 1) + Exponential(1, trunc = list(2, NULL)),
        initial = InitialFixed(c(1, 0)), allowed = rbind(c(1, 1), c(0, 1)))"""
    )
    values = {"transition": [[0.5, 0.5], [0, 1]]}
    assert log_likelihood(model, bind(model, np.array([0.5, 2.5, 0.5])), values) == -np.inf
    assert log_likelihood(model, bind(model, np.array([0.5, 0.5, 2.5])), values) == pytest.approx(
        np.log(0.25) - 0.5
    )
