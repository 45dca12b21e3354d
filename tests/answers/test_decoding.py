"""Decoding, path draws and leave-one-out terms, against sums over every path."""

import tracemalloc

import enumeration
import numpy as np
import pandas as pd
import pytest
from fits import columns, fit_at, points
from scipy import stats
from scipy.special import logsumexp
from segmentations import CASES

import hmmc
from hmmc.answers import decoding, ensemble
from hmmc.answers.comparison.terms import given_the_others, given_the_past
from hmmc.backends.numba.chain import build_chain
from hmmc.compiler.evaluate import Evaluator

MARKOV = """g[move] ~ Gaussian(0, 1)
hmm(K = 3, columns = c("y"), sequence = "id", covariates = c("x"), known = "s", initial = Stationary(),
  observation = Gaussian(Gaussian(0, 1), 1), transition = TransitionLogit(g[move] * x))"""
LEVELS = """hmm(states = c("rest", "move"), columns = c("y"), {}
  observation = Gaussian(0, 1) + Gaussian(3, 1), initial = InitialFixed(c(0.5, 0.5)),
  transition = TransitionFixed(rbind(c(0.9, 0.1), c(0.2, 0.8))))"""
TABLE = CASES["cut laws in equilibrium"].table


@pytest.fixture(scope="module", params=["Markov", *CASES])
def enumerated(request):
    """A fit of three draws, and for each draw the `Paths` of each sequence."""
    if request.param == "Markov":
        fit = fit_at(MARKOV, TABLE)
        chains = (build_chain(Evaluator(fit.model.ir), point, fit.data) for point in points(fit))
        return fit, [enumeration.markov_paths(chain) for chain in chains]
    case = CASES[request.param]
    fit = fit_at(case.text, case.table)
    return fit, [case.paths(point) for point in points(fit)]


def test_probabilities_average_over_draws_and_the_path_is_the_modes(enumerated):
    fit, draws = enumerated
    table = fit.decode(interval=0.5)
    for kind in ("filtered", "smoothed"):
        each = [getattr(enumeration, kind)(paths) for paths in draws]
        np.testing.assert_allclose(columns(table, kind), np.mean(each, axis=0), atol=1e-10)
        np.testing.assert_allclose(table[f"{kind}_2_q25"], np.quantile(each, 0.25, axis=0)[1], atol=1e-10)
    np.testing.assert_array_equal(table["state"], enumeration.best_path(draws[0]) + 1)


def test_whole_paths_are_drawn_with_their_probabilities(enumerated):
    fit, draws = enumerated
    first, n = [paths[0] for paths in draws], 3000
    K, T = first[0].K, first[0].states.shape[1]
    drawn = columns(fit.paths(n), "path")[:, :T].astype(int) - 1
    counts = np.bincount(drawn @ K ** np.arange(T)[::-1], minlength=K**T)
    expected = n * np.mean([paths.posterior for paths in first], axis=0)
    assert not counts[expected == 0].any()
    common = expected > 5
    pooled = [np.append(each[common], each[~common].sum() + 1e-9) for each in (counts, expected)]
    assert stats.chisquare(*pooled).pvalue > 1e-3


def test_terms_for_comparison_are_ratios_of_likelihoods(enumerated):
    fit, draws = enumerated

    def without(paths, rows):
        return logsumexp(paths.log_prior + np.delete(paths.log_density, rows, axis=1).sum(axis=1))

    def terms(term):
        return [[term(p, t) for p in paths for t in range(p.states.shape[1])] for paths in draws]

    others = terms(lambda p, t: p.log_likelihood - without(p, t))
    past = terms(lambda p, t: without(p, slice(t + 1, None)) - without(p, slice(t, None)))
    np.testing.assert_allclose(given_the_others(fit.ensemble(), None), others, atol=1e-9)
    np.testing.assert_allclose(given_the_past(fit.ensemble(), None)[0], past, atol=1e-9)


@pytest.mark.parametrize(("K", "spread"), [(3, 1), (3, 40), (7, 1), (7, 3)])
def test_a_row_given_the_others_is_exact_however_far_apart_the_states_are(K, spread):
    y = spread * np.random.default_rng(1).uniform(0, K, 40)
    text = f"hmm(K = {K}, R = 1, observation = Gaussian(Gaussian(0, 1), 1))"
    whole, *others = (
        fit_at(text, np.where(np.arange(40) == t, np.nan, y), 1, mu=spread * np.arange(K)).ensemble()
        for t in (-1, 0, 17, 39)
    )
    wanted = [(whole.log_likelihoods() - other.log_likelihoods()).item() for other in others]
    np.testing.assert_allclose(given_the_others(whole, None)[0, [0, 17, 39]], wanted, atol=1e-9)


