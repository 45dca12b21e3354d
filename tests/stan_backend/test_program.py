"""The printed text: as recorded, accepted by stanc with no warning, and free of dead parts."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import sympy
from family_cases import CASES, CONTINUOUS
from hypothesis import HealthCheck, given, settings
from numpyro_models import TEXTS
from random_models import models
from stan_cases import MODELS, load, simulated

from hmmc.backends.stan.data import program_data
from hmmc.backends.stan.printer import Scope
from hmmc.backends.stan.program import print_program
from hmmc.backends.stan.toolchain import find_cmdstan
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.functions import where

RECORDED = Path(__file__).with_name("recorded")
FILES = sorted([*MODELS.glob("*.hmm"), *(Path(__file__).parents[2] / "examples").glob("**/*.hmm")])
FEATURES = {
    "one state": "hmm(1, 1, Gaussian(Gaussian(0, 1), Exponential(1)))",
    "one state, fixed": "hmm(1, 1, Poisson(3))",
    "flat priors": "hmm(2, 1, Gaussian(ImproperUniform(bounds = list(0, 1)), Uniform(1, 2)))",
    "hyperparameter in parts": """
        m[state] ~ Gaussian(0, 1, bounds = list(-1, 1), ordered = TRUE)
        d ~ VonMises(0, 1)
        hmm(2, 1, Gaussian(Uniform(m[state], 2), Uniform(1, 3 + cos(d) + m[1])))""",
    "fixed matrices by state": """hmm(2, 2,
        MVGaussian(c(0, 1), diag(2)) + MVGaussian(c(2, 3), rbind(c(2, 1), c(1, 2))))""",
    "zero inflation and cuts": """hmm(2, observation = list(
        a = ZeroInflated(NegativeBinomialLocation(Gamma(2, 1), 3, trunc = list(NULL, 9)), Beta(1, 1)),
        b = Categorical(Dirichlet(c(1, 1, 1)), trunc = list(2, 3)),
        c = VonMises(VonMises(0, 1), Gamma(2, 1), trunc = list(-1, 1))))""",
    "different supports": "hmm(2, 1, Beta(Gamma(2, 1), 2) + Gaussian(Gaussian(0, 1), 1))",
    "wound prior": "hmm(2, 1, VonMises(Gaussian(3, 1), 2))",
    "named rows": """
        e ~ Dirichlet(c(1, 1))
        f[state] ~ Dirichlet(c(1, 1))
        both := c(e[1], f[1][2])
        hmm(2, 1, Categorical(f[state]), InitialFixed(e), TransitionFixed(rbind(e, c(0.5, 0.5))))""",
    **{f"{case} data": f"hmm(2, {case.R}, {case.text})" for case in CASES},
    **{
        f"{case} prior": f"""
            top ~ Uniform(0.6, 0.9)
            m ~ {case.text[:-1]}, trunc = list(0.1, top))
            hmm(2, 1, Gaussian(m, 1))"""
        for case in CONTINUOUS
    },
    **TEXTS,
}


def assert_clean(text, folder):
    program = print_program(check_text(text))
    (folder / "model.stan").write_text(program, encoding="ascii")
    result = subprocess.run([find_cmdstan().stanc, "model.stan"], cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    code = re.sub(r"//.*", "", program)
    assert not re.search(r"^\w[\w ]* \{\s*\}", code, re.MULTILINE)
    functions = re.findall(r"^  \S[^=\n]* (\w+)\(.*[{,]$", code.partition("\ndata {")[0], re.MULTILINE)
    unused = [name for name in functions + declared(code) if len(re.findall(rf"\b{name}\b", code)) < 2]
    assert unused == []


def declared(program):
    return re.findall(r"(\w+);", re.sub(r"//.*", "", program).partition("\ndata {")[2].partition("\n}")[0])


@pytest.mark.parametrize("name", ["regimes", "covariates", "joint"])
def test_recorded_output(name):
    """All of the first, and the others without their functions. HMMC_RECORD=1 records them anew."""
    program = print_program(load(name))
    shown = program if name == "regimes" else program[program.index("\ndata {") + 1 :]
    if os.environ.get("HMMC_RECORD"):
        (RECORDED / f"{name}.stan").write_text(shown)
    assert shown == (RECORDED / f"{name}.stan").read_text()


@pytest.mark.stan
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_model_files_pass_stanc(file, tmp_path):
    assert_clean(file.read_text(encoding="utf-8"), tmp_path)


@pytest.mark.stan
@pytest.mark.parametrize("name", FEATURES)
def test_features_pass_stanc(name, tmp_path):
    assert_clean(FEATURES[name], tmp_path)


@pytest.mark.stan
@settings(
    max_examples=12, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(models())
def test_generated_models_pass_stanc(tmp_path, text):
    assert_clean(text, tmp_path)


@pytest.mark.stan
def test_any_word_of_a_program_can_name_a_parameter_or_a_column(tmp_path):
    programs = "".join(print_program(load(name)) for name in ("covariates", "joint"))
    words = set(re.findall(r"\b[A-Za-z]\w*", re.sub(r"//.*", "", programs))) - {
        "K",
        "R",
        "pi",
        "initial",
        "transition",
        "state",
        "move",
    }
    words = sorted(words | {"x_lupdf", "_", "a__", "2", "while"})
    declarations = "".join(f"`{word}` ~ Gaussian(0, 1)\n" for word in words)
    total = " + ".join(f"`{word}`" for word in words)
    assert_clean(f"{declarations}hmm(2, columns = 'own', observation = Laplace({total}, 1))", tmp_path)
    entries = ", ".join(f"`{word}` = Poisson(2)" for word in words[::8])
    assert_clean(f"hmm(2, observation = list({entries}))", tmp_path)


def test_titles_and_column_names_stay_in_comments():
    program = print_program(load("priors"))
    for text in ("#include", "(m/s)"):
        assert text in program
        assert text not in re.sub(r"//.*", "", program)


@pytest.mark.parametrize("name", ["covariates", "joint", "one_way"])
def test_the_data_are_those_that_the_program_declares(name):
    model = load(name)
    data = program_data(model, simulated(model, np.random.default_rng(0)))
    assert list(data) == declared(print_program(model))


x, y = sympy.symbols("x y", real=True)


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (sympy.Rational(2, 3), "2.0 / 3"),
        (x ** sympy.Rational(1, 3), "pow(x, 1.0 / 3)"),
        (where(x > 0, 1, 0) / 3, "(x > 0 ? 1.0 : 0) / 3"),
        (1 / where(x > 0, 2, 3), "1 / (x > 0 ? 2.0 : 3)"),
        (sympy.Integer(3 * 10**9) * x, "3000000000.0 * x"),
        (-(x**2), "-square(x)"),
        ((-x) ** y, "pow(-x, y)"),
        (x / (y * (x + 1)), "x / (y * (x + 1))"),
        (x - y * (x - 1), "x - y * (x - 1)"),
        (sympy.Add(x, sympy.Mul(-1, y + 1, evaluate=False), evaluate=False), "x - (y + 1)"),
        (where((x > 0) | ((y > 0) & (y < 1)), x, y), "x > 0 || (y > 0 && y < 1) ? x : y"),
    ],
)
def test_no_integer_division_and_no_lost_brackets(expr, text):
    assert Scope().scalar(expr) == text
