"""The printed module: its text, its `prepare`, and its life away from hmmc."""

import ast
import builtins
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_uniform
from numpyro.infer.util import potential_energy
from numpyro_models import TABLE, TEXTS, checked
from scipy import stats

import hmmc
from hmmc.backends.numpyro.data import program_data
from hmmc.backends.numpyro.potential import load_module
from hmmc.backends.numpyro.program import print_program
from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind
from hmmc.compiler.symbols import columns_in

RECORDED = Path(__file__).with_name("recorded")


def run_python(script, *arguments, folder=None):
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", ["plain", "panel", "by_state"])
def test_recorded_output(name):
    """The model's own functions, without the helpers that follow. HMMC_RECORD=1 records them anew."""
    source = print_program(checked(name))
    prepare = next(node for node in ast.parse(source).body if getattr(node, "name", "") == "prepare")
    own = "".join(source.splitlines(keepends=True)[: prepare.end_lineno])
    if os.environ.get("HMMC_RECORD"):
        (RECORDED / f"{name}.txt").write_text(own)
    assert own == (RECORDED / f"{name}.txt").read_text()


@pytest.mark.parametrize("name", TEXTS)
def test_a_module_defines_once_what_it_uses_and_nothing_else(name):
    source = print_program(checked(name))
    nodes = list(ast.walk(tree := ast.parse(source)))
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    defined += [node.asname or node.name for node in nodes if isinstance(node, ast.alias)]
    local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    read = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    assert len(defined) == len(set(defined))
    assert set(defined) - read == {"model", "prepare"}
    assert read <= {*defined, *local, *dir(builtins)}
    assert "hmmc." not in source.replace("written by hmmc.", "")


@pytest.mark.parametrize("name", TEXTS)
def test_prepare_gives_the_bound_data(name):
    model = checked(name)
    prepared = load_module(print_program(model)).prepare(TABLE)
    expected = json.loads(json.dumps(program_data(model, bind(model, TABLE))))
    assert prepared.keys() == expected.keys()
    # In rows that do not need a column with a restricted domain, the two put different stand-ins.
    restricted = {column.name for c in model.conditions for column in columns_in(c.expression)}
    for key in prepared.keys() - restricted:
        np.testing.assert_allclose(prepared[key], np.reshape(expected[key], prepared[key].shape), err_msg=key)


def test_prepare_keeps_a_file_s_names_and_missing_steps(tmp_path):
    def prepared(options, text):
        (tmp_path / "table.csv").write_text(text)
        return load_module(print_program(check_text(f"hmm(1, 1, Poisson(1){options})"))).prepare(
            tmp_path / "table.csv"
        )

    assert prepared(', sequence = "id"', "id,y\n007,1\n7,2\nNA,3\n")["starts"].tolist() == [0, 1, 2, 3]
    assert prepared("", "y\n1\n\n2\n")["y_scored"].tolist() == [True, False, True]


def test_prepare_fills_in_absent_dates_and_refuses_a_missing_covariate():
    model = check_text(
        """b ~ Gaussian(0, 1)
        hmm(K = 1, observation = Gaussian(b * x, 1), covariates = "x", time = "date", step = "1 month")"""
    )
    prepare = load_module(print_program(model)).prepare
    table = {"date": ["2020-04-01", "2020-01-01", "2020-02-01"], "x": [3.0, 1, 2], "level": [6.0, 4, 5]}
    arrays = prepare(table)
    assert arrays["y_scored"].tolist() == [True, True, False, True]
    assert arrays["y"][arrays["y_scored"]].tolist() == [4, 5, 6]
    with pytest.raises(ValueError, match="row 3 needs a value of `x`"):
        prepare(table | {"x": [3.0, 1, np.nan]})


@pytest.mark.parametrize("name", TEXTS)
def test_numpyro_can_map_every_site_from_free_coordinates(name):
    """With NumPyro's own transforms and checks, from plain lists, as a user's script would run it."""
    model = checked(name)
    module, lists = load_module(print_program(model)), program_data(model, bind(model, TABLE))

    def energy():
        started = handlers.substitute(handlers.seed(module.model, 0), substitute_fn=init_to_uniform)
        sites = handlers.trace(started).get_trace(lambda *_: 0.0, **lists)
        sites = [sites[parameter.ident] for parameter in model.parameters]
        free = {site["name"]: biject_to(site["fn"].support).inv(site["value"]) for site in sites}
        return potential_energy(module.model, (), lists, free)

    with jax.enable_x64(True):
        assert jax.eval_shape(energy).shape == ()


