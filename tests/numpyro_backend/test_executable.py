"""The disk cache of compiled programs."""

import subprocess
import sys

import numpy as np
import pytest

from hmmc.backends.numpyro.executable import Executable


@pytest.fixture
def doubled(tmp_path, monkeypatch):
    """Doubles an array by a cached program, and says whether that had to be built."""
    monkeypatch.setenv("HMMC_CACHE", str(tmp_path))

    def run(key, x):
        built = []
        result = Executable(key, lambda: built.append(key) or (lambda x: 2 * x), x)(x)
        np.testing.assert_array_equal(result, 2 * x, strict=True)
        return bool(built)

    return run


def test_a_program_is_built_once_for_each_key_and_shape(doubled):
    calls = [("a", np.ones(2)), ("a", np.arange(2.0)), ("a", np.ones(3)), ("b", np.ones(2))]
    assert [doubled(*call) for call in calls] == [True, False, True, True]


@pytest.mark.parametrize("damage", [lambda saved: b"", lambda saved: saved[:-9], lambda saved: saved[::-1]])
def test_a_damaged_entry_is_rebuilt(doubled, tmp_path, damage):
    doubled("a", np.ones(2))
    (entry,) = (tmp_path / "jax").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [doubled("a", np.ones(2)) for _ in range(2)] == [True, False]


def test_the_least_recently_used_entries_go(doubled, tmp_path, monkeypatch):
    monkeypatch.setattr("hmmc.backends.numpyro.executable._KEPT_PROGRAMS", 2)
    for key in "abc":
        doubled(key, np.ones(2))
    assert len(list((tmp_path / "jax").iterdir())) == 2
    assert not doubled("c", np.ones(2))


def test_a_second_process_needs_no_numpyro_and_neither_changes_the_default_precision(tmp_path, monkeypatch):
    """The model calls LAPACK, which a loaded program cannot do until jaxlib has bound it."""
    script = """
import sys, jax, numpy
from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
model = check_text("hmm(K = 1, R = 2, observation = MVGaussianCor(c(0, 0), LKJCor(2)))")
density = LogDensity(model, bind(model, numpy.eye(2)), portable=True)
print(density.value_and_grad([0.3])[0], jax.numpy.ones(1).dtype, "numpyro" in sys.modules)
"""
    monkeypatch.setenv("HMMC_CACHE", str(tmp_path))
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(2)
    )
    assert cold[1:] == ["float32", "True"]
    assert warm == [cold[0], "float32", "False"]
