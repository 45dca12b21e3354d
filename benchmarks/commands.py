"""Times each command as a process, with an empty cache and then a full one, on a Gaussian HMM with K = 3.

python benchmarks/commands.py [--T 1000 10000 100000] [--seed 0]
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

from processes import HMMC, run

MODEL = "hmm(K = 3, R = 1, observation = Gaussian(Gaussian(0, 99), Exponential(1)))"
FIXED = """hmm(K = 3, R = 1, observation = Gaussian(0, 1) + Gaussian(2, 1) + Gaussian(4, 1),
  initial = Stationary(), transition = TransitionFixed(0.05 + 0.85 * diag(3)))"""
LIGHT = [
    "check model.hmm",
    "explain model.hmm",
    "compile model.hmm --to stan",
    "compile model.hmm --to numpyro",
]
WITH_DATA = [
    "simulate fixed.hmm -T {T} --seed {seed} -o y.csv",
    "loglik fixed.hmm y.csv",
    "optimize model.hmm y.csv --mle",
    "fit model.hmm y.csv --seed {seed} -o fit.nc",
    "decode fit.nc",
    "forecast fit.nc --horizon 20",
    "compare fit.nc same.nc",
    "report fit.nc -o report.html",
]


def measure(command, T="", seed=0):
    with tempfile.TemporaryDirectory() as cache:
        words = *HMMC, *command.format(T=T, seed=seed).split()
        cold = run(*words, HMMC_CACHE=cache)
        warm = [run(*words, HMMC_CACHE=cache) for _ in range(3 if cold.seconds < 2 else 1)]
    name = " ".join(word for word in command.split() if word.isalpha())
    best = min(warm, key=lambda done: done.seconds)
    return f"{name:<16}{T:>9}{cold.seconds:8.2f}{best.seconds:8.2f}{best.megabytes:7.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--T", type=int, nargs="*", default=[1000, 10_000, 100_000])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"{'seconds':<16}{'T':>9}{'cold':>8}{'warm':>8}{'MB':>7}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("model.hmm").write_text(MODEL)
        Path("fixed.hmm").write_text(FIXED)
        Path("same.nc").symlink_to("fit.nc")
        for command, T in [
            *((command, "") for command in LIGHT),
            *((c, T) for T in options.T for c in WITH_DATA),
        ]:
            print(measure(command, T, options.seed), flush=True)


if __name__ == "__main__":
    main()