def test_batches_threads_and_blocks_do_not_change_the_answer(monkeypatch):
    fit = fit_at(MARKOV, TABLE, draws=20)
    whole = fit.decode(interval=0.9)
    monkeypatch.setattr(ensemble, "_BATCH_NUMBERS", 1)
    monkeypatch.setattr(decoding, "_KEPT_NUMBERS", 300)
    monkeypatch.setenv("HMMC_CORES", "3")
    pd.testing.assert_frame_equal(fit.decode(interval=0.9), whole, atol=1e-6)


def test_memory_does_not_grow_with_the_draws(monkeypatch):
    monkeypatch.setenv("HMMC_CORES", "2")
    y = np.random.default_rng(0).normal(size=30_000)
    fit = fit_at("hmm(K = 3, R = 1, observation = Gaussian(Gaussian(0, 1), 1))", y, draws=200)
    tracemalloc.start()
    fit.decode()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 3 * y.nbytes


def test_shuffled_ragged_rows_equal_their_sequences_apart():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"id": list("aaaaabccc"), "t": [1, 2, 4, 5, 6, 9, 3, 4, 5], "y": 2 * rng.normal(size=9)}
    )
    shuffled = table.assign(state="mine").sample(frac=1, random_state=1)
    model = hmmc.parse(LEVELS.format('sequence = "id", time = "t", step = 1,'))
    together = model.decode(shuffled)
    assert list(together.index) == list(shuffled.index)
    assert list(together)[3:7] == ["state_input", "state", "filtered_rest", "filtered_move"]
    apart = pd.concat([model.decode(part) for _, part in table.groupby("id")])
    pd.testing.assert_frame_equal(together.sort_index().drop(columns="state_input"), apart)


@pytest.mark.parametrize(
    ("K", "moves", "duration"),
    [
        (2, "rbind(c(1 - x, x), c(0, 1))", ""),
        (3, "rbind(c(0, 1 - x, x), c(1 - x, 0, x), c(0, 0, 0))", ", duration = Geometric(1)"),
    ],
)
def test_a_spike_forces_the_switch_at_one_row_everywhere(K, moves, duration):
    model = hmmc.parse(f"""x <- spike == 1
    hmm(K = {K}, columns = c("y"), covariates = c("spike"), known = "s", observation = Gaussian(0, 1),
      initial = InitialFixed(c(1, rep(0, K - 1))), transition = TransitionFixed({moves}){duration})""")
    table = pd.DataFrame({"spike": np.arange(8) == 4, "y": 0.0, "s": None})
    after = np.arange(8) >= 4
    np.testing.assert_array_equal(model.simulate(like=table, seed=1)["state"] == K, after)
    decoded = model.decode(table)
    np.testing.assert_array_equal(decoded["state"] == K, after)
    np.testing.assert_allclose(decoded[f"filtered_{K}"], after, atol=1e-12)
    np.testing.assert_allclose(
        model.forecast(6, table[:2], future=table[2:])[f"prob_{K}"], after[2:], atol=1e-12
    )
    assert np.isfinite(model.log_likelihood(table.assign(s=np.where(after, str(K), ""))))
    with pytest.raises(hmmc.DataError, match="row 4"):
        model.decode(table.assign(s=np.where(np.arange(8) == 3, str(K), "")))


def test_stays_and_time_spent_of_a_certain_path():
    fit = fit_at(
        LEVELS.format('sequence = "id",'), {"id": list("aaaaabb"), "y": [-50, -50, 50, 50, -50, -50, 50]}
    )
    assert fit.stays(1).to_dict("list") == {
        "id": list("aaabb"),
        "path": [1] * 5,
        "state": ["rest", "move", "rest", "rest", "move"],
        "start": [1, 3, 5, 1, 2],
        "length": [2, 2, 1, 1, 1],
        "censored": [True, False, True, True, True],
    }
    spent = fit.occupancy(n=5)[["share_mean", "stays_mean", "length_mean"]]
    np.testing.assert_allclose(spent, [[4 / 7, 3, 4 / 3], [3 / 7, 2, 1.5]])


def test_new_data_reuse_the_encoding():
    text = """tau ~ Exponential(1); z[id] ~ Gaussian(0, tau); m[state] ~ Gaussian(0, 3)
    hmm(K = 2, columns = c("y"), sequence = "id", covariates = c("x"),
      observation = Gaussian(m[state] + z[id] + scale(x), 1))"""
    fit, part = fit_at(text, TABLE), TABLE[TABLE["id"] == 3]
    pd.testing.assert_frame_equal(fit.decode(part), fit.decode().loc[part.index])
