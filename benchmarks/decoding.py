"""Times smoothing and Viterbi at fixed parameters, in hmmc, hmmlearn and dynamax.

    python benchmarks/decoding.py [--K 3] [--T 1000000] [--memory DRAWS]

Each starts from the observations and computes its own densities. hmmc's time is that of `Model.decode`,
with its checks of the data and its DataFrame. Times are CPU time. `--memory` instead decodes with that many
draws, and gives the memory that this adds.
"""

import argparse
import time
from dataclasses import dataclass, replace

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother
from gradient import Result
from hmmlearn.hmm import GaussianHMM
from processes import added_megabytes

import hmmc
from hmmc.answers.decoding import decode
from hmmc.answers.ensemble import Ensemble


@dataclass(frozen=True)
class Case:
    means: np.ndarray
    initial: np.ndarray
    transition: np.ndarray
    y: np.ndarray

    @property
    def free_model(self):
        return hmmc.parse(f"hmm(K = {len(self.means)}, R = 1, observation = Gaussian(Gaussian(0, 9), 1.1))")

    @property
    def values(self):
        return {"mu": self.means, "initial": self.initial, "transition": self.transition}


def gaussian(K=3, T=1_000_000, seed=0):
    transition = 0.9 * np.eye(K) + 0.1 / K
    case = Case(2.0 * np.arange(K), np.full(K, 1 / K), transition, np.empty(0))
    return replace(case, y=case.free_model.fix(case.values).simulate(T=T, seed=seed)["y"].to_numpy())


def in_hmmc(case):
    """For each task, a call that gives the last state's probabilities, or the path from 0."""
    model, last = case.free_model.fix(case.values), f"smoothed_{len(case.means)}"
    return {
        "smoothing": lambda: model.decode(case.y, parts="smoothed")[last],
        "viterbi": lambda: model.decode(case.y, parts="state")["state"],
    }


def in_hmmlearn(case):
    K, rows = len(case.means), case.y[:, None]
    model = GaussianHMM(K, implementation="scaling")
    model.startprob_, model.transmat_ = case.initial, case.transition
    model.means_, model.covars_ = case.means[:, None], np.full((K, 1), 1.1**2)
    return {"smoothing": lambda: model.predict_proba(rows)[:, -1], "viterbi": lambda: model.predict(rows) + 1}


def in_dynamax(case):
    def inputs(y):
        return case.initial, case.transition, jax.scipy.stats.norm.logpdf(y[:, None], case.means, 1.1)

    smooth = jax.jit(lambda y: hmm_smoother(*inputs(y)).smoothed_probs)
    viterbi = jax.jit(lambda y: hmm_posterior_mode(*inputs(y)) + 1)
    return {
        "smoothing": lambda: np.asarray(smooth(case.y))[:, -1],
        "viterbi": lambda: np.asarray(viterbi(case.y)),
    }


LIBRARIES = {"hmmc": in_hmmc, "hmmlearn": in_hmmlearn, "dynamax": in_dynamax}


def measure(case):
    """A result for each task, after checking that all agree."""
    calls = {name: prepare(case) for name, prepare in LIBRARIES.items()}
    for task in calls["hmmc"]:
        for each in calls.values():
            np.testing.assert_allclose(each[task](), calls["hmmc"][task](), atol=1e-7)
        yield Result.of(task, len(case.means), len(case.y), {name: calls[name][task] for name in calls})


def decode_draws(case, draws):
    model = case.free_model
    values = {name: np.repeat(value[None], draws, axis=0) for name, value in case.values.items()}
    decode(Ensemble.of(model.ir, model.bind(case.y), values, case.values))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--K", type=int, default=3)
    parser.add_argument("--T", type=int, default=1_000_000)
    parser.add_argument("--memory", type=int, metavar="DRAWS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    case = gaussian(options.K, options.T, options.seed)
    if options.memory:
        start = time.process_time()
        megabytes = added_megabytes(lambda: decode_draws(case, options.memory))
        print(f"{megabytes:.0f} MB, {time.process_time() - start:.1f} s")
        return
    print(Result.header(*list(LIBRARIES)[1:]), *measure(case), sep="\n")


if __name__ == "__main__":
    main()
