"""The few numbers that stand for a whole law."""

import numpy as np
import pytest
import sympy
from scipy import stats
from segmentations import COUNTS, law, negative_binomial, shares

from hmmc.compiler import stays
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.ir import Density
from hmmc.compiler.reader import Reader

COUNT_FAMILIES = {
    f.name: f for f in FAMILIES.values() if f.support.space == "integer" and not f.joint and not f.ends
}


def reader_of(duration, more=""):
    return Reader(check_text(f"hmm(K = 2, R = 1, observation = Gaussian(0, 1), duration = {duration}{more})"))


@pytest.mark.parametrize("name", [name for name, f in COUNT_FAMILIES.items() if f.support.upper == np.inf])
def test_every_family_with_no_upper_limit_obeys_the_recurrence(name):
    family, reader = COUNT_FAMILIES[name], reader_of("Poisson(1)")
    density = Density(family, tuple(map(sympy.Float, (0.3, 1.7)[: len(family.arguments)])))
    lengths = np.arange(1.0, 40)
    log_pmf = reader.at(stays.log_stay, density, lengths, {}, {})[0]
    u, a = map(float, stays.recurrence(density))
    np.testing.assert_allclose(np.exp(np.diff(log_pmf)), ((u + a * (lengths - 1)) / lengths)[:-1], rtol=1e-11)


@pytest.mark.parametrize(
    ("duration", "log_pmf"),
    [
        ("Poisson(3)", law(stats.poisson(3))),
        ("Poisson(3, trunc = list(40, NULL))", law(stats.poisson(3), 40)),
        ("Poisson(300, trunc = list(NULL, 9))", law(stats.poisson(300), 0, 9)),
        ("NegativeBinomialLocation(9, 0.5, trunc = list(2, 30))", law(negative_binomial(9, 0.5), 2, 30)),
        ("Binomial(0.3, 12, trunc = list(2, 5))", law(stats.binom(12, 0.3), 2, 5)),
        ("ZeroInflated(Geometric(0.1), 0.4)", law(stats.nbinom(1, 0.1), zero=0.4)),
        ("Categorical(c(0.2, 0.5, 0.3))", shares([0.2, 0.5, 0.3])),
        ("Categorical(c(0.2, 0.4, 0.4), trunc = list(2, NULL))", shares([0, 0.5, 0.5])),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_mean_stays(duration, log_pmf):
    np.testing.assert_allclose(
        stays.mean_stays(reader_of(duration), {}, {}), [[np.exp(log_pmf) @ (COUNTS + 1)]] * 2, rtol=1e-10
    )


def test_cuts_that_differ_by_state():
    reader = reader_of("Poisson(3, trunc = list(NULL, 4)) + Poisson(3, trunc = list(2, NULL))")
    means = [[np.exp(law(stats.poisson(3), *cut)) @ (COUNTS + 1)] for cut in ((0, 4), (2, np.inf))]
    np.testing.assert_allclose(stays.mean_stays(reader, {}, {}), means, rtol=1e-10)


def test_an_absorbing_state_is_never_left():
    reader = reader_of("Poisson(3)", ", allowed = rbind(c(0, 1), c(0, 0))")
    np.testing.assert_array_equal(stays.mean_stays(reader, {}, {}), [[4], [np.inf]])
