"""The first model that `hmmc init` and `hmmc.draft` write for a table."""

import numpy as np
import pandas as pd
import pytest

import hmmc

N = 60


def series(**columns):
    return pd.DataFrame(columns | {"growth": np.random.default_rng(1).normal(size=N)})


def observed(model):
    return [column.source for column in model.ir.observed]


def test_a_family_for_each_column():
    rng = np.random.default_rng(1)
    columns = {
        "Gaussian": rng.normal(5e6, 3, 300),
        "Poisson": rng.poisson(9, 300),
        "NegativeBinomialLocation": rng.negative_binomial(1, 0.05, 300),
        "Bernoulli": rng.random(300) < 0.4,
        "Categorical": rng.choice(["rest", "walk", "run"], 300),
        "VonMises": rng.uniform(-np.pi, np.pi, 300),
        "GammaLocation": rng.gamma(1, 1e-4, 300),
        "Beta": rng.beta(1, 1, 300),
    }
    table = pd.DataFrame({"ID": np.repeat(["a", "b"], 150), "year": np.arange(300), 'a "note"\n': "x"})
    table = table.assign(**{f"{name} é": values for name, values in columns.items()})
    model = hmmc.parse(hmmc.draft(table, 3))
    assert [emission.densities[0].family.name for emission in model.ir.emissions] == list(columns)
    assert len(model.bind(table).starts) == 3
    assert model.simulate(like=table, seed=1)["Gaussian é"].between(5e6 - 200, 5e6 + 200).all()


def test_dates_become_the_time_so_that_the_newest_may_come_first():
    months = pd.period_range("2000-01", periods=N + 1, freq="M").delete(9).astype(str)
    table = series(when=months[::-1])
    data = hmmc.parse(hmmc.draft(table)).bind(table)
    assert data.rows.tolist() == [*range(59, 50, -1), -1, *range(50, -1, -1)]


@pytest.mark.parametrize(
    ("times", "says"),
    [
        (pd.bdate_range("2024-01-01", periods=N), "weekend"),
        (np.arange(N) % 24, "repeats the time"),
        (np.arange(N) ** 2, "most steps would be absent"),
        (["1 May\n) K = 9"] * N, "cannot be read"),
    ],
)
def test_times_that_make_no_grid_are_left_out_with_the_reason(times, says):
    text = hmmc.draft(series(time=times))
    assert says in " ".join(text.replace("#", "").split())
    assert hmmc.parse(text).bind(series()).T == N


def test_an_id_that_numbers_the_rows_is_no_sequence():
    model = hmmc.parse(hmmc.draft(series(id=np.random.default_rng(1).permutation(N))))
    assert (model.ir.layout.sequence, observed(model)) == (None, ["growth"])


def test_a_tracks_places_traits_and_states_are_not_observed():
    rng = np.random.default_rng(1)
    table = series(
        birdID=np.repeat([7, 3, 5], 20),
        sex=np.repeat(["F", "M", "F"], 20),
        age=np.tile(np.arange(20), 3),
        x=rng.normal(size=N),
        lat=rng.normal(size=N),
        state=rng.choice([1, 2], N),
        heading=rng.uniform(0, 6, N),
    )
    model = hmmc.parse(hmmc.draft(table))
    assert (model.ir.layout.sequence, observed(model)) == ("birdID", ["heading", "growth"])
    assert model.ir.emissions[0].densities[0].family.name == "VonMises"
    with pytest.raises(hmmc.DataError, match="degrees"):
        hmmc.draft(table.assign(heading=np.degrees(table["heading"])))


def test_the_covariate_that_a_comment_offers_works():
    table = series(gappy=[np.nan, *np.cos(np.arange(N - 1))], temp=np.sin(np.arange(N)))
    text = hmmc.draft(table, columns="growth")
    offered = "\n".join(line.removeprefix("#") for line in text.splitlines()[-2:])
    model = hmmc.parse(text.replace("transition = Dirichlet(alpha = rep(1, K))", offered))
    assert list(model.bind(table).encoding.scales) == ["temp"]
