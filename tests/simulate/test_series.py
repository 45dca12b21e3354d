"""Paths and observations against their stated laws."""

import io

import numpy as np
import pytest
from scipy import stats

from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind, blank
from hmmc.compiler.data.write import write_table
from hmmc.compiler.simulate.priors import draw_prior
from hmmc.compiler.simulate.series import as_data, as_table, simulate
from hmmc.grammar.diagnostics import HmmcError

LEVEL = 1e-4  # of each test of a distribution
NOISE = "K = 2, R = 1, observation = Gaussian(0, 1)"


def run(arguments, template, named="", **options):
    model, rng = check_text(f"{named}\nhmm({arguments})"), np.random.default_rng(1)
    data = blank(model, template) if isinstance(template, int) else bind(model, template, observed=False)
    return model, data, simulate(model, draw_prior(model, data.encoding, rng), data, rng, **options)


def panel(sequences, length):
    return {"id": np.repeat(np.arange(sequences), length)}


def assert_follows(sample, cdf):
    assert stats.kstest(sample, cdf).pvalue > LEVEL


def assert_counts_follow(sample, weights):
    """`weights` are in proportion to the probabilities of 0, 1, 2, ..."""
    expected = len(sample) * np.asarray(weights) / np.sum(weights)
    counts = np.bincount(np.asarray(sample, dtype=int), minlength=len(expected))
    assert len(counts) == len(expected)
    assert not counts[expected == 0].any()
    bins = np.minimum(np.cumsum(expected) / len(sample) * 20, 19).astype(int)
    counts, expected = np.bincount(bins, counts), np.bincount(bins, expected)
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > LEVEL


def test_a_markov_path_follows_its_start_and_its_matrix():
    matrix = [[0.7, 0.3, 0], [0.1, 0.5, 0.4], [0.6, 0, 0.4]]
    rows = ", ".join(f"c{tuple(row)}" for row in matrix)
    links = f"initial = InitialFixed(c(0.2, 0, 0.8)), transition = TransitionFixed(rbind({rows}))"
    *_, simulation = run(
        f'K = 3, R = 1, observation = Gaussian(0, 1), sequence = "id", {links}', panel(3000, 5)
    )
    states = simulation.states.reshape(-1, 5)
    assert_counts_follow(states[:, 0], [0.2, 0, 0.8])
    for origin, row in enumerate(matrix):
        assert_counts_follow(states[:, 1:][states[:, :-1] == origin], row)


def test_a_covariate_spike_forces_the_move_into_its_own_row():
    links = "initial = InitialFixed(c(1, 0)), transition = TransitionLogit(200 * x - 100)"
    *_, simulation = run(f'{NOISE}, covariates = "x", {links}', {"x": np.arange(12) == 7})
    assert simulation.states.tolist() == [0] * 7 + [1] * 5


COUNTS = np.arange(400)


def stay_lengths(simulation, state):
    firsts = np.flatnonzero(np.diff(simulation.states, prepend=-1))
    lengths = np.diff(firsts)
    np.testing.assert_array_equal(simulation.remaining[firsts[:-1]], lengths - 1)
    return lengths[simulation.states[firsts[:-1]] == state]


@pytest.mark.parametrize(
    ("duration", "weights"),
    [
        ("Poisson(3)", stats.poisson.pmf(COUNTS - 1, 3)),
        ("NegativeBinomial(2, 0.5)", stats.nbinom.pmf(COUNTS - 1, 2, 1 / 3)),
        ("Categorical(c(0.2, 0, 0.8))", [0, 0.2, 0, 0.8]),
        ("Poisson(5, trunc = list(2, 6))", stats.poisson.pmf(COUNTS - 1, 5) * (abs(COUNTS - 5) <= 2)),
        ("Poisson(2, trunc = list(15, NULL))", stats.poisson.pmf(COUNTS - 1, 2) * (COUNTS >= 16)),
    ],
)
def test_stays_have_the_stated_law(duration, weights):
    *_, simulation = run(f"{NOISE}, duration = Geometric(0.5) + {duration}", 20_000)
    assert_counts_follow(stay_lengths(simulation, 1), weights)


