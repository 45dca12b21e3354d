"""Features that are each tested alone, where they meet."""

import numpy as np
import pytest
from scipy import stats

import hmmc
from hmmc.compiler.evaluate import Evaluator

EVEN = "initial = InitialFixed(rep(1 / K, K)), transition = TransitionFixed(matrix(1 / K, K, K))"


def log_prior(text, **values):
    return Evaluator(hmmc.parse(text).ir).log_prior({name: np.array(v) for name, v in values.items()})


@pytest.mark.parametrize("a", [1.5, 7.0])
def test_two_beta_factors_with_a_hyperparameter_are_normalised(a):
    text = "a ~ Uniform(1, 11)\nhmm(2, 1, Poisson(1), Beta(a, 2) + Beta(3, 4), TransitionFixed(diag(2)))"
    expected = np.log(0.1) + stats.beta.logpdf(0.3, a + 4 - 1, 2 + 3 - 1)
    assert log_prior(text, a=a, initial=[0.3, 0.7]) == pytest.approx(expected)


def test_entries_of_a_vector_are_not_taken_for_states():
    text = "e ~ Dirichlet(c({}))\nhmm(2, 1, Bernoulli(e[1]) + Bernoulli(e[2]), " + EVEN + ")"
    fixed = hmmc.parse(text.format("1, 1, 1")).fix({"e": [0.1, 0.2, 0.7]})
    assert fixed.log_likelihood({"y": [1]}) == pytest.approx(np.log(0.15))
    assert "the model tells the states apart" in hmmc.parse(text.format("1, 9")).explain()


def test_an_equal_parameter_lies_in_every_states_domain():
    text = f"m <- Gaussian(0, 1, equal = TRUE)\nhmm(2, 1, LogNormal(m, 1) + GammaLocation(m, 1), {EVEN})"
    assert log_prior(text, mu=0.5) == pytest.approx(stats.halfnorm.logpdf(0.5))


def test_an_order_that_leaves_out_a_fixed_state_is_pointed_out():
    model = hmmc.parse("hmm(2, 1, Poisson(1) + Poisson(Gamma(2, 1, ordered = TRUE)))")
    assert "`ordered` on `lambda` passes over" in model.explain()


def test_a_short_dirichlet_passes_over_an_absorbing_row():
    allowed = "allowed = rbind(c(1, 1, 0), c(0, 1, 1), c(0, 0, 1))"
    text = f"hmm(3, 1, Poisson(1), InitialFixed(c(1, 0, 0)), Dirichlet(c(9, 1)), {allowed})"
    found = log_prior(text, transition=[[0.8, 0.2, 0], [0, 0.7, 0.3], [0, 0, 1]])
    assert found == pytest.approx(stats.beta.logpdf([0.8, 0.7], 9, 1).sum())


def test_each_state_has_the_range_of_its_own_prior():
    model = hmmc.parse(
        f"hmm(2, 1, Uniform(Uniform(0, 1), Uniform(1, 2)) + Uniform(Uniform(3, 4), 9), {EVEN})"
    )
    fixed = model.fix({"lower": [0.5, 3.5], "upper[1]": 1.5})
    assert fixed.log_likelihood({"y": [1]}) == pytest.approx(np.log(0.5))
    with pytest.raises(hmmc.HmmcError, match=r"`lower\[1\]` must be from 0 to 1"):
        model.fix({"lower": [3.5, 3.5]})


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        ("VonMises(1, 2, bounds = list(0, 2 * pi))", stats.vonmises.logpdf(-2, 2, 1)),
        (
            "Gaussian(pi, 1, bounds = list(0, 2 * pi))",
            stats.truncnorm.logpdf(2 * np.pi - 2, -np.pi, np.pi, np.pi),
        ),
    ],
)
def test_bounds_from_zero_to_two_pi_span_the_circle(prior, expected):
    text = f"hmm(1, 1, VonMises({prior}, 1))"
    assert hmmc.parse(text).ir.parameters[0].space == "circle"
    assert log_prior(text, mu=[-2.0]) == pytest.approx(expected)


