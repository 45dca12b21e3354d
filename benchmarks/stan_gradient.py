"""Times one gradient of a Gaussian HMM in Stan: hmmc's program against `hmm_marginal` by hand.

    python benchmarks/stan_gradient.py [--K 2 3 8] [--T 10000] [--seed 0]

Both are built by the same CmdStan with the same flags, which takes a while for each new K. Times are the
CPU time of CmdStan's `log_prob` method over many points, less its time over one.
"""

import argparse
import resource
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from gradient_cases import gaussian

from hmmc.backends.stan.data import program_data
from hmmc.backends.stan.program import print_program
from hmmc.backends.stan.session import open_session
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind

PEER = Path(__file__).parent / "peers" / "hmm_marginal.stan"
ROWS_PER_ROUND = 500_000


@dataclass(frozen=True)
class Result:
    K: int
    T: int
    seconds: dict[str, float]  # for hmmc and the peer

    @property
    def speedup(self):
        return self.seconds["hmm_marginal"] / self.seconds["hmmc"]

    def __str__(self):
        times = "".join(f"{1e9 * seconds / self.T:14.1f}" for seconds in self.seconds.values())
        return f"{self.K:>3}{self.T:>9}{times}{self.speedup:10.2f}x"


def evaluate(session, values, repeats):
    """The CPU seconds that CmdStan took, the target and its gradient."""
    points = {name: np.broadcast_to(value, (repeats, *value.shape)) for name, value in values.items()}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    targets, gradients = session.log_densities(points, jacobian=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, targets[0], gradients[0]


def measure(K, T, seed=0, rounds=5):
    case = gaussian(K, T, np.random.default_rng(seed))
    model = check_text(case.text)
    own_data = program_data(model, bind(model, pd.DataFrame(case.table)))
    with (
        open_session(print_program(model), own_data) as own,
        open_session(PEER.read_text(), {"T": T, "K": K, "y": case.table["y"].tolist()}) as peer,
    ):
        (_, target, gradient), (_, peer_target, peer_gradient) = (
            evaluate(s, case.values, 1) for s in (own, peer)
        )
        np.testing.assert_allclose(target, peer_target, rtol=1e-10)
        np.testing.assert_allclose(gradient, peer_gradient, rtol=1e-6, atol=1e-5)
        extra = ROWS_PER_ROUND // T + 1
        # They take turns, so that a busy spell slows both.
        times = [
            [[evaluate(session, case.values, n)[0] for n in (1, 1 + extra)] for session in (own, peer)]
            for _ in range(rounds)
        ]
    once, many = np.min(times, axis=0).T
    return Result(K, T, dict(zip(("hmmc", "hmm_marginal"), ((many - once) / extra).tolist(), strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--K", type=int, nargs="+", default=[2, 3, 8])
    parser.add_argument("--T", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"  K{'T':>9}{'hmmc':>14}{'hmm_marginal':>14}   speed-up   (ns per row)")
    for K in options.K:
        print(measure(K, options.T, options.seed), flush=True)


if __name__ == "__main__":
    main()
