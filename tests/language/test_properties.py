"""Generated models are accepted and usable, and any other text ends in a model or a diagnostic."""

import ast
import re
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from random_models import models
from random_texts import any_text

import hmmc

SEEDED = settings(
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
TEXTS = st.binary(min_size=8, max_size=8).map(lambda seed: any_text(Random(seed)))


@settings(SEEDED, max_examples=15)
@given(models())
def test_valid_models_print_simulate_and_score_their_own_data(text):
    model = hmmc.parse(text)
    assert "Observations" in model.explain()
    ast.parse(model.compile("numpyro"))
    assert "data {" in model.compile("stan")
    table = model.simulate(12, seed=1)
    fixed = model.fix(table.attrs["parameters"])
    assert not fixed.ir.parameters
    assert np.isfinite(fixed.log_likelihood(table))


def ends_in_a_model_or_a_diagnostic(text):
    try:
        model = hmmc.parse(text)
    except hmmc.ModelError as error:
        assert re.match(r"model:\d+:\d+: error: ", str(error))
        return
    assert "Observations" in model.explain()
    assert "data {" in model.compile("stan")
    ast.parse(model.compile("numpyro"))


@settings(SEEDED, max_examples=500)
@given(TEXTS | st.text(max_size=40))
def test_any_text_ends_in_a_model_or_a_diagnostic(text):
    ends_in_a_model_or_a_diagnostic(text)


@pytest.mark.slow
@settings(SEEDED, max_examples=10_000, derandomize=False)
@given(TEXTS)
def test_any_text_from_fresh_seeds(text):
    ends_in_a_model_or_a_diagnostic(text)
