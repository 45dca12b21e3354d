"""Runs every benchmark, or those named, one at a time, and prints their tables and peak memory.

    pip install -e . -r benchmarks/requirements.txt && hmmc install-stan
    python benchmarks/run.py [NAME ...] [--seed 0]

Each is also a script with options of its own.
"""

import argparse
import sys
from pathlib import Path

from processes import run

NAMES = [
    "gradient",
    "durations",
    "stan_gradient",
    "fit",
    "decoding",
    "mle",
    "calibration",
    "commands",
    "calls",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.names or NAMES:
        done = run(sys.executable, Path(__file__).with_name(f"{name}.py"), "--seed", options.seed)
        print(
            f"# {name} ({done.seconds:.0f} s; {done.megabytes:.0f} MB with its peers)\n{done.output}",
            flush=True,
        )
