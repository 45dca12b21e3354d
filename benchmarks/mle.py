"""Times maximum likelihood from many starts, against the best of ten runs of hmmlearn's EM.

    python benchmarks/mle.py [--K 3] [--T 100000] [--seed 0]

hmmlearn runs its faster `scaling` recursion to its default tolerance. hmmc's time includes reading the
model and its standard errors, but not imports or a first compilation. Times are CPU time, over all threads.
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np
from gradient_cases import sticky_states
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

import hmmc

MODEL = "hmm(K = {K}, R = 1, observation = Gaussian(mu = Gaussian(0, 10), sigma = Exponential(1)))"


@dataclass(frozen=True)
class Result:
    K: int
    T: int
    seconds: dict[str, float]  # for hmmc and hmmlearn
    log_likelihood: dict[str, float]

    @property
    def speedup(self):
        return self.seconds["hmmlearn"] / self.seconds["hmmc"]

    def __str__(self):
        lines = [
            f"{name:<9}{seconds:8.2f} s   log-likelihood {self.log_likelihood[name]:.3f}"
            for name, seconds in self.seconds.items()
        ]
        return "\n".join([f"K = {self.K}, T = {self.T}", *lines, f"speed-up {self.speedup:.1f}x"])


def with_hmmc(y, K):
    return hmmc.parse(MODEL.format(K=K)).optimize(y, mle=True).result.log_likelihood


def warm_up(y, K):
    """Loads the libraries on a few rows, and compiles the density for all of them."""
    with_hmmc(y[:200], K)
    density = hmmc.parse(MODEL.format(K=K)).log_density(y)
    density.value_and_grad(np.zeros(density.size))


def with_hmmlearn(y, K):
    runs = [GaussianHMM(K, n_iter=1000, implementation="scaling", random_state=run) for run in range(10)]
    with threadpool_limits(1):  # idle threads that spin would count against it
        return max(run.fit(y[:, None]).score(y[:, None]) for run in runs)


def measure(K=3, T=100_000, seed=0):
    rng = np.random.default_rng(seed)
    states = sticky_states(K, T, rng)
    y = rng.normal(3.0 * states, 1 + states / K)
    warm_up(y, K)
    seconds, log_likelihood = {}, {}
    for name, fit in {"hmmc": with_hmmc, "hmmlearn": with_hmmlearn}.items():
        start = time.process_time()
        log_likelihood[name] = fit(y, K)
        seconds[name] = time.process_time() - start
    assert log_likelihood["hmmc"] > log_likelihood["hmmlearn"] - 1e-3, log_likelihood
    return Result(K, T, seconds, log_likelihood)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--K", type=int, default=3)
    parser.add_argument("--T", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    print(measure(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
