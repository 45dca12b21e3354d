"""Times each Python call on a Gaussian HMM with K = 3, in the order in which a user might make them.

    python benchmarks/calls.py [--T 1000 100000] [--seed 0]

A cold call is the first in a process with an empty cache, so it includes the imports and compilation that
no earlier call needed. A warm one is its repetition. Memory is what the warm call adds at its peak.
"""

import argparse
import contextlib
import sys
import tempfile
import time

from commands import FIXED, MODEL
from processes import added_megabytes, run

CALLS = [
    "import hmmc",
    "model, fixed = hmmc.parse(MODEL), hmmc.parse(FIXED)",
    "model.explain()",
    "model.compile('stan')",
    "data = fixed.simulate(T=T, seed=seed)[['y']]",
    "fixed.log_likelihood(data)",
    "model.log_density(data).value_and_grad([0] * 14)",
    "model.optimize(data)",
    "fit = model.fit(data, seed=seed)",
    "fit.summary()",
    "fit.decode()",
    "fit.forecast(20)",
    "fit.residuals()",
    "fit.predict('stationary')",
    "fit.simulate(like=data)",
    "fit.plot('states')",
    "fit.save('fit.nc')",
    "hmmc.load_fit('fit.nc')",
]


def measure(T, seed):
    names = {"MODEL": MODEL, "FIXED": FIXED, "T": T, "seed": seed}
    for call in CALLS:
        start = time.perf_counter()
        exec(call, names)
        middle = time.perf_counter()
        megabytes = added_megabytes(lambda call=call: exec(call, names))
        yield f"{call:<54}{T:>9}{middle - start:8.2f}{time.perf_counter() - middle:8.2f}{megabytes:7.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--T", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--here", action="store_true", help="in this process, and with the usual cache")
    options = parser.parse_args()
    for T in options.T:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            if options.here:
                print(f"{'seconds':<54}{'T':>9}{'cold':>8}{'warm':>8}{'MB':>7}")
                print(*measure(T, options.seed), sep="\n")
            else:
                words = sys.executable, __file__, "--here", "--T", T, "--seed", options.seed
                print(run(*words, HMMC_CACHE=folder).output, flush=True)


if __name__ == "__main__":
    main()
