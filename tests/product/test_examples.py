import json
import runpy
from dataclasses import replace

import numpy as np
import pytest
from command import EXAMPLES, run

import hmmc
from hmmc.compiler.naming import by_name

TRUTH = runpy.run_path(str(EXAMPLES / "simulate.py"))["TRUTH"]


def test_growth_has_a_calm_and_a_turbulent_regime():
    """The spreads of the two eras either side of 1984 (the Great Moderation), computed directly."""
    words = ["fit", EXAMPLES / "gdp.hmm", EXAMPLES / "gdp.csv", "--seed", 1, "--json"]
    found = json.loads(run(*words).stdout)
    growth = np.loadtxt(EXAMPLES / "gdp.csv", delimiter=",", skiprows=1, usecols=1)
    for name, era in (("sigma[1]", growth[100:190]), ("sigma[2]", growth[:100])):
        assert abs(found["parameters"][name]["mean"] - era.std()) < 3 * found["parameters"][name]["sd"]
    assert max(row["r_hat"] for row in found["parameters"].values()) <= 1.01
    assert json.loads(run(*words).stdout) == found


def test_the_autoregression_converges():
    summary = hmmc.load(EXAMPLES / "autoregression.hmm").fit(EXAMPLES / "gdp.csv", seed=1).summary()
    assert summary["r_hat"].max() <= 1.01
    means = summary["mean"]
    assert means["persistence_gap"] == pytest.approx(means["b[2]"] - means["b[1]"])


@pytest.mark.parametrize("name", TRUTH)
def test_a_fit_recovers_the_true_values(name):
    model = hmmc.load(EXAMPLES / f"{name}.hmm")
    summary = model.fit(EXAMPLES / f"{name}.csv", draws=500, seed=1).summary()
    assert summary["r_hat"].max() < 1.03
    fixed = [parameter for parameter in model.ir.parameters if parameter.name in TRUTH[name]]
    values = {parameter.ident: np.array(TRUTH[name][parameter.name]) for parameter in fixed}
    for entry, truth in by_name(replace(model.ir, parameters=tuple(fixed)), None, values).items():
        miss = summary.loc[entry, "mean"] - truth
        miss = np.angle(np.exp(1j * miss)) if entry.startswith("angle.mu") else miss
        assert abs(miss) < 4 * summary.loc[entry, "sd"], entry
