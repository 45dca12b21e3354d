import numpy as np
import pytest

from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.simulate.priors import draw_prior
from hmmc.compiler.symmetry import permute, symmetries
from hmmc.fitting.draws import take
from hmmc.fitting.relabel import canonical, fixed_labels, inseparable, relabel

GAUSSIAN = "Gaussian(Gaussian(0, 1), Exponential(1))"
DRAWS = 400


def setting(K, observation, more=""):
    model = check_text(f"hmm(K = {K}, R = 1, observation = {observation}{more})")
    return model, bind(model, np.linspace(0.1, 1, 200))


def cloud(model, rng, sd=0.05, **centres):
    """Draws near the given centres; the other parameters come from their priors."""
    values = draw_prior(model, None, rng, DRAWS)
    return values | {name: rng.normal(centre, sd, (DRAWS, model.K)) for name, centre in centres.items()}


def scrambled(model, values, rng):
    return permute(model, values, symmetries(model).sorting(rng.random((DRAWS, model.K))))


def assert_same(found, expected):
    for ident, array in expected.items():
        np.testing.assert_array_equal(found[ident], array, err_msg=ident)


def allowed(mask):
    return f", allowed = matrix(c({', '.join(map(str, mask.astype(int).ravel()))}), K, K, byrow = TRUE)"


# Each case's centres are already numbered as they should be.
CASES = {
    "by mean": (3, GAUSSIAN, "", {"mu": [-1, 0, 2], "sigma": [3, 1, 2]}),
    "by spread when means overlap": (2, GAUSSIAN, "", {"mu": [0.01, 0], "sigma": [1, 2]}),
    "by mean, then spread": (3, GAUSSIAN, "", {"mu": [-2, 1.01, 1], "sigma": [3, 1, 2]}),
    "by the mean, not the first argument": (
        2,
        "Gamma(Exponential(1), Exponential(1))",
        "",
        {"alpha": [6, 3], "beta": [6, 1]},
    ),
    "with no mean": (2, "Cauchy(Gaussian(0, 1), Exponential(1))", "", {"mu": [0, 1], "sigma": [2, 1]}),
    "with stays": (3, GAUSSIAN, ", duration = Poisson(Gamma(2, 1))", {"mu": [0, 1, 2]}),
    "many states": (12, GAUSSIAN, "", {"mu": range(12)}),
    "ring": (4, GAUSSIAN, allowed(np.eye(4) + np.roll(np.eye(4), 1, 1)), {"mu": [0, 3, 1, 2]}),
    "pairs": (8, GAUSSIAN, allowed(np.kron(np.eye(4), np.ones((2, 2)))), {"mu": [0, 7, 1, 3, 2, 6, 4, 5]}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CASES)
def test_scrambled_draws_get_their_labels_back(name, seed):
    K, observation, more, centres = CASES[name]
    (model, data), rng = setting(K, observation, more), np.random.default_rng(seed)
    values = cloud(model, rng, **centres)
    mixed = scrambled(model, values, rng)
    found, pivot = relabel(model, data, mixed, take(mixed, 0))
    assert_same(found, values)
    assert_same(pivot, take(values, 0))
    assert inseparable(model, data, found) == []


def test_an_angle_that_straddles_the_seam_stays_one_state():
    model, data = setting(2, "VonMises(Uniform(-pi, pi), Exponential(1))")
    rng = np.random.default_rng(0)
    values = cloud(model, rng, mu=[np.pi, 0], kappa=[2, 2])
    values["mu"] = np.angle(np.exp(1j * values["mu"]))
    mixed = scrambled(model, values, rng)
    found, _ = relabel(model, data, mixed, take(mixed, 0))
    assert (np.cos(found["mu"]).std(axis=0) < 0.01).all()


def test_states_that_overlap_are_named():
    (model, data), rng = setting(3, GAUSSIAN), np.random.default_rng(0)
    values = cloud(model, rng, mu=[5, 0, 5], sigma=[1, 1, 1])
    found, _ = relabel(model, data, values, take(values, 0))
    assert inseparable(model, data, found) == [(1, 2)]


def test_states_that_the_model_tells_apart_keep_their_labels():
    model, data = setting(2, "Gaussian(Gaussian(0, 1), 1) + Gaussian(Gaussian(0, 2), 1)")
    values = cloud(model, np.random.default_rng(0), mu=[3, 0])
    assert_same(relabel(model, data, values, take(values, 0))[0], values)
    assert_same(fixed_labels(model, data, values), values)


@pytest.mark.parametrize(("mu", "sigma"), [([0.01, 0], [1, 2]), ([0, 3], [2, 1])])
def test_one_point_is_numbered_as_its_draws_would_be(mu, sigma):
    model, data = setting(2, GAUSSIAN)
    point = take(cloud(model, np.random.default_rng(0), sd=0, mu=mu, sigma=sigma), 0)
    for order in ([0, 1], [1, 0]):
        assert_same(canonical(model, data, permute(model, point, order)), point)


@pytest.mark.parametrize("name", CASES)
def test_fixed_labels_depend_on_neither_the_old_labels_nor_the_other_draws(name):
    (model, data), rng = setting(*CASES[name][:3]), np.random.default_rng(0)
    values = draw_prior(model, None, rng, DRAWS)
    labelled = fixed_labels(model, data, values)
    assert_same(fixed_labels(model, data, scrambled(model, values, rng)), labelled)
    assert_same(fixed_labels(model, data, take(values, 7)), take(labelled, 7))
