"""Saved fits, and the commands that read them."""

import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import arviz_stats
import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from fits import fit_at
from scipy import stats

import hmmc
from hmmc.cli.main import hmmc as command
from hmmc.fitting.optimum import Estimate, LocalOptimum, Optimum

ODD = """g[move] ~ Gaussian(0, 1); z[`bête/id`] ~ Gaussian(0, tau); tau ~ Exponential(1); chain := g[1] - g[2]
hmm(states = c("at rest", "é/2", "3"), sequence = "bête/id", time = "when",
  allowed = rbind(c(1, 1, 0), c(0, 1, 1), c(1, 0, 1)),
  transition = TransitionLogit(g[move] + z[`bête/id`]),
  observation = list(
    `km/h` = Gaussian(Gaussian(0, 1), 1) + Student(Gaussian(0, 1), 1, Gamma(9, 1)) + Gaussian(0, 2),
    row = Categorical(Dirichlet(c(1, 1)))))"""
TABLE = pd.DataFrame(
    {
        "bête/id": pd.Categorical(list("bbbaa")),
        "when": pd.date_range("2024-03-29", periods=5, tz="Europe/Oslo"),
        "km/h": [0.1, np.nan, 2, -1, 1 / 3],
        "row": ["x/y", "ü", None, "ü", "ü"],
        "flag": [True, False, True, True, False],
        "count": pd.array([1, None, 3, 4, 5], "Int64"),
    },
    index=pd.Index(list("vwxyz"), name="key"),
)
PLAIN = 'hmm(K = 2, columns = c("y"), observation = Gaussian(Gaussian(0, 1), 1))'


