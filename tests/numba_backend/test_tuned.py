"""The tuned likelihood against the evaluator's densities under a plain log-space recursion."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hmmc.backends.numpyro.executable import signature
from hmmc.backends.numpyro.tuned import tuned_likelihood
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.simulate.priors import draw_prior

PRIORS = """
N <- Gaussian(0, 1); P <- Gamma(20, 10); U <- Beta(5, 5)
"""

# Between them, every family that can describe data.
OBSERVATIONS = {
    "reals": "list(a = Gaussian(N, P), b = Cauchy(N, P), c = Student(N, P, P), d = Laplace(N, P))",
    "positives": """list(size = Gamma(P, P), area = GammaLocation(P, P), span = InverseGamma(P, P),
        wait = Exponential(P), mass = LogNormal(N, P), life = Weibull(P, P))""",
    "bounded": """list(share = Beta(P, P), size = Uniform(0, Uniform(50, 60)),
        turn = VonMises(Uniform(-pi, pi), P), heading = WrappedCauchy(Uniform(-pi, pi), U))""",
    "counts": """list(seen = Bernoulli(U), n1 = Binomial(U, 40), n2 = Poisson(P), n3 = Geometric(U),
        n4 = NegativeBinomial(P, P), n5 = NegativeBinomialLocation(P, P),
        kind = Categorical(Dirichlet(c(2, 2, 2))))""",
    "cut and inflated": """list(a = Gaussian(N, P, trunc = list(-9, 9)), n1 = ZeroInflated(Poisson(P), U),
        rain = ZeroInflated(GammaLocation(P, P), U), n2 = Poisson(P, trunc = list(0, 30)))""",
    "a family per state": "list(a = Gaussian(N, P) + Student(N, P, 3), n1 = Poisson(P) + Geometric(U))",
    "regressions": """list(a = RegGaussian(P, N, x = c(1, x)), seen = RegBernoulliLogit(N, x = c(1, x)),
        n1 = RegBinomialProbit(N, N = 40, x = c(1, x)),
        kind = RegCategoricalSoftmax(N, N = 3, x = c(1, x)))""",
}
VECTORS = {
    "MVGaussian": ('"x", "u", "v"', "MVGaussian(N, InverseWishart(9, diag(3)))"),
    "MVGaussian with gaps": ('"a", "b", "c"', "MVGaussian(N, InverseWishart(9, diag(3)))"),
    "MVGaussianCor": ('"u", "v"', "MVGaussianCor(N, LKJCor(3), P)"),
    "MVStudent": ('"u", "v"', "MVStudent(N, InverseWishart(9, diag(2)), P)"),
    "Multinomial": ('"hits", "misses"', "Multinomial(Dirichlet(c(2, 2)), 9)"),
    "Dirichlet": ('"part", "rest"', "Dirichlet(P)"),
}
PLAIN = "K = 2, observation = list(a = Gaussian(N, P))"
MODELS = {
    **{
        name: f'hmm(K = 2, covariates = "x", sequence = "id", observation = {observation})'
        for name, observation in OBSERVATIONS.items()
    },
    **{
        name: f"hmm(K = 2, R = {columns.count(',') + 1}, columns = c({columns}), observation = {density})"
        for name, (columns, density) in VECTORS.items()
    },
    "expressions": """m[state] ~ N; r[state] ~ N; s ~ N
        hmm(K = 2, covariates = "x", sequence = "id", observation = list(
          a = Gaussian(m[state] + r[state] * lag(a), exp(s * x / 4)),
          b = Laplace(ifelse(x > s, m[state], sqrt(abs(r[state] * x) + 1)), 1 + inv_logit(s * x)),
          turn = VonMises(m[state] + s * x, 2),
          n1 = NegativeBinomialLocation(exp(s * x), exp(r[state] * x))))""",
    "vector autoregression": """m[state] ~ N; r[state] ~ N
        hmm(K = 2, R = 2, columns = c("u", "v"), observation =
          MVGaussian(c(m[state] + r[state] * lag(v), r[state] * lag(u)), InverseWishart(9, diag(2))))""",
    "random effects": """tau ~ P; m[state] ~ N; e[id] ~ Gaussian(0, tau)
        g[move] ~ N; z[id, move] ~ Gaussian(0, 1)
        hmm(K = 2, sequence = "id", covariates = "x", observation = list(a = Gaussian(m[state] + e[id], P)),
          transition = TransitionLogit(g[move] * x + tau * z[id, move]))""",
    "moves by group": f"""z[id, move] ~ N
        hmm({PLAIN}, sequence = "id", transition = TransitionLogit(z[id, move]), initial = Stationary())""",
    "covariates on start and moves": """hmm(K = 3, observation = list(a = Gaussian(N, P)), sequence = "id",
        covariates = "x", allowed = rbind(c(1, 1, 0), c(1, 0, 1), c(0, 0, 1)),
        initial = InitialSoftmax(N, v = c(1, x)), transition = TransitionSoftmax(N, u = c(1, x)))""",
    "matrix of expressions": f"""s ~ N; q ~ U
        hmm({PLAIN}, covariates = "x", initial = Stationary(),
          transition = TransitionFixed(rbind(c(inv_logit(s * x), 1 - inv_logit(s * x)), c(q, 1 - q))))""",
    "known states": f'hmm({PLAIN}, known = "label", sequence = "id")',
    "recapture": """phi ~ U; p ~ U
        hmm(K = 2, observation = list(caught = Bernoulli(p) + Bernoulli(0)), sequence = "id",
          initial = InitialFixed(c(1, 0)), transition = TransitionFixed(rbind(c(phi, 1 - phi), c(0, 1))))""",
    "one state": "hmm(K = 1, observation = list(a = Gaussian(N, P)))",
}


def make_table(T, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.normal(size=T) for name in "abcd"})
    table[["size", "area", "span", "wait", "mass", "life"]] = rng.gamma(3, 0.5, (T, 6))
    table[["turn", "heading"]] = rng.uniform(-3, 3, (T, 2))
    table[["n1", "n2", "n3", "n4", "n5"]] = rng.poisson(3, (T, 5))
    table = table.assign(share=rng.beta(2, 2, T), seen=rng.integers(2, size=T), kind=rng.integers(1, 4, T))
    table = table.assign(rain=table["area"] * table["seen"]).mask(lambda t: rng.random(t.shape) < 0.1)
    table[["x", "u", "v"]] = rng.normal(size=(T, 3))
    table = table.assign(
        hits=rng.integers(10, size=T), part=rng.beta(2, 2, T), caught=rng.integers(2, size=T)
    )
    table = table.assign(misses=9 - table["hits"], rest=1 - table["part"])
    return table.assign(label=rng.choice(["", "", "1", "2"], T), id=np.digitize(np.arange(T), [1, 9, 30]))


def reference(model, data, values):
    evaluator = Evaluator(model)
    log_density = evaluator.log_density(values, data)
    with np.errstate(divide="ignore"):
        initial = np.log(np.broadcast_to(evaluator.initial(values, data), (model.K, len(data.starts) - 1)))
        moves = np.log(np.broadcast_to(evaluator.transition(values, data.arrays), (model.K, model.K, data.T)))
    total = 0.0
    for start, begin, end in zip(initial.T, data.starts, data.starts[1:], strict=False):
        weight = start + log_density[:, begin]
        for t in range(begin + 1, end):
            weight = np.logaddexp.reduce(weight[:, None] + moves[:, :, t], axis=0) + log_density[:, t]
        total += np.logaddexp.reduce(weight)
    return total


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_value_and_gradient_match_the_evaluator(text):
    model = check_text(PRIORS + text)
    data, rng = bind(model, make_table(43)), np.random.default_rng(1)
    values, elsewhere = (draw_prior(model, data.encoding, rng) for _ in range(2))
    tuned = tuned_likelihood(model, data)
    value, gradient = jax.jit(jax.value_and_grad(tuned.log_likelihood))(values, tuned.arrays)
    assert_allclose(value, reference(model, data, values), rtol=1e-12)
    for ident, here in values.items():
        # Towards another draw, since that direction stays on a simplex.
        step = 1e-6 * (elsewhere[ident] - here)
        ahead, behind = (reference(model, data, values | {ident: here + d}) for d in (step, -step))
        assert_allclose(
            jnp.sum(gradient[ident] * step), (ahead - behind) / 2, rtol=1e-6, atol=1e-11, err_msg=ident
        )


def test_groups_share_their_matrices_also_in_log_space():
    model = check_text("""z[id] ~ Gaussian(0, 1)
        hmm(K = 2, sequence = "id", observation = list(a = Gaussian(0, 1) + Gaussian(1, 1)),
          allowed = rbind(c(1, 1), c(0, 1)), initial = InitialFixed(c(1, 0)),
          transition = TransitionLogit(z[id]))""")
    table = make_table(700)
    table.loc[[100, 101], "a"] = 900, -2000
    data, values = bind(model, table), {"z": np.array([0.3, -1, -2, -4])}
    tuned = tuned_likelihood(model, data)
    value, gradient = jax.jit(jax.value_and_grad(tuned.log_likelihood))(values, tuned.arrays)
    ahead, behind = (reference(model, data, {"z": values["z"] + step}) for step in (1e-3, -1e-3))
    assert len(tuned.arrays.transition.data) < len(tuned.arrays.role)
    assert_allclose(value, reference(model, data, values), rtol=1e-12)
    assert_allclose(gradient["z"].sum(), (ahead - behind) / 2e-3, rtol=1e-4)


def test_every_family_that_describes_data_is_covered():
    used = {
        d.family for text in MODELS.values() for e in check_text(PRIORS + text).emissions for d in e.densities
    }
    assert used == {family for family in FAMILIES.values() if family.proper and family.support.rank < 2}


def test_one_compiled_program_serves_other_data_of_the_same_size():
    model = check_text(PRIORS + MODELS["counts"])
    first, second = (bind(model, make_table(43, seed)) for seed in (1, 2))
    values = draw_prior(model, first.encoding, np.random.default_rng(1))
    tuned, arrays = tuned_likelihood(model, first), tuned_likelihood(model, second).arrays
    assert signature(arrays) == signature(tuned.arrays)
    assert_allclose(
        jax.jit(tuned.log_likelihood)(values, arrays), reference(model, second, values), rtol=1e-12
    )


def test_a_model_with_no_free_parameter_has_a_likelihood():
    model = check_text("""hmm(K = 2, observation = list(a = Gaussian(0, 1) + Gaussian(1, 2)),
        initial = InitialFixed(c(0.3, 0.7)),
        transition = TransitionFixed(rbind(c(0.9, 0.1), c(0.2, 0.8))))""")
    data = bind(model, make_table(5))
    tuned = tuned_likelihood(model, data)
    assert_allclose(tuned.log_likelihood({}, tuned.arrays), reference(model, data, {}), rtol=1e-12)


def test_the_program_does_not_grow_with_the_data():
    model = check_text(PRIORS + MODELS["random effects"])

    def equations(T):
        data = bind(model, make_table(T))
        tuned, values = (
            tuned_likelihood(model, data),
            draw_prior(model, data.encoding, np.random.default_rng(0)),
        )
        return len(jax.make_jaxpr(jax.grad(tuned.log_likelihood))(values, tuned.arrays).eqns)

    assert equations(4000) == equations(43)
