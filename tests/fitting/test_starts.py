"""Given the true path, a start is the complete-data estimate, which has a closed form."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpyro_models import TABLE, TEXTS, checked

from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.symmetry import symmetries
from hmmc.fitting.impossible import check_possible
from hmmc.fitting.partitions import describe, partitions, respect_known
from hmmc.fitting.starts import Starter
from hmmc.fitting.variations import relabellings
from hmmc.grammar.diagnostics import DataError

PATH = np.tile(np.repeat([0, 1], [30, 10]), 50)
T = len(PATH)


def bound(text, **columns):
    model = check_text(text)
    return model, bind(model, pd.DataFrame(columns))


def start(text, path=PATH, **columns):
    model, data = bound(text, **columns)
    values = Starter(model, data, prior=True).values(path)
    return {parameter.name: values[parameter.ident] for parameter in model.parameters}


def test_plain_parameters_take_the_moments_and_frequencies_of_the_path():
    y = np.random.default_rng(0).normal(np.array([5e6, 5e6 + 9])[PATH], np.array([1, 3])[PATH])
    found = start("hmm(2, 1, Gaussian(Gaussian(0, 1), Exponential(1)))", y=y)
    np.testing.assert_allclose(found["mu"], [y[k == PATH].mean() for k in (0, 1)], atol=1e-6, rtol=0)
    np.testing.assert_allclose(found["sigma"], [y[k == PATH].std() for k in (0, 1)])
    np.testing.assert_allclose(np.diag(found["transition"]), [29 / 30, 9 / 10], atol=0.01)


def test_a_rare_move_is_confined_to_each_end_of_a_covariate_in_turn():
    text = """g[move] ~ Gaussian(0, 1)
              h[move] ~ Gaussian(0, 1)
              hmm(3, 1, Poisson(Gamma(1, 1)), covariates = c("x"),
                  transition = TransitionLogit(g[move] + h[move] * x))"""
    x = np.random.default_rng(0).normal(500, 20, 600)
    model, data = bound(text, y=np.ones(len(x)), x=x)
    starter, path = Starter(model, data, prior=False), np.tile([0, 1, 0, 2, 1, 2], 100)
    path[12:] = np.tile([0, 1, 0, 2], 147)  # the moves 2>3 and 3>2 are now made only twice
    values = starter.values(path)
    before, *after = (
        v["g"][:, None] + v["h"][:, None] * x for v in (values, *starter.separated(values, path))
    )
    for odds, (move, side) in zip(after, itertools.product([3, 5], [-1, 1]), strict=True):
        np.testing.assert_allclose(np.delete(odds, move, 0), np.delete(before, move, 0), atol=1e-4)
        assert odds[move, np.argmax(side * x)] > 0 and np.quantile(odds[move], 0.8) < -5


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (0, 1e-6), (2000, 1), (5e6, 1e3)])
def test_a_regression_is_least_squares_whatever_the_units_of_its_covariate(centre, unit):
    rng = np.random.default_rng(1)
    z = rng.normal(size=T)
    y = rng.normal(np.array([1, -4])[PATH] + np.array([2, -3])[PATH] * z, 0.1)
    text = """a[state] ~ Gaussian(0, 1)
              b[state] ~ Gaussian(0, 1)
              hmm(2, 1, Gaussian(a[state] + b[state] * x, Exponential(1)), covariates = c("x"))"""
    found = start(text, y=y, x=centre + unit * z)
    fits = [np.polyfit(z[k == PATH], y[k == PATH], 1) for k in (0, 1)]
    np.testing.assert_allclose(found["b"] * unit, [fit[0] for fit in fits], rtol=1e-4)
    np.testing.assert_allclose(found["sigma"], 0.1, rtol=0.1)


def test_links_are_inverted_in_densities_and_in_moves():
    rng = np.random.default_rng(2)
    x = rng.normal(size=T)
    y = rng.poisson(np.array([1e3, 1e5])[PATH] * np.exp(0.1 * x))
    text = """a[state] ~ Gaussian(0, 1)
              b ~ Gaussian(0, 1)
              g[move] ~ Gaussian(0, 1)
              h[move] ~ Gaussian(0, 1)
              hmm(2, 1, Poisson(exp(a[state] + b * x)), covariates = c("x"),
                  transition = TransitionLogit(g[move] + h[move] * x))"""
    found = start(text, y=y, x=x)
    np.testing.assert_allclose(found["a"], np.log([1e3, 1e5]), atol=0.02)
    np.testing.assert_allclose(found["b"], 0.1, atol=0.01)
    np.testing.assert_allclose(found["g"], np.log([1 / 29, 1 / 9]), atol=0.25)
    np.testing.assert_allclose(found["h"], 0, atol=1e-6)


def test_random_effects_and_their_spread_come_from_the_groups():
    rng = np.random.default_rng(3)
    group, effects = np.arange(T) // 40, rng.normal(0, 3, T // 40)
    y = rng.normal(np.array([100, 120])[PATH] + effects[group], 0.5)
    text = """tau ~ Exponential(100)
              a[state] ~ Gaussian(0, 1)
              z[id] ~ Gaussian(0, tau)
              hmm(2, 1, Gaussian(a[state] + z[id], Exponential(1)), sequence = "id")"""
    found = start(text, y=y, id=group)
    np.testing.assert_allclose(found["z"], effects - effects.mean(), atol=0.3)
    np.testing.assert_allclose(found["tau"], effects.std(), rtol=0.05)
    np.testing.assert_allclose(found["sigma"], 0.5, rtol=0.1)


def test_durations_come_from_the_runs():
    text = "hmm(2, 1, Gaussian(0, 1) + Gaussian(5, 1), duration = Poisson(Gamma(1, 1)))"
    np.testing.assert_allclose(start(text, y=5.0 * PATH)["duration.lambda"], [29, 9])


def test_a_start_keeps_inside_bounds_and_orderings_that_the_data_defy():
    y = np.random.default_rng(4).normal(np.array([9, -9])[PATH])
    text = """hmm(2, 1, Gaussian(Gaussian(0, 1, bounds = list(-2, 3), ordered = TRUE),
                                 Exponential(1, bounds = list(5, NULL))))"""
    found = start(text, y=y)
    assert -2 < found["mu"][0] < found["mu"][1] < 3
    assert (found["sigma"] > 5).all()


def test_an_early_partition_finds_long_stays_that_differ_only_in_spread():
    rng, path = np.random.default_rng(5), np.tile(np.repeat([0, 1], [400, 200]), 5)
    model, data = bound("hmm(2, 1, Gaussian(0, Exponential(1)))", y=rng.normal(0, 1 + path))
    guesses = itertools.islice(partitions(describe(model, data, rng), 2, rng), 8)
    assert max(np.mean(guess == path) for guess in guesses) > 0.9


def test_known_states_name_the_clusters_and_overrule_them():
    possible = np.ones((2, 6), bool)
    possible[0, [0, 1, 5]] = False
    named = respect_known(np.array([0, 0, 0, 1, 1, 1]), possible, np.random.default_rng(0))
    assert named.tolist() == [1, 1, 1, 0, 0, 1]


@pytest.mark.parametrize(("means", "count"), [((0, 0, 0), 0), ((0, 0, 1), 2), ((0, 1, 2), 5)])
def test_each_labelling_that_the_model_tells_apart_is_tried_once(means, count):
    model = check_text(f"hmm(3, 1, {' + '.join(f'Gaussian(Gaussian({m}, 1), 1)' for m in means)})")
    priors = [tuple(np.array(means)[labels]) for labels in relabellings(symmetries(model), 3)]
    assert len(priors) == count
    assert {means, *priors} == set(itertools.permutations(means))


DEATH = "InitialFixed(c(1, 0)), TransitionFixed(rbind(c(0.5, 0.5), c(0, 1)))"


@pytest.mark.parametrize(
    ("text", "columns", "says"),
    [
        (
            f"hmm(2, 1, Bernoulli(1) + Bernoulli(0), {DEATH})",
            {"y": [1, 0, 1]},
            "row 3: 1 in column `y`.*state 1",
        ),
        (
            f"hmm(2, 1, Bernoulli(1) + Bernoulli(0), {DEATH})",
            {"y": [0, 0]},
            "row 1.*can start in only state 1",
        ),
        (
            f'hmm(2, 1, Poisson(1), {DEATH}, known = "s")',
            {"y": [1, 0, 1], "s": [1, 2, 1]},
            "row 3: column `s` says state 1.*`transition`",
        ),
        ("hmm(2, 1, Categorical(c(1, 0)), " + DEATH + ")", {"y": [1, 2]}, "row 2: no state.*2 in column `y`"),
    ],
)
def test_impossible_data_are_named(text, columns, says):
    with pytest.raises(DataError, match=says):
        check_possible(*bound(text, **columns), {})


@pytest.mark.parametrize("name", TEXTS)
def test_every_kind_of_model_gets_possible_starts_from_a_few_rows(name):
    model, rng = checked(name), np.random.default_rng(6)
    data = bind(model, TABLE)
    starter = Starter(model, data, prior=False)
    for path in itertools.islice(partitions(describe(model, data, rng), model.K, rng), 10):
        values = starter.values(path)
        assert np.isfinite(starter.evaluator.log_prior(values))
        assert np.isfinite(starter.evaluator.log_density(values, data).max(axis=0)).all()
