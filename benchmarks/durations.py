"""Times one gradient of a semi-Markov model with long stays, in hmmc and in a JAX scan.

    python benchmarks/durations.py [--T 5000] [--seed 0]

Three states differ only in spread, and last about 400, 190 and 50 rows. The peer shifts a K x D array of
the rows left in each stay, and so ignores stays of more than D rows; hmmc has no such cap.
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from gradient import Result, check_agreement
from jax.scipy import stats

import hmmc

LONGEST = 800
MODEL = """
m[state] ~ LogNormal(5, 1)
r[state] ~ LogNormal(3, 1)
hmm(
  K = 3, columns = c("y"),
  observation = Gaussian(mu = Gaussian(0, 1), sigma = LogNormal(0, 1)),
  duration = NegativeBinomialLocation(mu = m[state], phi = r[state])
)
"""
VALUES = {
    "mu": np.zeros(3),
    "sigma": np.array([0.5, 1, 2]),
    "m": np.array([400.0, 190, 50]),
    "r": np.array([100.0, 10, 50]),
    "initial": np.full(3, 1 / 3),
    "transition": np.array([[0, 0.5, 0.5], [0.8, 0, 0.2], [0.8, 0.2, 0]]),
}


def simulate(T, rng):
    states, k = [], rng.choice(3)
    while len(states) < T:
        mean, shape = VALUES["m"][k], VALUES["r"][k]
        states += [k] * (1 + rng.negative_binomial(shape, shape / (shape + mean)))
        k = rng.choice(3, p=VALUES["transition"][k])
    return rng.normal(0, VALUES["sigma"][states[:T]])


def shifting_scan(values, y):
    mean, shape = values["m"][:, None], values["r"][:, None]
    pmf = stats.nbinom.pmf(jnp.arange(LONGEST), shape, shape / (shape + mean))
    log_density = stats.norm.logpdf(y[:, None], values["mu"], values["sigma"])
    shift = jax.lax.stop_gradient(log_density.max(axis=1, keepdims=True))

    def step(predicted, density):
        joint = predicted * density[:, None]
        total = joint.sum()
        entering = joint[:, 0] @ values["transition"]
        return (jnp.pad(joint[:, 1:], ((0, 0), (0, 1))) + entering[:, None] * pmf) / total, total

    _, totals = jax.lax.scan(step, values["initial"][:, None] * pmf, jnp.exp(log_density - shift))
    return jnp.log(totals).sum() + shift.sum()


def measure(T=5000, seed=0):
    rng = np.random.default_rng(seed)
    y = simulate(T, rng)
    density = hmmc.parse(MODEL).log_density(pd.DataFrame({"y": y}))
    x = density.unconstrain(VALUES)
    peer = partial(jax.jit(jax.value_and_grad(shifting_scan)), *jax.device_put((VALUES, y)))
    check_agreement(density, x, *peer(), rng)
    calls = {"hmmc": partial(density.value_and_grad, x), "scan": lambda: jax.block_until_ready(peer())}
    return Result.of("durations", 3, T, calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--T", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(Result.header("scan"))
    print(measure(options.T, options.seed))


if __name__ == "__main__":
    main()
