import itertools
import math

import numpy as np
import pandas as pd
import pytest

from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import build_chain
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.permutations import preserving
from hmmc.compiler.simulate.priors import draw_prior
from hmmc.compiler.symmetry import labellings, permute, symmetries

N = "Gaussian(0, 1)"
PLAIN = f"observation = Gaussian({N}, Exponential(1))"
FREE, HEAVY = f"Gaussian({N}, 1)", f"Student({N}, 1, Gamma(2, 0.1))"
RING = "allowed = rbind(c(1, 1, 0), c(0, 1, 1), c(1, 0, 1))"
PATH = "allowed = rbind(c(1, 1, 0), c(1, 1, 1), c(0, 1, 1))"
STAYS = "duration = Poisson(Gamma(2, 1))"
SOFTMAX = f"transition = TransitionSoftmax({N}, u = c(1, x))"
ALL = "123 132 213 231 312 321"

# The declarations, the arguments of `hmm` at K = 3, and every symmetry.
CASES = {
    "recycled": ("", PLAIN, ALL),
    "named states": ("", f'{PLAIN}, states = c("a", "b", "c")', ALL),
    "written out": ("", f"observation = {FREE} + {FREE} + {FREE}", ALL),
    "one prior differs": ("", f"observation = {FREE} + Gaussian(Gaussian(0, 2), 1) + {FREE}", "123 321"),
    "one family differs": ("", f"observation = {FREE} + {HEAVY} + {FREE}", "123 321"),
    "one constant differs": ("", f"observation = {FREE} + {FREE} + Gaussian({N}, 2)", "123 213"),
    "equal": ("", f"observation = Gaussian({N}, Exponential(1, equal = TRUE))", ALL),
    "ordered": ("", "observation = Gaussian(Gaussian(0, 1, ordered = TRUE), 1)", "123"),
    "ring": ("", f"{PLAIN}, {RING}", "123 231 312"),
    "path": ("", f"{PLAIN}, {PATH}", "123 321"),
    "sticky rows": (
        "",
        f"{PLAIN}, transition = Dirichlet(c(9, 1, 1)) + Dirichlet(c(1, 9, 1)) + Dirichlet(c(1, 1, 9))",
        ALL,
    ),
    "favoured column": ("", f"{PLAIN}, transition = Dirichlet(c(9, 1, 1))", "123 132"),
    "beta factors": ("", f"{PLAIN}, transition = Beta(2, 2) + Beta(2, 2) + Beta(5, 2)", "123 213"),
    "uneven rows with zeros": ("", f"{PLAIN}, {RING}, transition = Dirichlet(c(5, 1))", "123"),
    "fixed start": ("", f"{PLAIN}, initial = InitialFixed(c(0.2, 0.6, 0.2))", "123 321"),
    "fixed matrix": (
        "",
        f"{PLAIN}, transition = TransitionFixed(rbind(c(.7, .2, .1), c(1 - .9, .7, .2), c(.2, .1, .7)))",
        "123 231 312",
    ),
    "stationary": ("", f"{PLAIN}, initial = Stationary()", ALL),
    "softmax": ("", f"{PLAIN}, {SOFTMAX}", ALL),
    "softmax start": ("", f"{PLAIN}, initial = InitialSoftmax({N}, v = c(1, x))", "123 132"),
    "stays": ("", f"{PLAIN}, {STAYS}", ALL),
    "stays differ": ("", f"{PLAIN}, {STAYS} + Poisson(Gamma(2, 1)) + Poisson(3)", "123 213"),
    "references move": ("", f"{PLAIN}, {STAYS}, {SOFTMAX}", ALL),
    "references move under random effects": (
        f"tau ~ Exponential(1)\ng[move] ~ {N}\nw[id, move] ~ Laplace(0, tau)",
        f"{PLAIN}, {STAYS}, transition = TransitionLogit(g[move] * x + tau * w[id, move])",
        ALL,
    ),
    "a prior favours the references": (
        "",
        f"{PLAIN}, {STAYS}, transition = TransitionSoftmax(Gaussian(-1, 1), u = c(1, x))",
        "123",
    ),
    "an offset favours the references": (
        f"g[move] ~ {N}",
        f"{PLAIN}, {STAYS}, transition = TransitionLogit(g[move] - 1)",
        "123",
    ),
    "log odds that are not linear": (
        f"g[move] ~ {N}",
        f"{PLAIN}, {STAYS}, transition = TransitionLogit(g[move]^2)",
        "123",
    ),
    "one state singled out": (f"b[state] ~ {N}", "observation = Gaussian(b[state] - b[1], 1)", "123 132"),
    "symmetric sum": (f"b[state] ~ {N}", "observation = Gaussian(b[state] + b[1] * b[2] * b[3], 1)", ALL),
    "derived": (f"b[state] ~ {N}\nd := b[2] - b[1]", "observation = Gaussian(b[state], 1)", ALL),
    "a state singled out in the moves": (
        f"g[move] ~ {N}\nb[state] ~ {N}",
        "observation = Gaussian(b[state], 1), transition = TransitionLogit(g[move] + b[3] * x)",
        "123 213",
    ),
    "random effects": (
        f"tau[state] ~ Exponential(1)\nz[id, state] ~ Gaussian(0, tau[state])\nw[id, move] ~ {N}",
        "observation = Gaussian(z[id, state], 1), transition = TransitionLogit(w[id, move])",
        ALL,
    ),
}
TABLE = pd.DataFrame(
    {"y": [0.3, -1.2, 2.0, 0.1, 0.7, -0.4], "x": np.linspace(-1, 1, 6), "id": list("aaabbb")}
)


