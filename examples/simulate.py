"""Writes the simulated tables of this folder, from the true values given here."""

from pathlib import Path

import numpy as np
import pandas as pd

import hmmc

HERE = Path(__file__).parent

TRUTH = {
    "movement": {
        "step.mu": [0.3, 2.0],
        "step.sigma": [0.25, 1.2],
        "angle.mu": [3.1, 0.0],
        "angle.kappa": [0.8, 3.0],
        "uBeta": [[-2.0, -0.8], [-1.5, 0.6]],
        "initial": [0.5, 0.5],
    },
    "recapture": {"phi": 0.7, "p": 0.6},
    "panel": {
        "tau": 0.7,
        "g": [-1.5, -2.5],
        "seconds.mu": [-1.0, 0.3],
        "seconds.sigma": [0.3, 0.4],
        "correct.theta": [0.5, 0.9],
        "initial": [0.3, 0.7],
    },
    "stays": {
        "sigma": [0.5, 1.0, 2.0],
        "duration.mu": [400, 190, 50],
        "duration.phi": [100, 10, 50],
        "initial": [1 / 3, 1 / 3, 1 / 3],
        "transition": [[0, 0.5, 0.5], [0.8, 0, 0.2], [0.8, 0.2, 0]],
    },
}


def templates(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """The rows to fill. An empty observation stays empty."""
    hours = np.tile(np.arange(240), 4)
    temp = 15 + 7 * np.sin(2 * np.pi * hours / 24) + rng.normal(0, 1.5, len(hours))
    birds = np.repeat(np.arange(1, 201), rng.integers(2, 9, 200))
    marked = np.diff(birds, prepend=0) > 0
    return {
        "movement": pd.DataFrame({"animal": np.repeat(list("ABCD"), 240), "temp": temp.round(1)}),
        "recapture": pd.DataFrame({"bird": birds, "seen": np.where(marked, np.nan, 0)}),
        "panel": pd.DataFrame({"person": np.repeat(np.arange(1, 21), 80)}),
        "stays": pd.DataFrame({"y": np.zeros(5000)}),
    }


if __name__ == "__main__":
    for name, template in templates(np.random.default_rng(1)).items():
        table = hmmc.load(HERE / f"{name}.hmm").fix(TRUTH[name]).simulate(like=template, seed=1)
        table.rename(columns={"state": "true_state"}).to_csv(
            HERE / f"{name}.csv", index=False, float_format="%.4g"
        )