def test_a_stays_first_row_sets_its_length():
    trials = [2, 9, 9, 0, 3, 9, 9, 9, 5, 9]
    arguments = f'{NOISE}, covariates = "n", duration = Binomial(1, n), initial = InitialFixed(c(1, 0))'
    *_, simulation = run(arguments, {"n": trials})
    assert simulation.states.tolist() == [0, 0, 0, 1, 0, 0, 0, 0, 1, 1]
    assert simulation.remaining.tolist() == [2, 1, 0, 0, 3, 2, 1, 0, 5, 4]


def test_an_absorbing_state_is_never_left():
    links = "initial = InitialFixed(c(1, 0)), transition = TransitionFixed(rbind(c(0, 1), c(0, 0)))"
    *_, simulation = run(f"{NOISE}, duration = Binomial(1, 1), {links}", 6)
    assert simulation.states.tolist() == [0, 0, 1, 1, 1, 1]
    assert simulation.remaining.tolist() == [1, 0, -1, -1, -1, -1]


STAYS = f'{NOISE}, sequence = "id", duration = Poisson(1) + Poisson(9)'


def test_a_stationary_start_is_in_equilibrium_at_every_row():
    *_, simulation = run(f"{STAYS}, initial = Stationary()", panel(4000, 8))
    for t in (0, 7):
        states, remaining = simulation.states[t::8], simulation.remaining[t::8]
        assert_counts_follow(states, [2, 10])
        assert_counts_follow(remaining[states == 1], stats.poisson.sf(COUNTS - 1, 9))


@pytest.mark.parametrize(
    ("history", "initial", "weights"),
    [
        ([0] + [1] * 8, "Stationary()", stats.poisson.pmf(COUNTS + 7, 9)),
        ([1] * 9, "NULL", stats.poisson.pmf(COUNTS + 8, 9)),
        ([1] * 9, "Stationary()", stats.poisson.sf(COUNTS + 7, 9)),
    ],
)
def test_a_given_stay_goes_on_according_to_its_age(history, initial, weights):
    given, template = np.tile([*history, -1], 3000), panel(3000, 10) | {"y": np.arange(30_000)}
    *_, simulation = run(f"{STAYS}, initial = {initial}", template, given=given)
    np.testing.assert_array_equal(simulation.states[given >= 0], given[given >= 0])
    np.testing.assert_array_equal(simulation.observed["y"] == template["y"], given >= 0)
    assert_counts_follow(np.where(simulation.states == 1, simulation.remaining + 1, 0)[9::10], weights)


def test_each_state_emits_from_its_own_cut_or_inflated_density():
    observation = "Gaussian(0, 1, trunc = list(6, NULL)) + ZeroInflated(Gamma(2, 4), 0.3)"
    links = "transition = TransitionFixed(matrix(0.5, 2, 2))"
    *_, simulation = run(f"K = 2, R = 1, observation = {observation}, {links}", 4000)
    first, second = (simulation.observed["y"][simulation.states == k] for k in (0, 1))
    assert_follows(first, stats.truncnorm(6, np.inf).cdf)
    assert_counts_follow(second == 0, [0.7, 0.3])
    assert_follows(second[second > 0], stats.gamma(2, scale=0.25).cdf)