def model_of(name):
    declarations, arguments, _ = CASES[name]
    return check_text(f'{declarations}\nhmm(K = 3, R = 1, covariates = c("x"), {arguments})')


def listed(group):
    return sorted("".join(str(k + 1) for k in order) for order in group.members())


@pytest.mark.parametrize("name", CASES)
def test_the_symmetries_of_a_model(name):
    assert listed(symmetries(model_of(name))) == CASES[name][2].split()


@pytest.mark.parametrize("name", CASES)
def test_symmetries_keep_the_posterior_density(name):
    model = model_of(name)
    data, evaluator = bind(model, TABLE), Evaluator(model)
    values = draw_prior(model, data.encoding, np.random.default_rng(0))

    def log_posterior(values):
        return recursions.log_likelihood(build_chain(evaluator, values, data)).sum() + evaluator.log_prior(
            values
        )

    for order in symmetries(model).members():
        assert log_posterior(permute(model, values, order)) == pytest.approx(log_posterior(values), rel=1e-10)


START = "initial = InitialSoftmax({}, v = c(1, x))"


@pytest.mark.parametrize(
    ("K", "chain", "exact", "exchangeable"),
    [
        (2, START.format(N), 2, 2),
        (2, START.format("MVGaussian(c(0, 0), diag(2))"), 2, 2),
        (2, START.format("Gaussian(-2, 1)"), 1, 1),
        (2, START.format("Gaussian(0, 1, bounds = list(0, NULL))"), 1, 1),
        (3, START.format(N), 2, 6),
        (3, f"{START.format(N)}, {STAYS}, {SOFTMAX}", 2, 6),
        (4, f"{START.format(N)}, {SOFTMAX}", 6, 24),
        (4, f"{STAYS}, {SOFTMAX}", 2, 24),
    ],
)
def test_a_reference_does_not_tell_states_apart(K, chain, exact, exchangeable):
    model = check_text(f'hmm(K = {K}, R = 1, covariates = "x", sequence = "id", {PLAIN}, {chain})')
    data, evaluator = bind(model, TABLE), Evaluator(model)
    values = draw_prior(model, data.encoding, np.random.default_rng(0))
    assert (symmetries(model).size, labellings(model).size) == (exact, exchangeable)
    likelihood = recursions.log_likelihood(build_chain(evaluator, values, data))
    for order in labellings(model).members():
        moved = permute(model, values, order)
        assert recursions.log_likelihood(build_chain(evaluator, moved, data)) == pytest.approx(likelihood)
    for order in symmetries(model).members():
        assert evaluator.log_prior(permute(model, values, order)) == pytest.approx(
            evaluator.log_prior(values)
        )


def test_each_draw_can_have_its_own_permutation():
    model = model_of("one family differs")
    values = draw_prior(model, None, np.random.default_rng(0), draws=2)
    both = permute(model, values, [[0, 1, 2], [2, 1, 0]])
    second = permute(model, {ident: array[1] for ident, array in values.items()}, [2, 1, 0])
    for ident, array in both.items():
        np.testing.assert_array_equal(array, [values[ident][0], second[ident]])
    np.testing.assert_array_equal(second["transition"], values["transition"][1, ::-1, ::-1])


@pytest.mark.parametrize(
    ("known", "expected"), [("3", "123 213"), ("1|3", "123 321"), ("1,2", "123"), ("", ALL)]
)
def test_known_states_tell_apart_what_the_data_tell_apart(known, expected):
    model = check_text(f'hmm(K = 3, R = 1, {PLAIN}, known = "seen")')
    data = bind(model, TABLE.assign(seen=[*known.split(","), *[""] * 6][:6]))
    assert listed(symmetries(model, data)) == expected.split()
    assert symmetries(model).size == 1


def test_sixty_four_states():
    group = symmetries(check_text(f"hmm(K = 64, R = 1, {PLAIN})"))
    assert group.size == math.factorial(64)
    keys = np.random.default_rng(0).normal(size=(5, 64))
    np.testing.assert_array_equal(group.sorting(keys), keys.argsort(axis=1))


@pytest.mark.parametrize(
    ("edges", "size"),
    [
        ([(k, (k + 1) % 64) for k in range(64)], 64),
        ([(k, (k + step) % 64) for k in range(64) for step in (-1, 1)], 128),
        ([(k, k + 1) for k in range(63)], 1),
        ([(k, k ^ 1) for k in range(64)], 2**32 * math.factorial(32)),
        ([(k, k ^ 1 << bit) for k in range(64) for bit in range(6)], 2**6 * math.factorial(6)),
    ],
    ids=["one-way ring", "ring", "left to right", "pairs", "hypercube"],
)
def test_large_groups_that_are_not_free(edges, size):
    assert preserving(edges, 64).size == size


@pytest.mark.parametrize("seed", range(20))
def test_the_search_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    shuffle, facts = rng.permutation(6), set()
    for fact in rng.integers(6, size=(2, 3)):
        for _ in range(6):
            facts.add(tuple(fact.tolist()))
            fact = shuffle[fact]
    orders = itertools.permutations(range(6))
    expected = [order for order in orders if {tuple(order[k] for k in fact) for fact in facts} == facts]
    assert sorted(map(tuple, preserving(facts, 6).members().tolist())) == expected
