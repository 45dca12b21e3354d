"""A batch of NumPyro's NUTS transitions, as one JAX function of arrays alone.

The chain moves in whitened coordinates z, with x = centre + scale @ z, so the mass matrix is always
the identity and adapting the metric means changing `centre` and `scale` between batches.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.random import define_prng_impl
from numpyro.infer.hmc_util import IntegratorState, build_tree, dual_averaging

from hmmc.backends.numpyro.chain import MAX_TREE_DEPTH, STATS, Batch, Position, Tuning

# Stan's gamma of 0.05 makes the step swing so widely that its average is far too small after a
# short warm-up. The first guess is good in whitened coordinates, so it can be held more firmly.
_, _average = dual_averaging(gamma=0.25)

ValueAndGrad = Callable[[Any, Any], tuple[Any, Any]]


def run_batch(
    value_and_grad: ValueAndGrad, arrays: Any, batch: Batch, position: Position, tuning: Tuning
) -> tuple[Position, Tuning, Any]:
    """Make `batch.iterations` transitions. Each row of the record holds z and then `STATS`."""

    def leapfrog(step: Any, _: Any, state: Any) -> Any:
        z, momentum, _, gradient = state
        momentum = momentum - step / 2 * gradient
        z = z + step * momentum
        value, slope = value_and_grad(batch.centre + _times(batch.scale, z), arrays)
        gradient = -_times(batch.scale.T, slope)
        return IntegratorState(z, momentum - step / 2 * gradient, -value, gradient)

    def transition(i: Any, carried: tuple[Position, Tuning, Any]) -> tuple[Position, Tuning, Any]:
        position, tuning, record = carried
        step = jnp.exp(jnp.where(batch.adapting, tuning.log_step, tuning.mean_log_step))
        tree = build_tree(
            leapfrog,
            lambda _, momentum: jnp.sum(momentum**2) / 2,
            IntegratorState(position.z, batch.momenta[i], position.potential, position.gradient),
            batch.turn_weights,  # as the mass matrix, it reaches only the test for a U-turn
            step * batch.jitters[i],
            jax.random.wrap_key_data(batch.keys[i], impl=_SPLITMIX),
            max_tree_depth=MAX_TREE_DEPTH,
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        tuned = Tuning(*_average(batch.target - acceptance, tuning))
        tuning = jax.tree.map(lambda new, old: jnp.where(batch.adapting, new, old), tuned, tuning)
        stats = {
            "acceptance_rate": acceptance,
            "diverging": tree.diverging,
            "energy": tree.z_proposal_energy,
            "lp": -tree.z_proposal_pe,
            "n_steps": tree.num_proposals,
            "step_size": step,
        }
        row = jnp.hstack([tree.z_proposal, *(stats[name] for name in STATS)])
        return (
            Position(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad),
            tuning,
            record.at[i].set(row),
        )

    record = jnp.zeros((len(batch.momenta), len(position.z) + len(STATS)))
    return jax.lax.fori_loop(0, batch.iterations, transition, (position, tuning, record))


def _times(scale: Any, vector: Any) -> Any:
    return scale * vector if scale.ndim == 1 else scale @ vector


def _splitmix(key: Any, shape: tuple[int, ...]) -> Any:
    """The first outputs of SplitMix64 (Steele, Lea and Flood 2014) from the state in `key`."""
    state = key[0].astype(jnp.uint64) << 32 | key[1]
    counts = 1 + jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape)
    bits = state + counts * jnp.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> 30) * jnp.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * jnp.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def _split(key: Any, shape: tuple[int, ...]) -> Any:
    return (_splitmix(key, shape)[..., None] >> jnp.array([32, 0], jnp.uint64)).astype(jnp.uint32)


def _bits(key: Any, width: int, shape: tuple[int, ...]) -> Any:
    return _splitmix(key, shape).astype(f"uint{width}")


def _unused(*_: Any) -> Any:
    raise NotImplementedError("keys come from NumPy, and a tree only splits them")


# A tree splits its key and tosses a coin at every leapfrog step. With JAX's own generator that costs
# more than the gradient of a small model. This one makes only those tosses, and starts afresh from
# NumPy's generator at every transition.
_SPLITMIX = define_prng_impl(
    key_shape=(2,), seed=_unused, split=_split, random_bits=_bits, fold_in=_unused, name="splitmix64"
)
