"""JAX as a library for `compiler.evaluate`. Callers trace it with 64-bit floats switched on."""

from typing import Final

import jax.numpy as jnp
from jax.scipy import special

from hmmc.backends.numpyro.runtime.functions import beta_inc, log_sum_exp
from hmmc.compiler.functions import BetaInc, LogSumExp
from hmmc.compiler.numeric import Library

JAX: Final = Library(jnp, special, {BetaInc: beta_inc, LogSumExp: log_sum_exp})