def test_a_vector_autoregression_has_white_residuals():
    density = "MVGaussian(c(0.5 * lag(b), x - 0.3 * lag(a, 2)), rbind(c(1, 0.6), c(0.6, 1)))"
    x = np.arange(3000) % 7
    arguments = f'K = 1, columns = c("a", "b"), covariates = "x", observation = {density}'
    *_, simulation = run(arguments, {"x": x}, lag_start={"a": [5, 6], "b": 7})
    a, b = simulation.observed["a"], simulation.observed["b"]
    assert (a[:2].tolist(), b[:2].tolist()) == ([5, 6], [7, 7])
    first, second = a[2:] - 0.5 * b[1:-1], b[2:] - x[2:] + 0.3 * a[:-2]
    assert_follows(first, stats.norm.cdf)
    assert_follows((second - 0.6 * first) / 0.8, stats.norm.cdf)


def test_an_observation_drives_the_next_move():
    links = "transition = TransitionLogit(ifelse(lag(y) > 1, 100, -100))"
    *_, simulation = run(f"{NOISE}, {links}", 300)
    np.testing.assert_array_equal(np.diff(simulation.states) != 0, simulation.observed["y"][:-1] > 1)


AUTOREGRESSION = 'K = 1, R = 1, sequence = "id", observation = Gaussian(lag(y) + 100, 1e-9)'


def test_terms_that_the_likelihood_leaves_out_do_not_depend_on_the_model():
    template = {"id": [1, 1, 1, 1, 1, 2, 2], "y": [1, 0, np.nan, 2, 0, 3, 0]}
    *_, simulation = run(AUTOREGRESSION, template)
    np.testing.assert_allclose(simulation.observed["y"], [1, 101, 201, 2, 102, 3, 103])


def test_a_continuation_fills_in_a_missing_lag():
    template = {"id": [1] * 4, "y": [1, 5, np.nan, np.nan]}
    *_, simulation = run(AUTOREGRESSION, template, given=np.array([0, 0, 0, -1]))
    np.testing.assert_allclose(simulation.observed["y"], [1, 5, 105, 205])


@pytest.mark.parametrize("density", ["Gaussian(10 * lag(y), 1)", "Poisson(exp(lag(y) + 2))"])
def test_an_explosion_gets_a_message(density):
    with pytest.raises(HmmcError, match="explode"):
        run(f"K = 1, R = 1, observation = {density}", 400)


def test_bad_starting_values_get_a_message():
    for start, says in [({"y": -1}, "outside the support"), ({"y": [1, 2]}, "one number"), ({"z": 1}, "`z`")]:
        with pytest.raises(HmmcError, match=says):
            run("K = 1, R = 1, observation = Gamma(1 + lag(y), 2)", 5, lag_start=start)


def test_the_table_binds_to_the_same_data_with_the_templates_gaps_and_known_rows():
    arguments = """states = c("calm", "wild"), sequence = "id", time = "t", step = 1, known = "seen",
        observation = list(sky = Categorical(c(0.3, 0.7)),
                           n = Poisson(exp((lag(sky) == "sun") + scale(lag(n)) / 9)))"""
    template = io.StringIO(
        "id,t,sky,n,seen,note\n007,4,sun,1,,a\n8,1,rain,2,1|2,b\n007,1,rain,,wild,c\n007,2,,4,,d\n"
        "8,2,sun,3,calm,e\n007,5,sun,0,,f\n8,3,sun,7,,g\n"
    )
    model, data, simulation = run(arguments, template)
    table, stream = as_table(model, data, simulation), io.StringIO()
    assert list(table) == ["id", "t", "sky", "n", "seen", "state"]
    assert table["id"].tolist() == ["007", "8", "007", "007", "8", "007", "8"]
    assert table["seen"].dropna().to_dict() == table["state"][[2, 4]].to_dict()
    write_table(table, stream)
    direct, reread = (
        as_data(model, data, simulation),
        bind(model, io.StringIO(stream.getvalue()), data.encoding),
    )
    np.testing.assert_array_equal(direct.possible, reread.possible)
    for name, present in data.present.items():
        np.testing.assert_array_equal(reread.present[name], present)
        np.testing.assert_array_equal(direct.arrays[name][present], reread.arrays[name][present])
