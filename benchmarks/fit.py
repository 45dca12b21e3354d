"""Times a whole `hmmc fit` process beside scripts with default settings, on a Gaussian HMM with K = 3.

    python benchmarks/fit.py [--T 500 20000] [--stan-T 2000] [--seed 0]

Times are on the clock, imports included, on every core. The rate is the least bulk ESS over that time. A
peer whose chains settle in different modes gets a low rate, so the ratio of times is given too. A cold run
starts with an empty cache; both Stan programs are built beforehand.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from gradient_cases import gaussian
from processes import HMMC, run

from hmmc.backends.stan.build import build

PEERS = Path(__file__).parent / "peers"
K = 3


def with_hmmc(folder, seed, backend, **environment):
    words = "fit", folder / "model.hmm", folder / "y.csv", "--seed", seed, "--backend", backend, "--json"
    done = run(*HMMC, *words, **environment)
    rows = json.loads(done.output)["parameters"]
    return (
        done,
        [rows[f"mu[{k + 1}]"]["mean"] for k in range(K)],
        min(row["ess_bulk"] for row in rows.values()),
    )


def with_peer(folder, seed, sampler):
    done = run(sys.executable, PEERS / "fit_script.py", sampler, folder / "y.csv", K, seed)
    found = json.loads(done.output)
    return done, found["mu"], found["ess"]


def measure(T, backend, seed):
    case = gaussian(K, T, np.random.default_rng(seed))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.hmm").write_text(case.text)
        np.savetxt(folder / "y.csv", case.table["y"], header="y", comments="")
        cache = {"HMMC_CACHE": name} if backend == "numpyro" else {}
        first = with_hmmc(folder, seed, backend, **cache)
        results = {"hmmc, warm": with_hmmc(folder, seed, backend, **cache)}
        if backend == "numpyro":
            results |= {"hmmc, cold": first} | {
                peer: with_peer(folder, seed, peer) for peer in ("numpyro", "nutpie")
            }
        else:
            results["hmm_marginal"] = with_peer(
                folder, seed, build((PEERS / "hmm_marginal.stan").read_text())
            )
    own, own_mu, own_ess = results["hmmc, warm"]
    for name, (done, mu, ess) in results.items():
        slower = done.seconds / own.seconds
        doubt = "" if np.allclose(mu, own_mu, atol=3 / np.sqrt(T)) else "  DISAGREES"
        yield (
            f"{backend:<8}{T:>7}  {name:<13}{done.seconds:8.1f}{done.megabytes:7.0f}{ess:7.0f}"
            f"{ess / done.seconds:8.1f}{slower:8.1f}x{slower * own_ess / ess:8.1f}x{doubt}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--T", type=int, nargs="*", default=[500, 20_000])
    parser.add_argument("--stan-T", type=int, nargs="*", default=[2000])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(
        f"{'back end':<8}{'T':>7}{'seconds':>23}{'MB':>7}{'ESS':>7}{'ESS/s':>8}{'by time':>9}{'by rate':>9}"
    )
    for backend, sizes in (("numpyro", options.T), ("stan", options.stan_T)):
        for T in sizes:
            for line in measure(T, backend, options.seed):
                print(line, flush=True)


if __name__ == "__main__":
    main()