def run(*words):
    return CliRunner().invoke(command, list(map(str, words)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, fit = tmp_path_factory.mktemp("fits") / "odd fit.nc", fit_at(ODD, TABLE, 120)
    fit.save(path)
    return fit, path


def test_a_reopened_fit_gives_the_same_answers(saved):
    fit, path = saved
    again = hmmc.load_fit(path)
    assert again.to_json() == fit.to_json()
    pd.testing.assert_frame_equal(again.data.table, fit.data.table)
    for answer in (lambda f: f.decode(), lambda f: f.forecast(2), lambda f: f.residuals()):
        pd.testing.assert_frame_equal(answer(again), answer(fit), check_exact=True)


def test_a_new_process_decodes_it_alike_and_loads_no_sampler_or_diagnostics(saved):
    fit, path = saved
    words = sys.executable, "-X", "importtime", "-m", "hmmc", "decode", path
    done = subprocess.run(words, capture_output=True, check=True)
    loaded = set(done.stderr.split())
    assert b"numba" in loaded and loaded.isdisjoint([b"jax", b"arviz_stats", b"matplotlib"])
    printed = pd.read_csv(io.BytesIO(done.stdout))
    np.testing.assert_allclose(printed["smoothed_é/2"], fit.decode()["smoothed_é/2"], atol=1e-15)


def test_arviz_opens_it(saved):
    fit, path = saved
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        assert tree["posterior"]["km_h.mu"].dims == ("chain", "draw", "state")
        assert tree.attrs["model"] == ODD and "numpy" in json.loads(tree.attrs["versions"])
        means = arviz_stats.summary(tree, var_names=["g"], kind="stats", round_to="none")["mean"]
    np.testing.assert_allclose(means, fit.summary()["mean"].filter(like="g["))


@pytest.mark.parametrize(
    "text",
    [
        "hmm(K = 2, R = 2, observation = MVGaussian(Gaussian(0, 1), InverseWishart(4, diag(2))))",
        "hmm(K = 3, R = 2, observation = MVGaussianCor(c(0, 0), LKJCor(2)), duration = Poisson(Gamma(2, 1)))",
        "hmm(K = 1, R = 2, observation = Gaussian(0, 1))",
    ],
)
def test_matrices_and_zeros_survive(tmp_path, text):
    fit = fit_at(text, [np.ones((3, 2)), np.zeros((2, 2))])
    fit.save(tmp_path / "fit.nc")
    again = hmmc.load_fit(tmp_path / "fit.nc")
    np.testing.assert_equal(again.result.values, fit.result.values)
    assert again.decode().equals(fit.decode()) and list(fit.decode()["sequence"]) == [1, 1, 1, 2, 2]


def test_an_optimum_saves_and_compares_by_aic(tmp_path):
    fit = fit_at('hmm(K = 1, columns = c("y"), observation = Gaussian(Gaussian(0, 1), 1))', [0.0, 2], mu=1)
    total = 2 * stats.norm.logpdf(1)
    estimates, optima = {"mu[1]": Estimate(1, np.nan, "boundary")}, (LocalOptimum(total, total, 3, None),)
    fit = replace(
        fit,
        result=Optimum(
            fit.result.mode, estimates, total, 2 - 2 * total, 0, 1, optima, 3, (), True, "stan", 1
        ),
    )
    fit.save(tmp_path / "fit.nc")
    again = hmmc.load_fit(tmp_path / "fit.nc")
    assert again.to_json() == fit.to_json()
    assert again.forecast(1)["y_mean"][0] == 1
    np.testing.assert_allclose(hmmc.compare(fit, again)["aic"], 2 - 2 * total)


def test_a_fit_of_format_1_still_opens():
    """The file must never be written again: it stands for those that users keep."""
    fit = hmmc.load_fit(Path(__file__).with_name("format_1.nc"))
    assert fit.summary()["mean"]["y.mu[high]"] == pytest.approx(-0.22492866549, abs=1e-9)
    assert fit.decode()["smoothed_high"][4] == pytest.approx(0.57595820497, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "entries", "rows_in_state_1"),
    [("part_of_a_vector", 12, 20.3448402296), ("out_of_order", 8, 3.791507271)],
)
def test_fits_open_whose_fixed_values_are_now_refused(name, entries, rows_in_state_1):
    fit = hmmc.load_fit(Path(__file__).with_name(f"format_1_{name}.nc"))
    assert len(fit.summary()) == entries
    assert fit.decode()["smoothed_1"].sum() == pytest.approx(rows_in_state_1, abs=1e-8)


def test_files_that_are_not_whole_fits_get_a_clear_error(saved, tmp_path):
    content, path = saved[1].read_bytes(), tmp_path / "bad.nc"

    def refused(message):
        with pytest.raises(hmmc.HmmcError, match=message):
            hmmc.load_fit(path)

    refused("cannot be read")
    path.write_text("y\n1\n")
    refused("not a saved fit")
    path.write_bytes(content[: len(content) // 2])
    refused("damaged")
    with h5netcdf.File(saved[1]) as file:
        place = file["posterior"]["g"]._h5ds.id.get_chunk_info(0).byte_offset + 50
    path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
    refused("damaged")
    path.write_bytes(content)
    with h5netcdf.File(path, "a") as file:
        file.attrs["hmmc_format_version"] = 2
    refused("newer hmmc")
    xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf")
    refused("not a fit that hmmc saved")


def test_the_commands_take_a_fit_with_renamed_data_or_a_fixed_model(tmp_path):
    fit, paths = (
        fit_at(PLAIN, [0.5, 1, -2], 120),
        [tmp_path / name for name in ("a.fit", "b.nc", "new.csv", "m.hmm")],
    )
    fit.save(paths[0])
    fit.save(paths[1])
    paths[2].write_text("who,level,y\nann,1,a\nbob,2,b\nann,3,c\n")
    names = ["--columns", "level", "--sequence", "who"]
    decoded = pd.read_csv(io.StringIO(run("decode", paths[0], paths[2], *names).stdout))
    assert list(decoded["y"]) == list("abc")
    np.testing.assert_allclose(decoded["smoothed_1"][[0, 2]], fit.decode([1.0, 3])["smoothed_1"])
    ahead = pd.read_csv(io.StringIO(run("forecast", paths[0], paths[2], "--horizon", 1, *names).stdout))
    assert list(ahead["who"]) == ["ann", "bob"]
    assert ahead["level_q95"][1] == pytest.approx(fit.forecast(1, [2.0])["y_q95"][0])
    assert json.loads(run("compare", *paths[:2], "--json").stdout)["by"] == "rows"
    assert "each row given all the others" in run("compare", *paths[:2]).stdout
    paths[3].write_text("hmm(K = 1, R = 1, observation = Poisson(2))")
    assert run("forecast", paths[3], paths[2], "--horizon", 1, "--columns", "level").stdout.endswith(
        "1,1.0,2.0,0,5\n"
    )
    for words in (["decode", paths[3]], ["decode", paths[0], "--set", "K=3"], ["compare", paths[0]]):
        assert run(*words).exit_code == 2