def test_awkward_names_and_titles_stay_harmless():
    title = 'a """ title \\ {{ 1 }} \n# coding: latin-1'
    model = check_text(
        """lambda ~ Gaussian(0, 1); jnp ~ Gaussian(0, 1); forward ~ Gaussian(0, 1); data ~ Exponential(1)
        hmm(K = 1, columns = "likelihood", covariates = c("len", "starts", "it's \\"é\\""),
          sequence = "class",
          observation = Gaussian(lambda * len + jnp * starts + forward * `it's "é"`, data))""",
        overrides={"name": title},
    )
    table = pd.DataFrame(
        {"likelihood": [0.5, 2], "len": [1, 2], "starts": [3, 4], 'it\'s "é"': [0, 1], "class": 1}
    )
    module = load_module(print_program(model))
    values = {p.ident: 0.5 for p in model.parameters}
    with jax.enable_x64(True):
        found = module.log_likelihood(values, module.prepare(table))
    assert float(found) == pytest.approx(stats.norm([2, 3.5], 0.5).logpdf([0.5, 2]).sum())
    assert title == module.TITLE


def test_printing_loads_no_heavy_library():
    script = """
import sys
from hmmc.backends.numpyro.program import print_program
from hmmc.compiler.check.driver import check_text
print_program(check_text(sys.argv[1]))
print([name for name in ("jax", "numba", "numpyro", "pandas", "scipy") if name in sys.modules])
"""
    assert run_python(script, TEXTS["movement"]) == "[]\n"


def test_plain_numpyro_samples_a_module_without_hmmc(tmp_path):
    """The states are known, so the posterior is conjugate but for a bound that moves with a parameter."""
    model = check_text(
        """low ~ Uniform(-1, 0)
        high ~ Gaussian(0, 1e6, bounds = list(low, 1))
        hmm(K = 2, known = "state", observation = Poisson(Gamma(2, 1)), initial = InitialFixed(c(1, 0)),
          allowed = rbind(c(1, 1), c(0, 1)))"""
    )
    table = pd.DataFrame({"y": [1, 0, 2, 7, 9], "state": [1, 1, 1, 2, 2]})
    (tmp_path / "counts.py").write_text(print_program(model))
    (tmp_path / "data.json").write_text(json.dumps(program_data(model, bind(model, table))))
    script = """
import json, sys
sys.modules["hmmc"] = None
import counts, jax
from numpyro.infer import MCMC, NUTS
mcmc = MCMC(NUTS(counts.model), num_warmup=300, num_samples=3000, progress_bar=False)
mcmc.run(jax.random.key(0), **json.load(open("data.json")))
print(json.dumps({name: draws.tolist() for name, draws in mcmc.get_samples().items()}))
"""
    draws = {name: np.array(x) for name, x in json.loads(run_python(script, folder=tmp_path)).items()}
    np.testing.assert_allclose(draws["lambda"].mean(axis=0), [5 / 4, 18 / 3], rtol=0.05)
    assert draws["transition"][:, 0, 1].mean() == pytest.approx(2 / 5, abs=0.02)
    assert (draws["high"] > draws["low"]).all()
    assert draws["high"].mean() == pytest.approx(0.25, abs=0.04)


def test_a_covariate_that_only_a_repeated_part_of_a_stay_reads():
    text = """a ~ Gaussian(0, 1)
    hmm(K = 2, R = 1, covariates = "x", observation = Gaussian(0, 1), duration = Poisson(exp(a + a * x^2)))"""
    module, y = load_module(print_program(check_text(text))), np.array([0.3, -1.0, 2.0])
    values = {"a": 0.2, "initial": np.array([0.5, 0.5])}
    with jax.enable_x64(True):
        found = module.log_likelihood(values, module.prepare({"y": y, "x": y / 2}))
    assert found == pytest.approx(stats.norm.logpdf(y).sum())


def test_the_correlation_of_a_single_column_is_no_parameter():
    model = hmmc.parse("hmm(K = 1, R = 1, observation = MVGaussianCor(Gaussian(0, 1), LKJCor(2)))")
    value, slope = model.log_density(np.array([0.5, 1.0])).value_and_grad([0.0], prior=False)
    assert (value, *slope) == pytest.approx((stats.norm.logpdf([0.5, 1.0]).sum(), 1.5))
