"""What is ranked, and what becomes of runs that go wrong."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from calibration_cases import ROWS, SHORT, SMALL, calibrate_here

import hmmc
from hmmc.calibration import experiment
from hmmc.calibration.design import design
from hmmc.calibration.outcome import Outcome
from hmmc.calibration.ranks import rank_truth
from hmmc.calibration.verdict import Calibration
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.symmetry import permute
from hmmc.fitting.posterior import Posterior
from hmmc.fitting.sample import sample_posterior

MODEL = hmmc.parse(SMALL)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return calibrate_here(MODEL, tmp_path_factory.mktemp("runs"), 30)


def designed(model=MODEL, T=ROWS, like=None, truth=None, **options):
    return design(model, T, like, truth, **{"backend": "numpyro", "seed": 1} | SHORT | options)


def case_of(*given, number=1, **options):
    return experiment.Experiment(designed(*given, **options)).simulate(number)


def test_exchangeable_states_pass_with_derived_quantities_and_those_that_see_the_data(result):
    assert result.calibrated, result
    moves = [f"transition[{i},{j}]" for i in (1, 2) for j in (1, 2)]
    seeing = ["log-likelihood", "time in state[1]", "time in state[2]"]
    assert list(result.summary().index) == ["m[1]", "m[2]", *moves, "gap", *seeing]
    assert result.ranks.shape == (30, 10)


def test_a_replayed_run_has_the_same_ranks_and_is_the_fit_that_a_user_gets(result):
    replay = result.replay(next(number for number in range(7, 30) if number not in result.retried))
    assert replay.outcome == result.outcomes[replay.outcome.number - 1]
    assert replay.truth["gap"] == replay.truth["m[2]"] - replay.truth["m[1]"] > 0
    again = MODEL.fit(replay.data, seed=replay.seed, progress=False, **SHORT)
    pd.testing.assert_frame_equal(again.summary(), replay.fit.summary())
    assert replay.summary().loc["gap", "truth"] == replay.truth["gap"]


def test_the_labels_that_a_fit_chose_do_not_matter(result):
    case, posterior = case_of(), result.replay(1).fit.result
    orders = np.random.default_rng(1).permuted(np.tile([0, 1], (*posterior.stats["mode"].shape, 1)), axis=-1)
    shuffled = replace(posterior, values=permute(MODEL.ir, posterior.values, orders))
    first, second = (
        rank_truth(Evaluator(MODEL.ir), case.data, case.truth, each, np.random.default_rng(2))
        for each in (posterior, shuffled)
    )
    assert first == second


def test_an_angle_is_ranked_across_the_seam_at_pi():
    model = hmmc.parse("hmm(K = 1, observation = VonMises(Uniform(-pi, pi), 2))")
    case, rng = case_of(model), np.random.default_rng(3)
    draws = np.angle(np.exp(1j * rng.normal(np.pi, 0.1, (2, 100, 1))))
    posterior = Posterior({"mu": draws}, {"mode": np.zeros((2, 100), int)}, {}, (), (), 0, "numpyro")
    for angle, low, high in [(np.pi - 1e-3, 0.35, 0.65), (-2.5, 0.95, 1), (2.5, 0, 0.05)]:
        truth = replace(case.truth, named={"mu[1]": angle}, values=None)
        assert low < rank_truth(Evaluator(model.ir), case.data, truth, posterior, rng)["mu[1]"] < high


def test_like_keeps_the_sequences_covariates_and_gaps():
    text = """b[state] ~ Gaussian(0, 1)
        hmm(K = 2, sequence = "id", covariates = "x", observation = Gaussian({}, 1))"""
    model, plain = hmmc.parse(text.format("b[state] * x")), hmmc.parse(text.format("b[state]"))
    table = pd.DataFrame({"id": list("aaabb"), "x": [0.5, 1, 2, 3, 4], "y": [9, np.nan, 9, 9, np.nan]})
    for truth in (None, plain):
        data = case_of(model, None, table, truth).data
        assert data.starts.tolist() == [0, 3, 5]
        assert data.table["x"].astype(float).tolist() == table["x"].tolist()
        assert data.table["y"].isna().tolist() == table["y"].isna().tolist()
        assert not (data.table["y"] == 9).any()


def test_a_truth_with_more_noise_shows_the_fit_as_too_narrow(tmp_path):
    found = calibrate_here(MODEL, tmp_path, 12, truth=hmmc.parse(SMALL.replace("0.5", "1.5")))
    assert "too narrow" in found.misses["m[1]"] and not found.calibrated
    assert found.ranks.columns[-1] == "log-likelihood"


def test_a_truth_that_lacks_some_names_gives_only_the_others_ranks(tmp_path):
    truth = hmmc.parse(SMALL.replace("Dirichlet(c(4, 4))", "TransitionLogit(-1)"))
    assert list(calibrate_here(MODEL, tmp_path, 2, truth=truth).ranks) == ["m[1]", "m[2]", "gap"]


def test_a_truth_with_all_the_names_is_labelled_as_the_draws_are():
    falling = "hmm(K = 2, observation = Gaussian(Gaussian(9, 1), 1) + Gaussian(Gaussian(-9, 1), 1))"
    model = hmmc.parse("hmm(K = 2, observation = Gaussian(Gaussian(0, 9), 1))")
    named = case_of(model, truth=hmmc.parse(falling)).truth.named
    assert named["mu[1]"] < 0 < named["mu[2]"]


def test_an_unconverged_run_is_retried_for_longer_ranked_and_counted(tmp_path, monkeypatch):
    verdicts, efforts = iter([True, False, True, False, False]), []

    def doubtful(*given, effort, **options):
        efforts.append(effort)
        return replace(sample_posterior(*given, effort=effort, **options), converged=next(verdicts))

    monkeypatch.setattr(experiment, "sample_posterior", doubtful)
    found = calibrate_here(MODEL, tmp_path, 3)
    assert efforts == [1, 1, 2, 1, 2]
    assert (found.retried, found.unconverged, len(found.ranks)) == ([2, 3], [3], 3)
    assert "2 retried, 1 unconverged" in repr(found)


@pytest.mark.parametrize("error", [hmmc.DataError("no mode."), FloatingPointError("no mode.")])
def test_failed_runs_are_explained_and_tried_again_next_time(error, tmp_path, monkeypatch):
    def failing(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(experiment, "sample_posterior", failing)
        found = calibrate_here(MODEL, tmp_path, 2)
    assert not found.calibrated and found.to_json()["failed_runs"] == 2
    assert "Failed, runs 1, 2: " in repr(found) and "no mode." in found.failures[2]
    assert calibrate_here(MODEL, tmp_path, 2).failures == {}


def test_a_run_that_cannot_be_simulated_is_a_failed_run(tmp_path):
    model = hmmc.parse("b ~ Uniform(90, 99)\nhmm(K = 1, observation = Gaussian(b * lag(y), 1))")
    found = calibrate_here(model, tmp_path, 1, T=400)
    assert "overflows" in found.failures[1]
    assert "failed: in simulating" in repr(found.replay(1))


@pytest.mark.parametrize(("failed", "calibrated"), [(2, True), (3, False)])
def test_too_many_failed_runs_cannot_pass(failed, calibrated):
    ranks = (np.arange(100 - failed) + 0.5) / (100 - failed)
    outcomes = [Outcome(number, {"m[1]": rank}) for number, rank in enumerate(ranks, 1)]
    outcomes += [Outcome(100 - back, failure="no mode.") for back in range(failed)]
    assert Calibration(designed(), tuple(outcomes)).calibrated is calibrated


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("hmm(K = 2, observation = Gaussian(ImproperUniform(), ImproperUniform()))", {}, "`mu`, `sigma`"),
        (SMALL, {"truth": hmmc.parse(SMALL.replace("Gaussian(0, 5)", "ImproperUniform()"))}, "one to `m`"),
        ("hmm(K = 1, observation = Gaussian(0, 1))", {}, "no free parameter"),
        (SMALL, {"truth": hmmc.parse("hmm(K = 1, observation = Poisson(Gamma(1, 1)))")}, "share no"),
        (SMALL, {"truth": hmmc.parse(SMALL, columns=["z"])}, "describes `y`"),
        (SMALL, {"truth": "other.hmm"}, "must be a model"),
        (SMALL, {"runs": 0}, "`runs` must be"),
        (SMALL, {"T": None}, "how many rows"),
        (SMALL, {"executor": 4}, "executor"),
        (SMALL, {"scheduler": " "}, "address is empty"),
    ],
)
def test_mistakes_are_refused_before_any_run(text, options, message, tmp_path):
    with pytest.raises(hmmc.HmmcError, match=message):
        hmmc.parse(text).calibrate(**{"T": ROWS, "store": tmp_path} | options)


def test_the_key_changes_with_all_that_decides_a_run(monkeypatch):
    changes = [{}, {"T": 31}, {"seed": 2}, {"draws": 101}, {"chains": 3}, {"backend": "stan"}]
    changes += [
        {"model": hmmc.parse(SMALL, K=3, transition=None)},
        {"truth": hmmc.parse(SMALL.replace("0.5", "2"))},
    ]
    changes += [{"like": np.where(np.arange(ROWS) == gap, np.nan, 0.0)} for gap in (3, 4)]
    keys = [designed(**change).key for change in changes]
    assert designed(hmmc.parse(SMALL)).key == keys[0]
    monkeypatch.setattr("hmmc.calibration.design.code_key", lambda: "a later hmmc")
    assert len({*keys, designed().key}) == len(changes) + 1


def test_kept_runs_are_reused_and_damaged_ones_redone(result, tmp_path, monkeypatch):
    calibrate_here(MODEL, tmp_path, 4)
    first, second, third, _ = sorted(tmp_path.glob("*/*.run"))
    second.write_text(second.read_text().replace("0.", "0.0", 1))
    third.write_bytes(first.read_bytes())
    done, run = [], experiment.Experiment.run
    monkeypatch.setattr(experiment.Experiment, "run", lambda self, n: done.append(n) or run(self, n))
    assert calibrate_here(MODEL, tmp_path, 5).outcomes == result.outcomes[:5]
    calibrate_here(MODEL, tmp_path, 1, resume=False)
    assert done == [2, 3, 5, 1]


def test_the_picture_has_each_quantity_inside_its_band(result):
    figure = result.plot()
    assert [panel.get_title() for panel in figure.axes] == list(result.findings)
    for panel in figure.axes:
        (band,), curve = panel.collections, panel.lines[-1].get_ydata()
        assert 0 < np.abs(curve).max() <= band.get_paths()[0].vertices[:, 1].max()
    with pytest.raises(hmmc.HmmcError, match="Did you mean `gap`"):
        result.plot("gaps")


def test_the_prior_picture_shows_the_users_data_only_if_there_are_any():
    like, blank = (MODEL.plot_prior(n=9, **rows).axes[-1] for rows in ({"like": np.arange(9.0)}, {"T": 9}))
    assert (len(like.lines), len(blank.lines)) == (10, 9)
    assert np.unique(like.lines[-1].get_xdata()).tolist() == list(range(9))
