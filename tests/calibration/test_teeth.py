"""Faults of the kind that a compiler makes are caught, in models that pass without them."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pytest
from calibration_cases import calibrate_here

import hmmc
from hmmc.backends.numpyro.density import LogDensity
from hmmc.calibration import experiment
from hmmc.compiler.simulate.paths import Walk
from hmmc.compiler.symbols import Ref

# The data say little about `rare`, so a Jacobian weighs much. With two states, a path has as many moves
# one way as the other, and a transposed matrix would hardly show.
MARKOV = """
rare ~ LogNormal(-9, 1.5)
hmm(K = 3, initial = InitialFixed(c(1, 1, 1) / 3), transition = Dirichlet(c(2, 2, 2)),
  observation = list(y = Gaussian(c(-3, 0, 3)[state], 1), n = Poisson(rare)))
"""
SEMI_MARKOV = """
hmm(K = 2, initial = InitialFixed(c(0.5, 0.5)), duration = Poisson(Gamma(6, 2)),
  observation = Gaussian(c(-2, 2)[state], 1))
"""
RUNS, ROWS = 24, 120


class WithoutJacobian(LogDensity):
    def compiled(self, name, *rest):
        return super().compiled(f"{name} without the Jacobian", *rest)

    @cached_property
    def potential(self):
        potential = super().potential
        whole = potential.value_and_grad
        potential.value_and_grad = lambda x, prior, _, inputs: whole(x, prior, np.False_, inputs)
        return potential


def transposed(model, data):
    matrix = tuple(tuple(Ref("transition", j, i) for j in range(model.K)) for i in range(model.K))
    return LogDensity(replace(model, transition=matrix), data)


def misses(text, store):
    result = calibrate_here(hmmc.parse(text), store, RUNS, ROWS)
    assert not result.failures
    assert result.calibrated == (not result.misses)
    return result.misses


@pytest.mark.parametrize("text", [MARKOV, SEMI_MARKOV], ids=["Markov", "semi-Markov"])
def test_the_sound_models_pass(text, tmp_path):
    assert misses(text, tmp_path) == {}


def test_a_dropped_jacobian_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "LogDensity", WithoutJacobian)
    assert "biased low" in misses(MARKOV, tmp_path)["rare"]


def test_a_transposed_matrix_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "LogDensity", transposed)
    found = misses(MARKOV, tmp_path)
    assert "biased low" in found["log-likelihood"]
    assert any(name.startswith("transition") and "too narrow" in miss for name, miss in found.items())


def test_a_stay_that_is_one_step_short_is_caught(tmp_path, monkeypatch):
    right = Walk._lengths
    monkeypatch.setattr(Walk, "_lengths", lambda *given: np.maximum(right(*given) - 1, 1))
    found = misses(SEMI_MARKOV, tmp_path)
    assert all("biased low" in found[f"duration.lambda[{state}]"] for state in (1, 2))
