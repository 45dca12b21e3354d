import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hmmc
from hmmc.compiler.check.driver import constant_value
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.intervals import Bounds
from hmmc.compiler.symbols import Ref


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2", -4),
        ("2^-1", 0.5),
        ("2^3^2", 512),
        ("1 - 2 - 3", -4),
        ("2 * 1:3", (2, 4, 6)),
        ("8 / 4 /\n 2", 1),
        ("2L + .5 + 1e-1", 2.6),
        ("rep(c(1, 2), times = 2, each = 2)", (1, 1, 2, 2, 1, 1, 2, 2)),
        ("matrix(1:6, 2)", ((1, 3, 5), (2, 4, 6))),
        ("matrix(1:6, ncol = 3, byrow = TRUE)", ((1, 2, 3), (4, 5, 6))),
        ("3 * diag(2) + 1", ((4, 1), (1, 4))),
        ("diag(c(2, 3))", ((2, 0), (0, 3))),
        ("cbind(1, c(2, 3))", ((1, 2), (1, 3))),
        ("c(rbind(c(1, 2), c(3, 4)))", (1, 3, 2, 4)),
        ("ifelse(c(1, 2) > 1, pi, 0)", (0, math.pi)),
    ],
)
def test_constants_mean_what_they_do_in_r(text, value):
    assert constant_value(text) == value


def rates(K, R, count):
    densities = " + ".join(f"Poisson({i + 1})" for i in range(count))
    ir = hmmc.parse(f"hmm({K}, {R}, {densities})").ir
    reader = Evaluator(ir)
    return [[reader.arg(e.in_state(k).args[0], {}, {}).item() for e in ir.emissions] for k in range(K)]


@pytest.mark.parametrize(
    ("K", "R", "count", "by_state"),
    [
        (2, 3, 1, [[1, 1, 1], [1, 1, 1]]),
        (2, 3, 2, [[1, 1, 1], [2, 2, 2]]),
        (2, 3, 3, [[1, 2, 3], [1, 2, 3]]),
        (2, 3, 6, [[1, 2, 3], [4, 5, 6]]),
        (2, 2, 2, [[1, 1], [2, 2]]),
    ],
)
def test_observation_recycling(K, R, count, by_state):
    assert rates(K, R, count) == by_state


@pytest.mark.parametrize(
    ("transition", "alphas"),
    [
        ("Beta(2, 1)", [[2, 2], [2, 2]]),
        ("Beta(2, 1) + Beta(3, 1)", [[2, 3], [2, 3]]),
        ("Beta(2, 1) + Beta(3, 1) + Beta(4, 1) + Beta(5, 1)", [[2, 3], [4, 5]]),
        ("Dirichlet(c(2, 3))", [[2, 3], [2, 3]]),
        ("Dirichlet(c(2, 3)) + Dirichlet(c(4, 5))", [[2, 3], [4, 5]]),
    ],
)
def test_transition_recycling(transition, alphas):
    ir = hmmc.parse(f"hmm(2, 1, Poisson(1), InitialFixed(c(1, 0)), {transition})").ir
    a, b = np.array([[0.2, 0.8], [0.6, 0.4]]), np.array([[0.5, 0.5], [0.1, 0.9]])
    log_prior = Evaluator(ir).log_prior
    change = log_prior({"transition": a}) - log_prior({"transition": b})
    assert change == pytest.approx(((np.array(alphas) - 1) * np.log(a / b)).sum())


def test_each_use_of_an_abbreviated_prior_is_a_new_parameter():
    drawn = hmmc.parse("p <- Gamma(2, 1)\nhmm(2, 1, Gaussian(p, p))").simulate(1, seed=1).attrs["parameters"]
    assert len({drawn[name] for name in ("mu[1]", "mu[2]", "sigma[1]", "sigma[2]")}) == 4


def test_overrides_reach_arguments_abbreviations_and_columns():
    text = "K <- 2\ns <- 1\nb ~ Gaussian(0, s)\nhmm(K = K, observation = Gaussian(b * lag(y), 1))"
    model = hmmc.parse(text, K=3, s=7, columns=["gdp"])
    assert model.ir.K == 3
    assert "gdp ~ Gaussian(mu = b*lag(gdp)" in model.explain().replace("lag(gdp)*b", "b*lag(gdp)")
    assert "sigma = 7" in model.explain()
    with pytest.raises(hmmc.ModelError, match="cannot be set"):
        hmmc.parse(text, k=3)


def test_a_file_saved_on_windows(tmp_path):
    text = "# états\nhmm(K = 2,\n  observation = Poisson(1) +\n Poisson(2))\n"
    (tmp_path / "model.hmm").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert hmmc.load(tmp_path / "model.hmm").ir == hmmc.parse(text).ir
    (tmp_path / "model.hmm").write_bytes(text.encode("utf-16"))
    with pytest.raises(hmmc.HmmcError, match="UTF-8"):
        hmmc.load(tmp_path / "model.hmm")


def expressions():
    def grow(parts):
        binary = st.tuples(parts, st.sampled_from("+-*/"), parts).map(lambda p: f"({' '.join(p)})")
        power = st.tuples(parts, st.sampled_from(["2", "3", "-1", "-2", "0.5"])).map(
            lambda p: f"({p[0]})^{p[1]}"
        )
        names = st.sampled_from(["exp", "log", "abs", "sin", "inv_logit", "Phi"])
        return binary | power | st.tuples(names, parts).map(lambda p: f"{p[0]}({p[1]})")

    return st.recursive(st.sampled_from(["a", "p", "q", "s", "1", "0.5"]), grow, max_leaves=5)


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(expressions())
def test_what_the_checker_proves_holds_at_random_values(expression):
    head = "a ~ Uniform(-2, 1); p ~ Beta(1, 1); q ~ Beta(1, 1); s ~ Uniform(1, 3)\n"
    rng = np.random.default_rng(0)
    values = {
        n: rng.uniform(*ends, 200)
        for n, ends in {"a": (-2, 1), "p": (0, 1), "q": (0, 1), "s": (1, 3)}.items()
    }
    for family, least, most in (("Gaussian({}, 1)", -np.inf, np.inf), ("Bernoulli({})", 0, 1)):
        try:
            ir = hmmc.parse(f"{head}hmm(1, 1, {family.format(expression)})").ir
        except hmmc.ModelError:
            continue
        arg = ir.emissions[0].densities[0].args[0]
        with np.errstate(all="ignore"):
            found = Evaluator(ir).arg(arg, values, {})
        lower, upper = Bounds(ir.array)(arg)
        assert (np.maximum(least, lower) - 1e-9 <= found).all()
        assert (found <= np.minimum(most, upper) + 1e-9).all()


def test_a_covariate_is_checked_when_data_arrive():
    model = hmmc.parse('b ~ Gamma(2, 1)\nhmm(1, 1, Poisson(b * effort), covariates = "effort")')
    assert model.ir.conditions[0].expression.has(Ref("b"))
    model.bind({"y": [1, 2], "effort": [1, 0.5]})
    with pytest.raises(hmmc.DataError, match=r"(?s)row 2.*effort|effort.*row 2"):
        model.bind({"y": [1, 2], "effort": [1, -0.5]})
