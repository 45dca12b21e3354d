"""The log-likelihood by a generated NumPyro module's own recursion."""

import jax
import numpy as np

from hmmc.backends.numpyro.data import program_arrays
from hmmc.backends.numpyro.potential import load_module
from hmmc.backends.numpyro.program import print_program
from hmmc.backends.numpyro.scope import Scope


def log_likelihood(model, data, values):
    parameters = {p.ident: np.asarray(values[p.ident], dtype=float) for p in model.parameters}
    with jax.enable_x64(True):
        return float(
            load_module(print_program(model)).log_likelihood(parameters, program_arrays(Scope(model), data))
        )
