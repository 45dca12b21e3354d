import io
import json
import os
import subprocess

import numpy as np
import pandas as pd
import pytest
from command import EXAMPLES, HMMC, run
from scipy import stats

import hmmc
from hmmc.files import replacing

GDP = EXAMPLES / "gdp.hmm", EXAMPLES / "gdp.csv"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_version_and_completion():
    commands = run("--help").stdout.partition("Commands:")[2]
    assert "simulate" in commands and "..." not in commands
    assert run("--version").stdout == f"hmmc {hmmc.__version__}\n"
    typed = {"_HMMC_COMPLETE": "bash_complete", "COMP_WORDS": "hmmc exp", "COMP_CWORD": "1"}
    assert run(env=os.environ | typed).stdout == "plain,explain\n"


def test_check_points_at_mistakes_and_takes_settings(tmp_path):
    (tmp_path / "m.hmm").write_text("hmm(K = 2, R = 2,\n  observation = Poisson(1) + Poisson(2))")
    assert "one per state" in run("check", "m.hmm").stdout
    assert "m.hmm:2:17: error" in run("check", "m.hmm", "--set", "K=3", "--set", "R=1", status=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "absent.hmm"], "cannot be read"),
        (["check", GDP[0], "--set", "K"], "NAME=VALUE"),
        (["check", GDP[0], EXAMPLES / "stays.csv"], "no column `quarter`"),
        (["fit", GDP[1], GDP[0]], "A model file is needed"),
        (["plot", "fit.nc", "-o", "states.doc"], "no kind of picture"),
        (["simulate", GDP[0]], "how many rows"),
        (["simulate", GDP[0], "-T", "0"], "whole number"),
        (["loglik", *GDP], "needs a value"),
        (["fit", *GDP, "--columns", "grwth"], "Did you mean `growth`"),
        (["fit", *GDP, "-o", "absent/fit.nc"], "cannot be written"),
        (["fit", *GDP, "-o", GDP[1]], "also an input"),
    ],
)
def test_a_mistake_is_a_message(words, message):
    assert message in run(*words, status=2).stderr


def test_simulate_repeats_itself_and_keeps_the_parameters(tmp_path):
    (tmp_path / "m.hmm").write_text("hmm(1, 1, Gaussian(Gaussian(0, 9), 2))")
    text = run("simulate", "m.hmm", "-T", 30, "--seed", 1, "--parameters", "p.json", "-o", "y.csv").stdout
    assert not text
    table = pd.read_csv(io.StringIO(run("simulate", "m.hmm", "-T", 30, "--seed", 1).stdout))
    assert list(table) == ["y", "state"]
    assert table.equals(pd.read_csv("y.csv"))
    mu = json.loads((tmp_path / "p.json").read_text())["mu[1]"]
    (tmp_path / "fixed.hmm").write_text(f"hmm(1, 1, Gaussian({mu!r}, 2))")
    found = json.loads(run("loglik", "fixed.hmm", "y.csv", "--json").stdout)
    assert found == {"log_likelihood": pytest.approx(stats.norm(mu, 2).logpdf(table["y"]).sum())}


def test_compile_writes_the_source_and_its_data(tmp_path):
    run("compile", GDP[0], "--to", "stan", "-o", "m.stan", "--data", GDP[1])
    assert (tmp_path / "m.stan").read_text() == hmmc.load(GDP[0]).compile("stan")
    assert json.loads((tmp_path / "m.json").read_text())["growth"][0] == 2.4942


def test_a_closed_pipe_is_quiet():
    words = [*HMMC, "compile", GDP[0], "--to", "numpyro"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "old.txt").write_text("kept")
    with pytest.raises(hmmc.HmmcError, match="No space left"), replacing("old.txt") as draft:
        draft.write_text("half")
        raise OSError(28, "")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.txt", "kept")]


def test_init_never_replaces_a_file(tmp_path):
    run("init", GDP[1], "-K", 3, "-o", "m.hmm")
    assert hmmc.load("m.hmm").ir.K == 3
    assert "exists" in run("init", GDP[1], "-o", "m.hmm", status=2).stderr


def test_a_home_folder_does_not_hide_that_a_file_would_be_lost(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine").write_text("kept")
    assert "exists" in run("init", GDP[1], "--output=~/mine", status=2).stderr
    assert "also an input" in run("simulate", GDP[0], "--like=~/mine", "-o", "mine", status=2).stderr


def test_check_reads_a_table():
    done = run("check", EXAMPLES / "movement.hmm", EXAMPLES / "movement.csv")
    assert "T = 960 in 4 sequences" in done.stdout


def test_simulate_starts_a_lag_where_it_is_told(tmp_path):
    (tmp_path / "m.hmm").write_text("hmm(1, 1, Gaussian(lag(y), 1))")
    assert run("simulate", "m.hmm", "-T", 2, "--lag-start", "y=-2.5").stdout.startswith("y,state\n-2.5,1\n")


def test_a_saved_fit_is_summarised_predicted_and_plotted(tmp_path):
    text = "hmm(1, covariates = 'x', observation = RegGaussian(1, Gaussian(0, 9), x = c(1, x)))"
    x, y = [0, 1, 2, 3], [1.1, 2.8, 5.3, 6.9]
    fit = hmmc.parse(text).optimize({"x": x, "y": y}, mle=True)
    fit.save("fit.nc")
    assert run("summary", "fit.nc").stdout == f"{fit}\n"
    table = pd.read_csv(io.StringIO(run("predict", "fit.nc", "y.mean", "--at", "x=-1,10").stdout))
    np.testing.assert_allclose(table["mean"], np.polyval(np.polyfit(x, y, 1), [-1, 10]), rtol=1e-5)
    run("plot", "fit.nc", "effects", "--what", "y.mean", "-o", "effect.svg")
    assert "<svg" in (tmp_path / "effect.svg").read_text()
