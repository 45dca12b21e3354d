"""The recursion and the softmax as JAX calls. Arrays are laid out in lanes, as `numba.scaled` says."""

from functools import partial
from typing import Any

import jax
import numpy as np

from hmmc.backends.numba import ffi, log_space, scaled, softmax
from hmmc.backends.numba.layout import LANES
from hmmc.compiler.ir import Model
from hmmc.compiler.numeric import Array


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float64)


def value_and_gradient(
    initial: Array, transition: Array, log_density: Array, role: Array, which: Array
) -> tuple[Array, tuple[Array, Array, Array]]:
    """The log-likelihood, and its derivatives in the first three arguments."""
    N, K, _ = log_density.shape
    arguments, run = (initial, transition, log_density, role, which), partial(ffi.call, sizes=(K,))

    results = [floats(N, K, LANES), floats(N + 1, K, LANES), floats(N, 2, LANES)]
    density, filtered, scales = run(scaled.forward, results, *arguments, np.ones(1))
    known = transition, role, which, density, filtered, scales
    (messages,) = run(scaled.backward, [floats(N, K, LANES)], *known)
    results = [floats(1), jax.ShapeDtypeStruct((1,), bool), floats(*initial.shape), floats(*transition.shape)]
    smoothed, value, inexact, d_initial, d_transition, _ = run(
        scaled.expectations, [messages, *results, floats(2, K, scaled.BLOCK, LANES)], *known
    )

    replaced = [value, smoothed, d_initial, d_transition, density, filtered, scales, floats(2, K)]
    value, smoothed, d_initial, d_transition, *_ = ffi.call(
        log_space.gradient, replaced, *arguments, only_if=inexact
    )
    return value[0], (d_initial, d_transition, smoothed)


def transition_from_log_odds(model: Model, log_odds: Array) -> Array:
    K, shape = model.K, log_odds.shape
    source = np.where(model.allowed, softmax.REFERENCE, softmax.FORBIDDEN)
    source[tuple(np.transpose(model.moves))] = range(len(model.moves))

    @jax.custom_vjp
    def matrices(log_odds: Array) -> Array:
        return ffi.call(softmax.softmax, [floats(shape[0], K, K, LANES)], source, log_odds, sizes=(K,))[0]

    def pull_back(transition: Array, cotangent: Array) -> tuple[Any, ...]:
        return tuple(ffi.call(softmax.pull_back, [floats(*shape)], source, transition, cotangent, sizes=(K,)))

    matrices.defvjp(lambda log_odds: (matrices(log_odds),) * 2, pull_back)
    return matrices(log_odds)
