"""Generated models are accepted and usable, and any other text ends in a model or a diagnostic."""

import ast
import os
import re
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from random_models import models

import hmmc

# For a long run: HMMC_FUZZ=100000 pytest tests/language/test_properties.py
LONG = int(os.environ.get("HMMC_FUZZ", 0))
TOKEN = re.compile(r'"[^"\n]*"|[\w.]+|<-|:=|==|\n|\S')
FILES = [path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob("*.txt")]
SEEDS = sorted(
    TOKEN.findall(text) for file in FILES for text in re.findall(r"(?ms)^=== .*?\n(.*?)^---$", file)
)
VALUES = [
    "0",
    "1",
    "-1",
    "0.5",
    "1e308",
    "Inf",
    "NULL",
    "TRUE",
    '""',
    "c()",
    "list()",
    "c(1, 2)",
    "diag(2)",
    "K",
]
WORDS = sorted({token for seed in SEEDS for token in seed} | set(VALUES) | set(dir(hmmc)))


def examples(count):
    return settings(
        max_examples=LONG or count,
        derandomize=not LONG,
        database=None,
        phases=list(Phase) if LONG else [Phase.generate],
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@examples(15)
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


@st.composite
def mutants(draw):
    tokens = list(draw(st.sampled_from(SEEDS)))
    for _ in range(draw(st.integers(1, 3)) if tokens else 0):
        place = draw(st.integers(0, len(tokens) - 1))
        alike = [word for word in WORDS if word[0].isalnum() == tokens[place][0].isalnum()]
        tokens[place] = draw(st.sampled_from(VALUES) | st.sampled_from(alike))
    return " ".join(tokens)


@examples(600)
@given(mutants() | mutants() | mutants() | st.text(max_size=40))
def test_any_text_ends_in_a_model_or_a_diagnostic(text):
    try:
        assert hmmc.parse(text).explain()
    except hmmc.ModelError as error:
        assert re.match(r"model:\d+:\d+: error: ", str(error))
