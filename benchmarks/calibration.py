"""Times a calibration of a two-state Gaussian HMM, against a loop over a prebuilt `hmm_marginal` program.

    python benchmarks/calibration.py [--runs 200] [--T 500] [--stan-runs 10] [--seed 1]

Both have the same priors and data sets, 4 chains of 1,000 draws, and every core. The loop only samples, with
cmdstanpy's default settings; it ranks nothing and never retries. It is timed on the first `--stan-runs` data
sets and scaled up. hmmc's time includes starting its workers and, with a cold cache, compiling.
"""

import argparse
import resource
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cmdstanpy

import hmmc
from hmmc.backends.cores import available_cores
from hmmc.backends.stan.build import build
from hmmc.calibration.experiment import Experiment

PEER = Path(__file__).parent / "peers" / "hmm_marginal.stan"
MODEL = "hmm(K = 2, R = 1, observation = Gaussian(Gaussian(0, 99), Exponential(1)))"


@dataclass(frozen=True)
class Result:
    runs: int
    T: int
    stan_runs: int
    seconds: dict[str, float]  # on the clock, for hmmc and the peer
    cpu_seconds: dict[str, float]
    calibrated: bool
    stan_failures: int

    @property
    def speedup(self):
        return self.seconds["hmm_marginal"] / self.seconds["hmmc"]

    @property
    def cpu_speedup(self):
        return self.cpu_seconds["hmm_marginal"] / self.cpu_seconds["hmmc"]

    def __str__(self):
        times = [
            f"{name:<13}{self.seconds[name]:8.1f} s{self.cpu_seconds[name]:9.1f} s of CPU"
            for name in self.seconds
        ]
        return "\n".join(
            [
                f"{self.runs} runs at T = {self.T}; {'' if self.calibrated else 'not '}calibrated",
                *times,
                f"speed-up {self.speedup:.1f}x, or {self.cpu_speedup:.1f}x in CPU time",
                f"The loop is scaled up from {self.stan_runs} runs, of which {self.stan_failures} failed.",
            ]
        )


@contextmanager
def timed(name, seconds, cpu_seconds, scale=1.0):
    def cpu():
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = time.perf_counter(), cpu()
    yield
    seconds[name], cpu_seconds[name] = scale * (time.perf_counter() - before[0]), scale * (cpu() - before[1])


def stan_loop(program, series):
    """How many fits failed. `hmm_marginal` underflows where the start is far from the data."""
    failures = 0
    for seed, y in enumerate(series, 1):
        with cmdstanpy.disable_logging(), tempfile.TemporaryDirectory() as folder:
            options = {"parallel_chains": available_cores(), "output_dir": folder, "show_progress": False}
            try:
                program.sample({"T": len(y), "K": 2, "y": y}, seed=seed, **options).draws()
            except RuntimeError:
                failures += 1
    return failures


def measure(runs=200, T=500, stan_runs=10, seed=1):
    seconds, cpu_seconds, stan_runs = {}, {}, min(runs, stan_runs)
    with tempfile.TemporaryDirectory() as store, timed("hmmc", seconds, cpu_seconds):
        result = hmmc.parse(MODEL).calibrate(T, runs, seed=seed, store=store)
        calibrated = result.calibrated
    experiment = Experiment(result.design)
    series = [experiment.simulate(number + 1).data.table["y"].to_numpy() for number in range(stan_runs)]
    program = cmdstanpy.CmdStanModel(exe_file=build(PEER.read_text()))
    with timed("hmm_marginal", seconds, cpu_seconds, runs / stan_runs):
        failures = stan_loop(program, series)
    return Result(runs, T, stan_runs, seconds, cpu_seconds, calibrated, failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--T", type=int, default=500)
    parser.add_argument("--stan-runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    print(measure(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
