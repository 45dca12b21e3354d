"""Compiles the recursions on a spare core, while a first fit is still importing JAX and tracing its model.

Numba holds the GIL as it compiles, so that takes another process. The two share nothing but the cache,
and the fit compiles for itself whatever it does not find there, so no result depends on which is quicker.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from hmmc.backends.cache import cache_folder, content_key
from hmmc.backends.cores import available_cores
from hmmc.backends.numba import markov, scaled
from hmmc.backends.numba.chain import Chain
from hmmc.backends.numba.jit import identity
from hmmc.compiler.ir import Model


@contextmanager
def compiling_ahead(model: Model) -> Iterator[None]:
    """The other process starts only if it has work, a core and a lead. It never outlives the block."""
    shape = model.K, 2 if model.transition_features else 1
    has_time = "jax" not in sys.modules and available_cores() > 1
    with ExitStack() as stack:
        if has_time and sys.executable and not (model.durations or _receipt(*shape).exists()):
            with suppress(OSError):
                stack.callback(stack.enter_context(_start(*shape)).kill)
        yield


def compile_recursions(K: int, matrices: int) -> None:
    """In the order in which a fit needs them, for one matrix or for more."""
    chain = Chain(
        np.full((K, 1), 1 / K), np.full((K, K, matrices), 1 / K), np.zeros((K, 2)), np.array([0, 2])
    )
    markov.smoothed(chain)
    markov.sample_paths(chain, np.random.default_rng(0), 1)
    _receipt(K, matrices).touch()


def _start(K: int, matrices: int) -> "subprocess.Popen[bytes]":
    here = {
        "HMMC_CACHE": str(cache_folder("numba").parent),
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
    }
    command, silent = [sys.executable, "-P", "-m", __name__, str(K), str(matrices)], subprocess.DEVNULL
    return subprocess.Popen(command, env=os.environ | here, stdin=silent, stdout=silent, stderr=silent)


def _receipt(K: int, matrices: int) -> Path:
    return cache_folder("numba") / content_key(identity(scaled.forward.py_func), str((K, matrices)))


if __name__ == "__main__":
    compile_recursions(*map(int, sys.argv[1:]))
