"""Calibrates a model for each family and feature, and prints a table of the results.

    python tests/calibration_suite.py [--backend stan] [NAME ...]

`pytest -m slow tests/calibration` does the same runs. They are kept on disk, so neither repeats the other.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import hmmc

MODELS = Path(__file__).parent / "calibration" / "models"
RUNS, CHAINS, DRAWS, ROWS = 80, 2, 400, 120


@dataclass(frozen=True)
class Case:
    name: str
    gaps: tuple[str, ...] = ()  # the observed columns that lack a tenth of their values
    on_stan: bool = False

    @property
    def model(self):
        return hmmc.load(MODELS / f"{self.name}.hmm")

    @property
    def covers(self):
        return self.model.text.partition("\n")[0].removeprefix("# ")

    @property
    def table(self):
        """Every column that any of the models reads. Only the presence of observations matters."""
        rng = np.random.default_rng(0)
        columns = {column: np.where(rng.random(ROWS) < 0.1, np.nan, 1) for column in self.gaps}
        columns["trip"] = np.repeat(list("abcdef"), np.array([1, 2, 3, 4, 6, 8]) * ROWS // 24)
        columns["x"] = rng.normal(size=ROWS)
        columns["seen"] = np.where(rng.random(ROWS) < 0.3, "1", None)
        model = self.model.ir
        needed = {*self.gaps, *model.covariates, model.layout.sequence, model.layout.known}
        absent = {column.source: np.full(ROWS, np.nan) for column in model.observed}
        return pd.DataFrame(absent | {name: column for name, column in columns.items() if name in needed})

    def calibrate(self, backend, runs=RUNS):
        return self.model.calibrate(like=self.table, runs=runs, backend=backend, chains=CHAINS, draws=DRAWS)


CASES = [
    Case("real"),
    Case("positive"),
    Case("angles", on_stan=True),
    Case("counts"),
    Case("multinomial", gaps=("y1", "y2")),
    Case("dirichlet"),
    Case("mv_gaussian", gaps=("y1", "y2")),
    Case("mv_student"),
    Case("mv_correlation", on_stan=True),
    Case("constraints", on_stan=True),
    Case("modes"),
    Case("regression"),
    Case("effects", gaps=("y",), on_stan=True),
    Case("known"),
    Case("stays", on_stan=True),
    Case("stays_by_state"),
]

HEADER = "| Model | Covers | Quantities | Runs | Failed | Unconverged | 50% | 90% | Least p | Calibrated |"


def row(case, result):
    """The coverages are means over the quantities."""
    table = result.summary()
    cells = [f"`{case.name}`", case.covers, len(table), result.runs, len(result.failures)]
    cells += [len(result.unconverged), f"{table.coverage_50.mean():.1%}", f"{table.coverage_90.mean():.1%}"]
    cells += [f"{table.p_value.min():.2g}", "yes" if result.calibrated else "**no**"]
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--backend", choices=["numpyro", "stan"], default="numpyro")
    parser.add_argument("--runs", type=int, default=RUNS)
    options = parser.parse_args()
    by_name = {case.name: case for case in CASES}
    usual = [case for case in CASES if case.on_stan or options.backend != "stan"]
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    for case in [by_name[name] for name in options.names] or usual:
        print(row(case, case.calibrate(options.backend, options.runs)), flush=True)


if __name__ == "__main__":
    main()