def test_a_named_vector_of_angles_stays_on_the_line():
    text = "m ~ MVGaussian(c(0, 1), diag(2))\nhmm(2, 1, VonMises(m[1], 1) + VonMises(m[2], 1))"
    assert hmmc.parse(text).ir.parameters[0].space == "real"


def test_named_matrices_fill_the_slots_of_a_multivariate_density():
    y, matrix, factor = [[0.3, -1.0]], np.array([[2, 0.5], [0.5, 1]]), np.array([[1, 0], [0.6, 0.8]])
    scaled = hmmc.parse("S ~ Wishart(3, diag(2)); k ~ Gamma(2, 2)\nhmm(1, 2, MVGaussian(0, k * S))")
    found = scaled.fix({"S": matrix, "k": 3}).log_likelihood(np.array(y))
    assert found == pytest.approx(stats.multivariate_normal.logpdf(y, cov=3 * matrix))
    correlated = hmmc.parse("C ~ LKJCor(2)\nhmm(1, 2, MVGaussianCor(0, C))")
    found = correlated.fix({"C": factor}).log_likelihood(np.array(y))
    assert found == pytest.approx(stats.multivariate_normal.logpdf(y, cov=factor @ factor.T))


def test_the_gradient_survives_an_untaken_branch_and_a_root_of_zero():
    mean = "ifelse(x > 0, b * log(x), ifelse(x < 0, (-x)^b, 0)) + sqrt(b * abs(x)) + (abs(x) / b)^b"
    model = hmmc.parse(f'b ~ Uniform(0, 1)\nhmm(1, 1, Gaussian({mean}, 1), covariates = "x")')
    density = model.log_density({"y": [1.0, 2.0, 3.0], "x": [-2.0, 0.0, 3.0]})

    def expected(free):
        b = stats.logistic.cdf(free)
        means = np.array([2**b, 0, b * np.log(3)]) + [np.sqrt(b * x) + (x / b) ** b for x in (2, 0, 3)]
        return stats.norm.logpdf([1, 2, 3], means).sum() + stats.logistic.logpdf(free)

    value, gradient = density.value_and_grad([-0.3])
    assert value == pytest.approx(expected(-0.3))
    assert gradient == pytest.approx((expected(-0.3 + 1e-6) - expected(-0.3 - 1e-6)) / 2e-6)


def test_a_cut_that_moves_with_its_prior():
    text = "m ~ Gaussian(0, 1)\nhmm(1, 1, Gaussian(Gaussian(m, 1, bounds = list(m - 1, NULL)), 1))"
    density = hmmc.parse(text).log_density({"y": [0.5]})
    # At x the prior's centre is x[0], and `mu` is exp(x[1]) above its lower end.
    expected = stats.norm.logpdf([0.3, np.e - 1, 0.5 - (np.e - 0.7)]).sum() + 1 - stats.norm.logcdf(1)
    assert density.value_and_grad([0.3, 1.0])[0] == pytest.approx(expected)


def test_products_and_complements_of_comparisons_can_be_tests():
    mean = 'ifelse((1 - (x > 0)) * (g == "a"), 10, 0)'
    model = hmmc.parse(f'hmm(1, 1, Gaussian({mean}, 1), covariates = c("x", "g"))')
    found = model.log_likelihood({"y": [10.0, 0, 0], "x": [-1, 1, -1], "g": ["a", "a", "b"]})
    assert found == pytest.approx(3 * stats.norm.logpdf(0))


ORDERED = (
    "a[state] ~ Gaussian(0, 1, ordered = TRUE)\nhmm(3, 1, Gaussian(0, {}), covariates = 'x', " + EVEN + ")"
)


@pytest.mark.parametrize(
    ("spread", "value"),
    [
        ("a[2] - a[1]", 1.5),
        ("sqrt((a[3] - a[1]) / 2)", 2**0.5),
        ("2 * a[3] - a[2] - a[1]", 6.5),
        ("(a[3] - a[2]) * x", 5),
    ],
)
def test_a_gap_between_ordered_values_is_positive(spread, value):
    model, table = hmmc.parse(ORDERED.format(spread)), {"y": [0.7], "x": [2]}
    model.bind(table)
    assert model.fix({"a": [-1, 0.5, 3]}).log_likelihood(table) == pytest.approx(
        stats.norm(0, value).logpdf(0.7)
    )


