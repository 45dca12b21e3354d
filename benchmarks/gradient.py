"""Times one log density with its gradient, in hmmc and in hand-written JAX.

    python benchmarks/gradient.py [--only gaussian] [--K 3] [--T 20000] [--seed 0]

hmmc's time includes its priors and its transforms; the peers are spared those. Times are CPU time, on one
core, as one chain has. Memory is what one call adds to the process at its peak.
"""

import argparse
import time
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import pandas as pd
from gradient_cases import SIZES
from peers.scans import RECURSIONS, favour_the_peers, over_sequences
from processes import added_megabytes

import hmmc

favour_the_peers()
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)


@dataclass(frozen=True)
class Result:
    case: str
    K: int
    T: int
    seconds: dict[str, float]  # for hmmc and each peer
    megabytes: dict[str, float]

    @classmethod
    def of(cls, case, K, T, calls):
        return cls(case, K, T, best_times(calls), {name: added_megabytes(calls[name]) for name in calls})

    @property
    def speedup(self):
        """Over the fastest peer."""
        return min(time for name, time in self.seconds.items() if name != "hmmc") / self.seconds["hmmc"]

    @staticmethod
    def header(*peers):
        names = "".join(f"{name:>10}" for name in ("hmmc", *peers))
        return f"{'ns per row':<22}  K{'T':>9}{names}  speed-up      MB:{names}"

    def __str__(self):
        times = "".join(f"{1e9 * seconds / self.T:10.1f}" for seconds in self.seconds.values())
        memory = "".join(f"{megabytes:10.1f}" for megabytes in self.megabytes.values())
        return f"{self.case:<22}{self.K:>3}{self.T:>9}{times}{self.speedup:9.1f}x{'':9}{memory}"


def best_times(calls, rounds=7, batch_seconds=0.02):
    """Each call's best mean over a batch. They take turns, so that a busy spell slows them all."""

    def mean_time(call, repeats):
        start = time.process_time()
        for _ in range(repeats):
            call()
        return (time.process_time() - start) / repeats

    repeats = {name: int(batch_seconds / max(mean_time(call, 2), 1e-6)) + 1 for name, call in calls.items()}
    times = [[mean_time(call, repeats[name]) for name, call in calls.items()] for _ in range(rounds)]
    return dict(zip(calls, np.min(times, axis=0).tolist(), strict=True))


def peer_likelihood(case, recursion, values, table):
    parts = values["initial"], case.transition(values, table), case.log_density(values, table)
    return over_sequences(recursion, *parts, table["real"]) if "real" in table else recursion(*parts)


def peer_table(table):
    if "id" not in table:
        return table
    lengths = np.bincount(table["id"])
    real = np.arange(lengths.max()) < lengths[:, None]
    rows = np.cumsum(real).reshape(real.shape) - 1
    return {name: column[rows] for name, column in table.items()} | {"real": real}


def check_agreement(density, x, value, gradient, rng):
    """The peer's gradient is on the natural scale, so the two are compared along one direction."""
    own_value, own_gradient = density.value_and_grad(x, prior=False, jacobian=False)
    step = 1e-6 * rng.normal(size=len(x))
    ahead, behind = density.values(x + step), density.values(x - step)
    change = sum(np.sum(gradient[name] * (ahead[name] - behind[name])) / 2 for name in gradient)
    np.testing.assert_allclose([own_value, own_gradient @ step], [value, change], rtol=1e-5)
    np.testing.assert_allclose(own_value, value, rtol=1e-9)


def measure(make_case, K, T, seed=0):
    rng = np.random.default_rng(seed)
    case = make_case(K, T, rng)
    columns = pd.DataFrame({name: column for name, column in case.table.items() if column.ndim == 1})
    density = hmmc.parse(case.text).log_density(columns)
    x = density.unconstrain(case.values)
    calls = {"hmmc": partial(density.value_and_grad, x)}
    arguments = jax.device_put((case.values, peer_table(case.table)))
    for name, recursion in RECURSIONS.items():
        peer = jax.jit(jax.value_and_grad(partial(peer_likelihood, case, recursion)))
        check_agreement(density, x, *peer(*arguments), rng)
        calls[name] = lambda peer=peer: jax.block_until_ready(peer(*arguments))
    return Result.of(make_case.__name__, K, T, calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", help="cases by name")
    parser.add_argument("--K", type=int, help="in place of each case's own")
    parser.add_argument("--T", type=int, help="in place of each case's own")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    wanted = [size for size in SIZES if not options.only or size[0].__name__ in options.only]
    print(Result.header(*RECURSIONS))
    for size in dict.fromkeys((case, options.K or K, options.T or T) for case, K, T in wanted):
        print(measure(*size, options.seed), flush=True)


if __name__ == "__main__":
    main()
