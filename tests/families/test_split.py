"""A split formula has the same value, and leaves little to do per row."""

import numpy as np
import pytest
import sympy
from densities import density
from family_cases import UNIVARIATE
from numpy.testing import assert_allclose

from hmmc.compiler import formula
from hmmc.compiler.functions import InvLogit, LogSumExp, SafeLog, TimesLog
from hmmc.compiler.numeric import program
from hmmc.compiler.split import split
from hmmc.compiler.symbols import MOVE, STATE, Column, Ref, columns_in, refs_in

X, Y = Column("x", "x"), Column("y", "y")
SCALAR = [case for case in UNIVARIATE if case.name != "Categorical"]


def split_of(name, *args, **options):
    refs = [Ref(arg, STATE) if isinstance(arg, str) else arg for arg in args]
    return split(formula.log_density(density(name, *refs, **options), Y))


@pytest.mark.parametrize("case", SCALAR, ids=str)
def test_the_pieces_add_up(case):
    parts = split_of(case.name, *case.args)
    known = {Ref(name, STATE): np.float64(arg) for name, arg in case.args.items()}
    known[Y] = np.array(case.values, dtype=float)
    assert not any(map(columns_in, parts.parameters.values()))
    assert not any(map(refs_in, [*parts.data.values(), parts.data_only]))
    known |= {symbol: program(piece)(known.get) for symbol, piece in (parts.parameters | parts.data).items()}
    totals = [parts.mixed] + ([sum(a * b for a, b in parts.linear)] if parts.linear else [])
    for total in totals:
        assert_allclose(program(total + parts.data_only)(known.get), case.log_density(), rtol=1e-12)


@pytest.mark.parametrize(
    "name", ["Gaussian", "LogNormal", "Gamma", "GammaLocation", "Beta", "VonMises", "Poisson", "Bernoulli"]
)
def test_no_transcendental_function_is_left_per_row(name):
    case = next(case for case in SCALAR if case.name == name)
    assert not split_of(name, *case.args).mixed.has(sympy.log, sympy.exp, sympy.cos, sympy.sin, SafeLog)


def test_a_gaussian_stays_centred_even_when_cut():
    parts = split_of("Gaussian", "mu", "sigma", lower=0)
    assert parts.mixed == Ref("offset", STATE) + Ref("sigma_weight", STATE) * (Y - Ref("mu", STATE)) ** 2
    assert parts.linear is None


def test_a_poisson_is_linear_and_keeps_its_guard():
    parts = split_of("Poisson", "rate")
    assert parts.mixed == TimesLog(Y, Ref("log_rate", STATE)) - Ref("rate", STATE)
    assert set(parts.linear) == {(Ref("log_rate", STATE), Y), (-Ref("rate", STATE), 1)}
    assert parts.guarded


def test_a_logistic_regression_takes_one_softplus_per_row():
    assert len(split_of("Bernoulli", InvLogit(Ref("b", STATE) * X)).mixed.atoms(LogSumExp)) == 1


def test_log_odds():
    g, h, tau, effect = (
        Ref("g", MOVE),
        Ref("h", MOVE),
        Ref("tau"),
        Ref("z", Column("id", "id", factor=True), MOVE),
    )
    parts = split(
        g + tau + h * sympy.cos(X) + tau * sympy.cos(X) + sympy.exp(tau) * effect, "move_", ["cos_x"]
    )
    assert parts.data == {Column("cos_x_2", "cos_x_2"): sympy.cos(X)}
    assert parts.parameters == {
        Ref("move_offset", MOVE): g + tau,
        Ref("h_tau_weight", MOVE): h + tau,
        Ref("exp_tau"): sympy.exp(tau),
    }
    assert parts.mixed.has(effect)
    assert parts.linear is None
