"""Holding parameters at given values."""

import numpy as np
import pytest
from scipy import stats

import hmmc

Y = np.array([0.3, 2.5, 3.1, -0.4])
FREE = "hmm(states = c('low', 'high'), observation = Gaussian(Gaussian(0, 5), Exponential(1)))"
CHAIN = {"initial": [1, 0], "transition": [[1, 0], [0, 1]]}


def test_fix_by_entry_whole_and_in_steps():
    expected = stats.norm(1, 2).logpdf(Y).sum()
    model = hmmc.parse(FREE)
    assert model.fix({"mu": [1, 5], "sigma": [2, 1], **CHAIN}).log_likelihood(Y) == pytest.approx(expected)
    partly = model.fix({"mu[low]": 1, "sigma[1]": 2, **CHAIN})
    assert set(partly.simulate(3, seed=1).attrs["parameters"]) == {"mu[high]", "sigma[high]"}
    assert partly.fix({"mu[2]": 5, "sigma[high]": 1}).log_likelihood(Y) == pytest.approx(expected)


def test_fix_names_the_levels_of_a_factor():
    model = hmmc.parse("b[sex] ~ Gaussian(0, 1)\nhmm(1, 1, Gaussian(b[sex], 1))").fix({"b[M]": 3, "b[F]": 0})
    found = model.log_likelihood({"y": Y, "sex": ["F", "M", "M", "F"]})
    assert found == pytest.approx(stats.norm([0, 3, 3, 0]).logpdf(Y).sum())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mu[3]": 1}, "no free parameter"),
        ({"sigma": [1, -1]}, "from 0 to inf"),
        ({"sigma": [1, 0]}, "above 0"),
        ({"initial": [0.5, 0.6]}, "sum to 1"),
        ({"transition[1,1]": 0.5}, r"whole, and `transition\[high,low\]` has"),
        ({"mu[1]": float("nan")}, "finite"),
    ],
)
def test_fix_refuses(values, message):
    with pytest.raises(hmmc.HmmcError, match=message):
        hmmc.parse(FREE).fix(values)


def test_fixed_values_keep_their_order():
    model = hmmc.parse("hmm(2, 1, Gaussian(Gaussian(0, 5, ordered = TRUE), 1))")
    assert model.fix({"mu": [1, 5], **CHAIN}).log_likelihood(Y) == pytest.approx(
        stats.norm(1).logpdf(Y).sum()
    )
    with pytest.raises(hmmc.HmmcError, match="`mu` is ordered"):
        model.fix({"mu[1]": 5, "mu[2]": 1})


def test_a_range_follows_the_fixed_values_of_its_own_state():
    model = hmmc.parse("top[state] ~ Gamma(2, 1)\nhmm(2, 1, Poisson(Uniform(0, top[state])))")
    with pytest.raises(hmmc.HmmcError, match=r"`lambda\[1\]` must be from 0 to 1"):
        model.fix({"top": [1, 9], "lambda": [5, 5]})


def test_part_of_a_probability_vector_is_not_passed_over():
    model = hmmc.parse("hmm(2, 1, Categorical(Dirichlet(c(1, 1, 1))))")
    with pytest.raises(hmmc.HmmcError, match=r"`theta\[1,2\]` has no value"):
        model.fix({"theta[1,1]": 0.2})


@pytest.mark.parametrize("text", ["C <- LKJCor(2)\n", "C ~ LKJCor(2)\n"])
def test_the_parameters_that_are_shown_fix_a_correlation_of_one_column(text):
    model = hmmc.parse(text + "hmm(2, 1, MVGaussianCor(Gaussian(0, 1), C, 2))")
    shown = model.simulate(3, seed=1).attrs["parameters"] | CHAIN
    expected = stats.norm(shown["mu[1,1]"], 2).logpdf(Y).sum()
    assert model.fix(shown).log_likelihood(Y) == pytest.approx(expected)


def test_arrays_over_one_factor_are_fixed_for_the_same_levels():
    model = hmmc.parse("b[g] ~ Gaussian(0, 1); s[g] ~ Gamma(2, 1)\nhmm(1, 1, Gaussian(b[g], s[g]))")
    with pytest.raises(hmmc.HmmcError, match="`b` is fixed without the level `A` of `g`"):
        model.fix({"b[B]": 0, "b[C]": 1, "s[A]": 1, "s[B]": 2})
    with pytest.raises(hmmc.HmmcError, match=r"`s\[B\]` has no value"):
        model.fix({"b[B]": 0, "b[C]": 1, "s[C]": 1})
