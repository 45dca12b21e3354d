"""Columns, features, encodings and the checks on values."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from hmmc.compiler.check.driver import check_text
from hmmc.compiler.data.bind import bind, blank
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.fix import fix
from hmmc.grammar.diagnostics import DataError

NA = np.nan


def model(observation="Gaussian(0, 1)", options="R = 1", named=""):
    return check_text(f"{named}\nhmm(K = 2, observation = {observation}, {options})")


def feature(model, data, **wanted):
    (column,) = (c for c in model.features if all(getattr(c, key) == v for key, v in wanted.items()))
    return np.where(data.present[column.name], data.arrays[column.name], NA)


def test_default_columns_are_y_or_the_only_unclaimed_ones():
    single = model(options='R = 1, sequence = "id"')
    assert bind(single, {"id": [1], "x": [2], "y": [3]}).arrays["y"] == [3]
    fitted = bind(single, {"id": [1], "Unnamed: 0": [0], "depth": [2]})
    assert (fitted.arrays["y"], fitted.names["y"]) == ([2], "depth")
    assert bind(single, {"id": [1], "x": [9], "depth": [4]}, fitted.encoding).arrays["y"] == [4]
    with pytest.raises(DataError, match=r"no column `y`. It has `id`, `a`, `b`.*--columns"):
        bind(single, {"id": [1], "a": [2], "b": [3]})
    pair = model("Gaussian(0, 1)", "R = 3")
    for table in (np.array([[1, 2, 3]]), [[1, 2, 3]], {"c": [1], "b": [2], "a": [3]}):
        assert [bind(pair, table).arrays[column.name][0] for column in pair.observed] == [1, 2, 3]


def test_a_misspelt_column_gets_a_hint():
    with pytest.raises(DataError, match=r"no column `count`.*Did you mean `counts`"):
        bind(model(options='columns = "count"'), {"counts": [1]})


def test_the_callers_array_is_not_shared():
    y = np.array([1.0, 2.0])
    assert not np.shares_memory(bind(model(), y).arrays["y"], y)


def test_known_states_are_numbers_names_or_sets():
    known = check_text('hmm(states = c("a", "b", "c"), R = 1, known = "k", observation = Gaussian(0, 1))')
    data = bind(known, {"y": np.ones(6), "k": ["2", "c", "1|3", "a | b", "", "NA"]})
    assert data.possible.T.astype(int).tolist() == [
        [0, 1, 0],
        [0, 0, 1],
        [1, 0, 1],
        [1, 1, 0],
        *[[1] * 3] * 2,
    ]
    assert bind(known, {"y": [1, 1], "k": [3, NA]}).possible.sum(0).tolist() == [1, 3]
    assert bind(known, {"y": [1]}, data.encoding).possible.all()
    with pytest.raises(DataError, match="row 2, column `k`: `0` is not a state"):
        bind(known, {"y": [1, 1], "k": [1, 0]})


def test_text_categories_are_sorted_and_kept():
    weather = model("Categorical(Dirichlet(c(1, 1, 1)))")
    data = bind(weather, {"y": ["sun", "fog", None, "rain"]})
    assert data.encoding.categories == {"y": ("fog", "rain", "sun")}
    assert data.arrays["y"][data.scored["y"]].tolist() == [3, 1, 2]
    assert bind(weather, {"y": ["sun"]}, data.encoding).arrays["y"] == [3]
    with pytest.raises(DataError, match=r"row 2, column `y`: `Rain` is not one of.*Did you mean `rain`"):
        bind(weather, {"y": ["sun", "Rain"]}, data.encoding)
    with pytest.raises(DataError, match=r"4 labels.*3 categories.*rarest is `d`, first in row 7"):
        bind(weather, {"y": list("abcabcd")})
    with pytest.raises(DataError, match=r"row 3, column `y`: `\?` is text, but other categories are numbers"):
        bind(weather, {"y": ["1", "3", "?"]})


GROUPS = model(
    "Gaussian(b[sex] + z[id], 1)",
    named="b[sex] ~ Gaussian(0, 1)\ntau ~ Exponential(1)\nz[id] ~ Gaussian(0, tau)",
)


def test_levels_are_sorted_naturally_and_only_a_random_effect_gains_any():
    data = bind(GROUPS, {"y": [1, 2, 3], "sex": [10, 9.0, 10], "id": ["elk-10", "Elk-2", "007"]})
    assert data.encoding.levels == {"sex": ("9", "10"), "id": ("007", "Elk-2", "elk-10")}
    assert feature(GROUPS, data, source="id").tolist() == [2, 1, 0]
    new = bind(GROUPS, {"y": [1, 2], "sex": ["10", "10"], "id": ["a", "elk-10"]}, data.encoding)
    assert new.encoding.levels["id"] == (*data.encoding.levels["id"], "a")
    assert feature(GROUPS, new, source="id").tolist() == [3, 2]
    assert feature(GROUPS, new, source="sex").tolist() == [1, 1]
    with pytest.raises(DataError, match="row 2, column `sex`: `11` is a new level"):
        bind(GROUPS, {"y": [1, 2], "sex": [9, 11], "id": ["a", "a"]}, data.encoding)
    with pytest.raises(DataError, match="row 2, column `sex`: the value is missing"):
        bind(GROUPS, {"y": [1, 2], "sex": ["F", "NA"], "id": ["a", "a"]})


def test_fixed_values_by_level_give_the_levels():
    data = bind(GROUPS, {"y": [1, 2], "sex": ["F", "M"], "id": ["a", "a"]})
    fixed = fix(GROUPS, {"b[M]": 2.0, "b[F]": 1.0})
    males = bind(fixed, {"y": [1], "sex": ["M"], "id": ["a"]})
    assert sorted(males.encoding.levels["sex"]) == list(data.encoding.levels["sex"])
    assert Evaluator(fixed).log_density({"tau": 1.0, "z": np.array([-1.0])}, males)[0] == norm.logpdf(0)


def test_a_comparison_with_text_that_never_occurs_is_a_typo_only_at_fitting():
    males = model('Gaussian(sex == "male", 1)', 'R = 1, covariates = "sex"')
    data = bind(males, {"y": [1, 2], "sex": ["male", "female"]})
    assert feature(males, data).tolist() == [1, 0]
    assert feature(males, bind(males, {"y": [1], "sex": ["female"]}, data.encoding)) == [0]
    with pytest.raises(DataError, match=r"never holds.*Did you mean `Male`"):
        bind(males, {"y": [1, 2], "sex": ["Male", "Female"]})


def test_scale_is_as_in_r_and_is_reused():
    scaled = model("Gaussian(scale(x), 1)", 'R = 1, covariates = "x"')
    data = bind(scaled, {"y": [0, 0, NA, 0], "x": [2, 4, NA, 6]})
    np.testing.assert_array_equal(feature(scaled, data), [-1, 0, NA, 1])
    assert feature(scaled, bind(scaled, {"y": [0], "x": [10]}, data.encoding)) == [3]
    with pytest.raises(DataError, match="`x` does not vary"):
        bind(scaled, {"y": [0, 1, 2], "x": [0.1, 0.1, 0.1]})


def test_a_term_without_its_lag_is_left_out_in_every_state_and_others_stay():
    lagging = model("list(a = Gaussian(lag(a), 1) + Gaussian(0, 1), b = Gaussian(0, 1))", 'sequence = "id"')
    data = bind(lagging, {"id": [1, 1, 1, 1, 2, 2], "a": [1, 2, NA, 4, 5, 6], "b": np.ones(6)})
    np.testing.assert_array_equal(feature(lagging, data), [NA, 1, 2, NA, NA, 5])
    assert data.scored["a"].tolist() == [False, True, False, False, False, True]
    assert data.scored["b"].all()
    assert "3 values were left out of `a` for want of a lag." in data.notes


def test_a_covariate_is_needed_only_where_it_is_read():
    options = 'R = 1, covariates = c("x", "u", "v"), transition = TransitionLogit(u), '
    reads = model("Gaussian(lag(x), 1)", options + "initial = InitialSoftmax(Gaussian(0, 1), v = c(v))")
    table = pd.DataFrame({"y": [1, 2, NA, 4], "x": [1, NA, 3, NA], "u": [NA, 1, 1, 1], "v": [1, NA, NA, NA]})
    assert all(np.isfinite(array).all() for array in bind(reads, table).arrays.values())
    for name, row in [("x", 3), ("u", 3), ("v", 1)]:
        with pytest.raises(DataError, match=f"row {row}, column `{name}`: the value is missing"):
            bind(reads, table.assign(**{name: table[name].mask(table.index == row - 1)}))


def test_only_what_is_constant_in_its_sequence_carries_over_absent_steps():
    options = 'R = 1, sequence = "id", time = "t", step = 1, covariates = "x", '
    moving = model(
        options=options + "transition = TransitionLogit(x + g[id])", named="g[id] ~ Gaussian(0, 1)"
    )
    table = {"id": list("aabb"), "t": [1, 3, 1, 2], "y": [1, 2, 3, 4]}
    data = bind(moving, table | {"x": [5, 5, 6, 7]})
    assert feature(moving, data, source="x").tolist() == [5, 5, 5, 6, 7]
    assert feature(moving, data, source="id").tolist() == [0, 0, 0, 1, 1]
    with pytest.raises(DataError, match="the absent step after row 1, column `x`"):
        bind(moving, table | {"x": [4, 5, 6, 7]})


@pytest.mark.parametrize(
    ("density", "good", "bad", "says"),
    [
        ("Poisson(1)", 0, -8, "-8 is outside the support of Poisson"),
        ("Poisson(1)", 0, 1.5, "1.5 is outside.*continuous density"),
        ("Poisson(1)", 0, -999, "-999 is outside.*marks a missing value"),
        ("Gamma(1, 1)", 1e-300, 0, r"0 is outside.*ZeroInflated\(Gamma"),
        ("ZeroInflated(Gamma(1, 1), 0.1)", 0, -1, "-1 is outside"),
        ("Beta(1, 1)", 0.5, 1, "1 is outside.*above 0 below 1"),
        ("VonMises(0, 1)", 6.2, 90, "90 is outside.*degrees"),
        ("VonMises(0, 1, trunc = list(-1, 1))", 6.2, 4, "4 is outside.*from -1 up to 1"),
        ("WrappedCauchy(0, 0.5, trunc = list(2, 3))", -4, -2, "-2 is outside"),
        ("Categorical(c(0.5, 0.5))", 2, 0, "0 is outside.*count from 1"),
        ("Categorical(Dirichlet(c(1, 1)))", 2, 3, "3 is outside.*from 1 up to 2"),
        ("Categorical(c(0.5, 0.5)) + Categorical(c(0.1, 0.9))", 2, 3, "3 is outside"),
        ("Binomial(0.5, 4) + Binomial(0.5, 6)", 6, 7, "7 is outside.*up to 4.*up to 6"),
        ("Gaussian(0, 1, trunc = list(NULL, 2))", 2, 2.5, "2.5 is outside.*up to 2"),
        ("Uniform(0, 1) + Cauchy(0, 1, trunc = list(2, 3))", 3, 1.5, "1.5 is outside"),
        ("Gamma(1, 1) + Exponential(1)", 0, -1, "-1 is outside.*Gamma.*Exponential"),
    ],
)
def test_a_value_outside_every_states_support_is_named(density, good, bad, says):
    checked = model(density)
    assert bind(checked, [good, NA]).scored["y"].tolist() == [True, False]
    with pytest.raises(DataError, match=f"row 3, column `y`: {says}"):
        bind(checked, [good, NA, bad])


def test_trials_bound_their_counts():
    binomial = model("Binomial(0.5, n)", 'R = 1, covariates = "n"')
    with pytest.raises(DataError, match=r"row 3, column `y`: 3 is outside.*up to 2"):
        bind(binomial, {"y": [5, NA, 3], "n": [5, NA, 2]})
    with pytest.raises(DataError, match=r"row 1.*`n` is 2.5"):
        bind(binomial, {"y": [1], "n": [2.5]})
    multinomial = model("Multinomial(c(0.2, 0.3, 0.5), 5)", "R = 3")
    assert bind(multinomial, np.array([[1, 2, 2], [1, NA, 1]])).T == 2
    for row in ([1, 1, 1], [4, NA, 2]):
        with pytest.raises(DataError, match=r"row 2, columns `y1`, `y2`, `y3`: the values add up to [36], "):
            bind(multinomial, np.array([[1, 2, 2], row]))


def test_a_condition_holds_where_it_matters_and_cannot_spoil_masked_rows():
    rate = model("Poisson(a * x)", 'R = 1, covariates = "x"', named="a ~ Exponential(1)")
    with pytest.raises(DataError, match="row 3: column `x` is -2, so `lambda` of `Poisson`"):
        bind(rate, {"y": [1, NA, 1], "x": [1, -1, -2]})
    elapsed = model(options='R = 1, covariates = "dt", transition = TransitionLogit(log(dt))')
    data = bind(elapsed, {"y": [1, 2, 3], "dt": [0, 2, 3]})
    assert (Evaluator(elapsed).transition({}, data.arrays) > 0).all()


def test_a_template_needs_covariates_but_no_observations():
    reads = model("Gaussian(x, 1)", 'R = 1, covariates = "x"')
    assert bind(reads, {"x": [1, 2], "note": ["a", "b"]}, observed=False).scored["y"].all()
    assert bind(reads, {"x": [1, 2], "y": [NA, 1]}, observed=False).scored["y"].tolist() == [False, True]
    with pytest.raises(DataError, match=r"reads `x`.*--like"):
        blank(reads, 5)
    with pytest.raises(DataError, match="no observations"):
        bind(reads, {"x": [1, 2], "y": [NA, NA]})
