"""Compiling in another process."""

import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from chains import random_chain

import hmmc
from hmmc.backends.numba import ahead, ffi, jit, markov
from hmmc.backends.numpyro.kernels.chain import value_and_gradient

MODEL = "hmm(K = 2, R = 1, observation = Poisson(Gamma(2, 1)))"


@pytest.fixture
def started(monkeypatch, tmp_path):
    """The processes that are started, from an empty cache and as if JAX were yet to be imported."""
    processes, popen = [], subprocess.Popen

    def recorded(*arguments, **options):
        processes.append(popen(*arguments, **options))
        return processes[-1]

    monkeypatch.setenv("HMMC_CACHE", str(tmp_path))
    monkeypatch.setenv("HMMC_CORES", "2")
    monkeypatch.delitem(sys.modules, "jax")
    monkeypatch.setattr(subprocess, "Popen", recorded)
    return processes


def test_the_process_fills_the_cache_once(started):
    model = hmmc.parse(MODEL).ir
    for _ in range(2):
        with ahead.compiling_ahead(model):
            assert [process.wait() for process in started] == [0]


@pytest.mark.parametrize("matrices", [1, 2])
def test_a_gradient_needs_the_very_kernels_that_are_compiled_ahead(monkeypatch, matrices):
    compiled, specialised = set(), jit.specialised
    monkeypatch.setattr(jit, "specialised", lambda *form: compiled.add(form) or specialised(*form))
    ahead.compile_recursions(2, matrices)
    chain = random_chain(2, [20])
    chain = replace(chain, transition=np.full((2, 2, 1 if matrices == 1 else 20), 0.5))
    with jax.enable_x64(True):
        program = jax.jit(value_and_gradient).lower(*markov._in_lanes(chain)).as_text()
    needed = {(t.kernel.resolve(), t.sizes, t.buffers) for t in ffi.targets_in(program) if not t.guarded}
    assert len(needed) == 3
    assert needed <= compiled


def test_the_process_ends_with_the_block(started):
    with ahead.compiling_ahead(hmmc.parse(MODEL).ir):
        (process,) = started
    assert process.returncode is not None


def test_one_core_gets_no_second_process(started, monkeypatch):
    monkeypatch.setenv("HMMC_CORES", "1")
    with ahead.compiling_ahead(hmmc.parse(MODEL).ir):
        assert not started
