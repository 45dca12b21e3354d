"""Every family and feature is calibrated. Each model has its own 1% chance of a false alarm."""

import pytest
from calibration_suite import CASES, MODELS

from hmmc.compiler.families.catalogue import FAMILIES


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_on_numpyro(case):
    result = case.calibrate("numpyro")
    assert result.calibrated, result


@pytest.mark.slow
@pytest.mark.stan
@pytest.mark.parametrize("case", [case for case in CASES if case.on_stan], ids=lambda case: case.name)
def test_on_stan(case):
    result = case.calibrate("stan")
    assert result.calibrated, result


def test_the_suite_has_every_family_and_each_model_can_be_simulated():
    assert {case.name for case in CASES} == {path.stem for path in MODELS.glob("*.hmm")}
    text = "".join(case.model.text for case in CASES)
    assert [family.name for family in FAMILIES.values() if f"{family.name}(" not in text] == []
    for case in CASES:
        assert len(case.model.simulate(like=case.table, seed=1)) == len(case.table)