LEVELS = """b[g] ~ Gaussian(0, 1); s[g] ~ Gamma(2, 1); contrast := b["M"] - b["F"]
hmm(1, 1, Gaussian(b[g] - b["F"], s[g]))"""
BY_LEVEL = {"y": [0.3, 2.5, 3.1, -0.4], "g": ["F", "X", "M", "A"]}


def test_levels_that_are_picked_by_name():
    model = hmmc.parse(LEVELS)
    assert "contrast := b[M] - b[F]" in model.explain().replace("-b[F] + b[M]", "b[M] - b[F]")
    density = model.log_density(BY_LEVEL)
    free = np.linspace(-1, 1, 8)
    named = density.constrain(free)
    b, s = (np.array([named[f"{name}[{g}]"] for g in BY_LEVEL["g"]]) for name in "bs")
    log_likelihood = stats.norm(b - b[0], s).logpdf(BY_LEVEL["y"]).sum()
    log_prior = np.sum(stats.norm.logpdf(b) + stats.gamma(2).logpdf(s) + np.log(s))
    assert density.value_and_grad(free)[0] == pytest.approx(log_likelihood + log_prior)
    assert model.fix(named).log_likelihood(BY_LEVEL) == pytest.approx(log_likelihood)
    levels = model.bind(BY_LEVEL).encoding.levels["g"]
    values = {name: np.array([named[f"{name}[{g}]"] for g in levels]) for name in "bs"}
    assert Evaluator(model.ir).derived(values)["contrast"] == pytest.approx(b[2] - b[0])


def test_a_generated_module_numbers_picked_levels_as_hmmc_does():
    model, module = hmmc.parse(LEVELS), {}
    exec(model.compile("numpyro"), module)
    assert module["prepare"](BY_LEVEL)["g_level"].tolist() == model.bind(BY_LEVEL).arrays["g_level"].tolist()


def test_a_picked_level_must_be_in_the_table():
    with pytest.raises(hmmc.DataError, match="picks the level `M`, but column `g` holds only"):
        hmmc.parse(LEVELS).bind({"y": [1, 2], "g": ["F", "m"]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a ~ Uniform(1, 9)\nhmm(3, 1, Poisson(1), Beta(a, 2))", "depend on a hyperparameter"),
        ("hmm(1, 1, VonMises(VonMises(pi, 2, bounds = list(2, 4)), 1))", "between -pi and pi"),
        ("S ~ Wishart(3, diag(2)); k ~ Gaussian(0, 1)\nhmm(1, 2, MVGaussian(0, k * S))", "must be"),
        ("m[state] ~ MVGaussian(0, diag(2)) + Dirichlet(1)\nhmm(2, 1, Poisson(1))", "same kind of value"),
        (ORDERED.format("a[1] - a[2]"), "must be above 0"),
        (ORDERED.format("2 * a[2] - a[1]"), "must be above 0"),
        (ORDERED.format("a[1] - 2 * a[2] + a[3]"), "must be above 0"),
        (ORDERED.format("ifelse(0.5 * (x > 0) + 0.5 * (x > 2), 1, 2)"), "cannot be compared again"),
        (LEVELS.replace('"F"', "F"), "put it in quotes"),
        ("hmm(2, 1, Poisson(1), duration = Poisson(exp(lag(y))))", "a duration cannot read `y` at lag 1"),
        ("hmm(2, 1, Poisson(1), NULL, TransitionLogit(lag(y, 2)))", "a transition cannot read `y` at lag 2"),
        ("hmm(2, 1, Poisson(1), Stationary(), TransitionLogit(lag(y)))", "equilibrium cannot read `y`"),
        ("hmm(2, 1, Poisson(1), InitialSoftmax(0, v = c(lag(y))))", "distribution cannot read `y`"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(text, message):
    with pytest.raises(hmmc.ModelError, match=message):
        hmmc.parse(text)
