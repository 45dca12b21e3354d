import json
import pickle

import numpy as np
import pytest

import hmmc

Y = np.array([0.3, 2.5, 3.1, -0.4])
FREE = "hmm(states = c('low', 'high'), observation = Gaussian(Gaussian(0, 5), Exponential(1)))"


def test_a_model_built_in_python_equals_the_parsed_one():
    built = hmmc.specify(
        K=2,
        observation={
            "a b": hmmc.Poisson(lambda_=hmmc.Gamma(2, 0.1)),
            "x": sum(hmmc.Gaussian(m, hmmc.Cauchy(0, 1, bounds=(0, None))) for m in np.array([-1.5, 2])),
        },
        transition=hmmc.TransitionFixed(np.array([[0.9, 0.1], [0.2, 0.8]])),
        name='A "title"\\',
    )
    parsed = hmmc.parse("""
        s <- Cauchy(0, 1, bounds = list(0, NULL))
        hmm(2, 2, list(`a b` = Poisson(Gamma(2, 0.1)), x = Gaussian(-1.5, s) + Gaussian(2, s)), NULL,
            TransitionFixed(rbind(c(0.9, 0.1), c(0.2, 0.8))), 'A "title"\\\\')""")
    assert built.ir == parsed.ir


def test_text_in_a_density_names_a_covariate():
    link = hmmc.TransitionSoftmax(hmmc.Gaussian(0, 1), u=[1, "air temp"])
    built = hmmc.hmm(2, 1, hmmc.Binomial(0.5, N="n"), transition=link, covariates=["n", "air temp"])
    parsed = hmmc.parse("""hmm(2, 1, Binomial(0.5, n), covariates = c("n", "air temp"),
        transition = TransitionSoftmax(Gaussian(0, 1), u = c(1, `air temp`)))""")
    assert built.ir == parsed.ir
    with pytest.raises(hmmc.HmmcError, match="cannot be called"):
        hmmc.Poisson("a` + `b")


def test_mistakes_in_python_get_the_checker_s_messages():
    with pytest.raises(hmmc.ModelError, match="must be above 0"):
        hmmc.hmm(2, 1, hmmc.Gaussian(0, -1))
    with pytest.raises(hmmc.HmmcError, match="chains densities"):
        hmmc.Gaussian(0, 1) + 1
    with pytest.raises(hmmc.HmmcError, match="not nan"):
        hmmc.Gaussian(float("nan"), 1)


def test_a_log_likelihood_needs_every_value():
    with pytest.raises(hmmc.HmmcError, match="`mu`, `sigma`"):
        hmmc.parse(FREE).log_likelihood(Y)


def test_a_model_survives_json_and_pickle():
    model = hmmc.parse(FREE, columns=np.array(["x"])).fix({"mu": np.array([0.0, 1.0])})
    assert hmmc.Model.from_recipe(json.loads(json.dumps(model.recipe))).ir == model.ir
    assert pickle.loads(pickle.dumps(model)).ir == model.ir


def test_fixed_categories_need_all_their_labels():
    model = hmmc.parse("hmm(1, 1, Categorical(c(0.5, 0.3, 0.2)))")
    assert model.log_likelihood({"y": ["c", "a", "b", "c"]}) == pytest.approx(
        np.log([0.2, 0.5, 0.3, 0.2]).sum()
    )
    with pytest.raises(hmmc.DataError, match="not clear which"):
        model.log_likelihood({"y": ["c", "a"]})
