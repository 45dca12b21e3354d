"""Every family's formulas, sampler and guess, against SciPy."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from densities import READER, at, density
from family_cases import CASES, CIRCULAR, CONTINUOUS, DISCRETE, MATRICES, MULTIVARIATE, UNIVARIATE
from numpy.testing import assert_allclose
from scipy import integrate, stats

from hmmc.compiler import formula, laws
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.symbols import Column
from hmmc.grammar.diagnostics import HmmcError

DRAWS = 20_000
PROBABILITIES = np.array([0.001, 0.13, 0.52, 0.85, 0.999])


def law_of(case, **options):
    return density(case.name, *case.args.values(), **options)


def arrays_of(case):
    return [np.asarray(arg, dtype=float) for arg in case.args.values()]


def draws_of(case):
    args = [np.broadcast_to(arg, (DRAWS, *arg.shape)) for arg in arrays_of(case)]
    return FAMILIES[case.name].draw(np.random.default_rng(1), *args)


def joint_log_density(name, y, *args):
    return FAMILIES[name].joint.log_density(np, scipy.special, np.asarray(y, dtype=float), *args)


def test_the_table_has_every_family():
    covered = {case.name for case in CASES + MATRICES} | {"ImproperUniform", "LKJCor"}
    assert covered == {family.name for family in FAMILIES.values()}
    for case in CASES + MATRICES:
        assert list(case.args) == [argument.name for argument in FAMILIES[case.name].arguments]


def test_records_load_no_scipy():
    code = (
        "import sys, hmmc.compiler.families.catalogue, hmmc.compiler.laws; sys.exit('scipy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_family_is_itself_after_pickling():
    assert pickle.loads(pickle.dumps(FAMILIES["GammaDensity"])) is FAMILIES["Gamma"]


@pytest.mark.parametrize("case", UNIVARIATE, ids=str)
def test_log_density(case):
    assert_allclose(at(formula.log_density, law_of(case), case.values), case.log_density(), rtol=1e-12)


@pytest.mark.parametrize("case", [case for case in UNIVARIATE if case.name != "Categorical"], ids=str)
def test_log_density_with_unknown_arguments(case):
    law = density(case.name, *(Column(name, name) for name in case.args))
    found = READER.at(formula.log_density, law, case.values, {}, case.args)[0]
    assert_allclose(found, case.log_density(), rtol=1e-12)


@pytest.mark.parametrize("case", UNIVARIATE, ids=str)
def test_distribution_function(case):
    y = case.values if case in CIRCULAR else [-50, -1, 0, *case.values, 400]
    expected = case.reference.cdf(y)
    assert_allclose(at(formula.cdf, law_of(case), y), expected, rtol=1e-11, atol=1e-300)
    assert_allclose(np.exp(at(formula.log_survival, law_of(case), y)), 1 - expected, atol=1e-12)


@pytest.mark.parametrize("case", CONTINUOUS + DISCRETE, ids=str)
def test_moments(case):
    assert_allclose(np.ravel(laws.moments(READER, law_of(case), {}, {})), case.reference.stats(), rtol=1e-12)


@pytest.mark.parametrize("case", CIRCULAR, ids=str)
def test_circular_moments(case):
    def weighted(y):
        return np.exp(1j * y + case.reference.logpdf(y))

    resultant = integrate.quad(weighted, -np.pi, np.pi, complex_func=True)[0]
    assert_allclose(
        np.ravel(laws.moments(READER, law_of(case), {}, {})), [np.angle(resultant), 1 - abs(resultant)]
    )


@pytest.mark.parametrize("case", UNIVARIATE, ids=str)
def test_quantile(case):
    quick = FAMILIES[case.name].quantile(PROBABILITIES, *arrays_of(case))
    if case in DISCRETE:
        assert_allclose(quick, case.reference.ppf(PROBABILITIES))
    else:
        assert_allclose(case.reference.cdf(quick), PROBABILITIES, rtol=1e-8)
    assert_allclose(laws.quantile(READER, law_of(case), PROBABILITIES, {}, {})[0], quick, rtol=1e-8)


@pytest.mark.parametrize("case", UNIVARIATE, ids=str)
def test_draws(case):
    draws = np.sort(draws_of(case))
    points = draws[::200]
    empirical = np.searchsorted(draws, points, side="right") / DRAWS
    # The Dvoretzky-Kiefer-Wolfowitz bound, which a right sampler breaks once in a million runs.
    assert np.abs(empirical - case.reference.cdf(points)).max() < np.sqrt(np.log(2e6) / (2 * DRAWS))


@pytest.mark.parametrize("case", CONTINUOUS + CIRCULAR, ids=str)
@pytest.mark.parametrize("side", ["lower", "upper", "both"])
def test_a_cut_density(case, side):
    first, last = sorted(case.values)[1], sorted(case.values)[-2]
    cuts = {"lower": {"lower": first}, "upper": {"upper": last}, "both": {"lower": first, "upper": last}}[
        side
    ]
    law, y = law_of(case, **cuts), np.array([*case.values, (first + last) / 2])
    low = case.reference.cdf(first) if "lower" in cuts else 0
    high = case.reference.cdf(last) if "upper" in cuts else 1
    inside = (y >= cuts.get("lower", -np.inf)) & (y <= cuts.get("upper", np.inf))
    expected = np.where(inside, case.log_density(y) - np.log(high - low), -np.inf)
    assert_allclose(at(formula.log_density, law, y), expected, rtol=1e-10)
    cdf = np.clip((case.reference.cdf(y) - low) / (high - low), 0, 1)
    assert_allclose(at(formula.cdf, law, y), cdf, atol=1e-11)
    assert_allclose(np.exp(at(formula.log_survival, law, y)), 1 - cdf, atol=1e-11)


@pytest.mark.parametrize("case", DISCRETE[1:], ids=str)
@pytest.mark.parametrize(
    "cuts", [{"lower": 1}, {"lower": 2}, {"upper": 3}, {"lower": 2, "upper": 3}], ids=str
)
@pytest.mark.parametrize("zero", [None, 0.25])
def test_cut_and_inflated_counts(case, cuts, zero):
    y = np.arange(300)
    pmf = case.reference.pmf(y) * (y >= cuts.get("lower", 0)) * (y <= cuts.get("upper", np.inf))
    pmf = (1 - (zero or 0)) * pmf / pmf.sum() + (zero or 0) * (y == 0)
    law = law_of(case, **cuts, **({"zero": zero} if zero else {}))
    assert_allclose(np.exp(at(formula.log_density, law, y)), pmf, rtol=1e-10, atol=1e-200)
    assert_allclose(at(formula.cdf, law, y), pmf.cumsum(), atol=1e-12)
    assert_allclose(np.exp(at(formula.log_survival, law, y)), 1 - pmf.cumsum(), atol=1e-12)
    assert_allclose(
        np.ravel(laws.moments(READER, law, {}, {})), [pmf @ y, pmf @ (y - pmf @ y) ** 2], rtol=1e-9
    )


def test_an_inflated_positive_density():
    law, inner = density("Gamma", 0.5, 2, zero=0.3), stats.gamma(0.5, scale=0.5)
    assert_allclose(np.exp(at(formula.log_density, law, [0, 1.5])), [0.3, 0.7 * inner.pdf(1.5)])
    assert_allclose(at(formula.cdf, law, [-1, 0, 1.5]), [0, 0.3, 0.3 + 0.7 * inner.cdf(1.5)])
    assert_allclose(laws.quantile(READER, law, np.array([0.2, 0.65]), {}, {})[0], [0, inner.median()])


@pytest.mark.parametrize(("mu", "lower", "upper"), [(0, -1, 2), (0, 40, np.inf), (5e6, 5e6, np.inf)])
def test_moments_of_a_cut_gaussian(mu, lower, upper):
    found = laws.moments(READER, density("Gaussian", mu, 1, lower=lower, upper=upper), {}, {})
    assert_allclose(np.ravel(found), stats.truncnorm(lower - mu, upper - mu, mu).stats(), rtol=1e-6)


def test_a_half_cauchy_has_an_infinite_mean():
    assert np.ravel(laws.moments(READER, density("Cauchy", 0, 1, lower=0), {}, {})).tolist() == [
        np.inf,
        np.inf,
    ]


def test_improper_uniform_is_proper_only_between_bounds():
    assert_allclose(at(formula.log_density, density("ImproperUniform", lower=0), [-1, 3]), [-np.inf, 0])
    assert_allclose(at(formula.log_density, density("ImproperUniform", lower=0, upper=4), 3), -np.log(4))
    with pytest.raises(HmmcError, match="cannot be drawn"):
        FAMILIES["ImproperUniform"].draw(np.random.default_rng(1))


@pytest.mark.parametrize("case", [*MULTIVARIATE, *MATRICES, DISCRETE[-1]], ids=str)
def test_joint_log_density(case):
    assert_allclose(
        joint_log_density(case.name, case.values, *arrays_of(case)), case.log_density(), rtol=1e-12
    )


@pytest.mark.parametrize("case", MULTIVARIATE + MATRICES, ids=str)
def test_joint_draws(case):
    ours = draws_of(case).reshape(DRAWS, -1)
    theirs = case.reference.rvs(DRAWS, random_state=2).reshape(DRAWS, -1)
    for direction in np.random.default_rng(3).normal(size=(3, ours.shape[1])):
        assert stats.ks_2samp((ours @ direction).round(9), (theirs @ direction).round(9)).pvalue > 1e-6


@pytest.mark.parametrize("eta", [0.7, 2.5])
def test_lkj(eta):
    """Each correlation is a stretched Beta(eta - 1 + size / 2, the same); importance weights sum to one."""
    rng = np.random.default_rng(1)
    factors = FAMILIES["LKJCor"].draw(rng, np.full(DRAWS, eta), size=4)
    for i, j in [(1, 0), (3, 2)]:
        correlations = (factors @ factors.mT)[:, i, j]
        assert stats.kstest(correlations, stats.beta(eta + 1, eta + 1, -1, 2).cdf).pvalue > 1e-6

    def shell(r2, angle, r1):
        rows = [
            [1, 0, 0],
            [r1, np.sqrt(1 - r1**2), 0],
            [r2 * np.cos(angle), r2 * np.sin(angle), np.sqrt(1 - r2**2)],
        ]
        return 2 * np.pi * r2 * np.exp(joint_log_density("LKJCor", rows, np.array(eta + 1)))

    assert integrate.dblquad(lambda r2, r1: shell(r2, 1.0, r1), -1, 1, 0, 1, epsabs=1e-5)[0] == pytest.approx(
        1, abs=1e-4
    )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_guess_fits_the_weighted_rows_almost_as_well_as_the_truth(case):
    family, draws = FAMILIES[case.name], draws_of(case)
    ignored = np.repeat(draws[:1], DRAWS, axis=0)
    size = case.args.get("N")
    guess = family.guess(np.concatenate([draws, ignored]), np.repeat([3.0, 0.0], DRAWS), size)

    def fit(args):
        if family.joint:
            return joint_log_density(case.name, draws, *map(np.asarray, args)).mean()
        return at(formula.log_density, density(case.name, *map(float, args)), draws).mean()

    assert fit(guess) > fit(arrays_of(case)) - 0.06


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_guess_from_tied_rows_is_inside_the_domains(case):
    family = FAMILIES[case.name]
    guess = family.guess([case.values[1]] * 5, np.ones(5))
    for argument, value in zip(family.arguments, guess, strict=True):
        assert np.all((argument.domain.lower < value) & (value < argument.domain.upper)), argument.name
