"""Times smoothing and Viterbi at fixed parameters, densities included, beside hmmlearn and dynamax.

python benchmarks/smoothing.py [--K 3] [--T 1000000] [--seed 0]
"""

import argparse

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother
from gradient import Result, best_times
from gradient_cases import gaussian
from hmmlearn.hmm import GaussianHMM

import hmmc
from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import build_chain
from hmmc.compiler.evaluate import Evaluator


def measure(K, T, seed=0):
    case = gaussian(K, T, np.random.default_rng(seed))
    values, y = case.values, case.table["y"]
    model = hmmc.parse(case.text)
    evaluator, data = Evaluator(model.ir), model.bind(y)

    peer = GaussianHMM(K, implementation="scaling")
    peer.startprob_, peer.transmat_ = values["initial"], values["transition"]
    peer.means_, peer.covars_ = values["mu"][:, None], values["sigma"][:, None] ** 2

    def in_jax(recursion):
        run = jax.jit(lambda v, table: recursion(v["initial"], v["transition"], case.log_density(v, table)))
        arguments = jax.device_put((values, case.table))
        return lambda: np.asarray(run(*arguments))

    tasks = {
        "smoothing": {
            "hmmc": lambda: recursions.smooth(build_chain(evaluator, values, data)).smoothed.T,
            "hmmlearn": lambda: peer.predict_proba(y[:, None]),
            "dynamax": in_jax(lambda *parts: hmm_smoother(*parts).smoothed_probs),
        },
        "viterbi": {
            "hmmc": lambda: recursions.viterbi(build_chain(evaluator, values, data)),
            "hmmlearn": lambda: peer.predict(y[:, None]),
            "dynamax": in_jax(hmm_posterior_mode),
        },
    }
    for task, calls in tasks.items():
        answer, *others = (call() for call in calls.values())
        if not all(np.allclose(answer, other, atol=1e-8) for other in others):
            raise AssertionError(f"The answers to {task} differ.")
        yield Result(task, K, T, best_times(calls, rounds=3))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--K", type=int, default=3)
    parser.add_argument("--T", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    print(Result.header("hmmlearn", "dynamax"))
    for result in measure(**vars(parser.parse_args())):
        print(result, flush=True)


if __name__ == "__main__":
    main()
