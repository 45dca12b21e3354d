"""The sampler, the optimiser, and what is left behind when they fail or are interrupted."""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import psutil
import pytest
from scipy import special
from stan_cases import load

from hmmc.backends.sampling import Launch
from hmmc.backends.stan.build import build
from hmmc.backends.stan.data import program_data
from hmmc.backends.stan.metric import inverse_metric
from hmmc.backends.stan.program import print_program
from hmmc.backends.stan.run import StanSampler, optimize
from hmmc.compiler.data.bind import bind
from hmmc.grammar.diagnostics import HmmcError

MODEL = load("regimes")
# The states are so far apart that the path is certain, and the posterior is known.
STATES = np.repeat([0, 1, 0, 1, 0, 1], [60, 30, 50, 70, 40, 50])
Y = np.random.default_rng(0).normal(np.array([-2.0, 2.0])[STATES], np.array([0.1, 0.2])[STATES])
DATA = bind(MODEL, Y)
MEANS = np.array([Y[k == STATES].mean() for k in range(2)])
SDS = np.array([Y[k == STATES].std() for k in range(2)])
MOVES = np.array([[147, 3], [2, 147]])


def to_values(x):
    """Free coordinates that are not Stan's."""
    shares = special.expit(np.stack([x[:, 4:], -x[:, 4:]], axis=-1))
    return {
        "mu": x[:, :2] / 10,
        "sigma": np.exp(2 * x[:, 2:4]),
        "initial": shares[:, 0],
        "transition": shares[:, 1:],
    }


CENTRE = np.array([*10 * MEANS, *np.log(SDS) / 2, np.log(2), np.log(148 / 4), np.log(3 / 148)])
SCALE = np.array([*10 * SDS / 150**0.5, 0.029, 0.029, 1.22, 0.51, 0.58])
LAUNCH = Launch(CENTRE + SCALE, CENTRE, np.diag(SCALE), 100, False, 0.8, 1)
START = {ident: batch[0] for ident, batch in to_values(LAUNCH.start[None]).items()}


def sample(launches, draws, advance=lambda count: None):
    return StanSampler(MODEL, DATA, to_values).sample(launches, draws, advance)


@pytest.mark.stan
@pytest.mark.parametrize(
    "changes", [{}, {"scale": SCALE}, {"adapt_metric": True, "warmup": 300}, {"scale": 0 * SCALE}]
)
def test_draws_follow_the_known_posterior(changes):
    launch, done = replace(LAUNCH, **changes), []
    chains = sample([launch, replace(launch, seed=2)], 500, done.append)
    assert sum(done) == 2 * (launch.warmup + 500)
    assert chains.values["transition"].shape == (2, 500, 2, 2)
    assert {stat.shape for stat in chains.stats.values()} == {(2, 500)}
    assert not chains.stats["diverging"].any()
    mu, errors = chains.values["mu"].reshape(-1, 2), SDS / 150**0.5
    np.testing.assert_allclose((mu.mean(0) - MEANS) / errors, 0, atol=0.3)
    np.testing.assert_allclose(mu.std(0), errors, rtol=0.2)
    np.testing.assert_allclose(chains.values["transition"][..., 0, 1].mean(), 4 / 152, rtol=0.15)


@pytest.mark.stan
@pytest.mark.parametrize("adapt_metric", [False, True])
def test_tiny_units_keep_trajectories_short_and_a_seed_repeats(adapt_metric):
    def in_tiny_units(x):
        return {
            ident: value * (1e-6 if ident in ("mu", "sigma") else 1) for ident, value in to_values(x).items()
        }

    sampler = StanSampler(MODEL, bind(MODEL, 1e-6 * Y), in_tiny_units)
    launches = [replace(LAUNCH, adapt_metric=adapt_metric)]
    first, second = (sampler.sample(launches, 100, lambda count: None) for _ in range(2))
    assert first.stats["n_steps"].mean() < 10  # with Stan's own metric each would take 1,023
    np.testing.assert_array_equal(first.values["mu"], second.values["mu"])


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_metric_is_the_covariance_in_the_gradients_coordinates(diagonal):
    rng = np.random.default_rng(0)
    scale = np.diag([1e-6, 1.0, 1e5]) if diagonal else rng.normal(size=(3, 3))
    change = np.diag([2.0, 3.0, 0.5]) if diagonal else rng.normal(size=(3, 3))
    covariance = change @ scale @ scale.T @ change.T
    found = inverse_metric(
        np.zeros(3),
        np.diag(scale) if diagonal else scale,
        lambda points: -np.linalg.solve(covariance, change @ points.T).T,
    )
    np.testing.assert_allclose(found, np.diag(covariance) if diagonal else covariance, rtol=1e-8)


def test_there_is_no_metric_where_the_density_is_flat():
    assert (
        inverse_metric(np.zeros(2), np.eye(2), lambda points: -points.sum(1, keepdims=True) * [1, 1]) is None
    )


@pytest.mark.stan
def test_the_mode_is_on_the_natural_scale():
    mode = optimize(MODEL, DATA, START, priors=True)
    np.testing.assert_allclose(mode["transition"], MOVES / MOVES.sum(1, keepdims=True), atol=1e-3)
    np.testing.assert_allclose(mode["sigma"], SDS, rtol=1e-3)


@pytest.mark.stan
def test_without_priors_the_mode_is_the_maximum_likelihood():
    shift = 1000  # where the prior would pull hard
    start = START | {"mu": 100 * START["mu"] + shift, "sigma": 100 * START["sigma"]}
    mode = optimize(MODEL, bind(MODEL, 100 * Y + shift), start, priors=False)
    np.testing.assert_allclose(mode["mu"], 100 * MEANS + shift, rtol=1e-5)


@pytest.mark.stan
def test_a_start_on_the_edge_of_its_domain_is_moved_inside():
    mode = optimize(MODEL, DATA, START | {"initial": np.array([1.0, 0.0])}, priors=True)
    np.testing.assert_allclose(mode["initial"], [1, 0], atol=1e-6)


@pytest.mark.stan
def test_a_failure_is_explained_and_leaves_nothing(tmp_path, monkeypatch):
    build(print_program(MODEL))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(HmmcError, match=r"(?s)Stan failed.*lb_free"):
        optimize(MODEL, DATA, START | {"sigma": np.array([-1.0, 1.0])}, priors=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.stan
def test_an_interrupt_ends_every_chain():
    def interrupt(count):
        if count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sample([LAUNCH] * 5, 10**7, interrupt)
    executable = str(build(print_program(MODEL)))
    assert [child for child in psutil.Process().children() if executable in child.cmdline()] == []


@pytest.mark.stan
def test_the_program_runs_without_hmmc(tmp_path):
    (tmp_path / "data.json").write_text(json.dumps(program_data(MODEL, DATA)))
    script = f"""
import sys
sys.modules["hmmc"] = None
import cmdstanpy
model = cmdstanpy.CmdStanModel(exe_file={str(build(print_program(MODEL)))!r})
start = {{"mu": [-2, 2], "sigma": [0.2, 0.2]}}
print(*model.optimize("data.json", inits=start, seed=1, output_dir=".").stan_variable("mu"))
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    np.testing.assert_allclose([float(word) for word in result.stdout.split()], MEANS, rtol=1e-4)
