"""Ranks fits of the same data by their expected log predictive density."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hmmc.answers.comparison import psis, schemes
from hmmc.answers.comparison.common import Common, find_common
from hmmc.answers.comparison.terms import given_the_past
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.forecasting.extension import fed_features
from hmmc.compiler.data.bound import Data
from hmmc.fit import Fit
from hmmc.fitting.optimum import Optimum
from hmmc.fitting.posterior import Posterior
from hmmc.grammar.diagnostics import HmmcError

_log = logging.getLogger("hmmc")

_FEWEST_DRAWS = 100
_TOLERATED = 0.1  # the share of sequences whose weights may fail before the future is left out instead
_METHODS = {
    "rows": "PSIS leave-one-out: each row given all the others",
    "sequences": "PSIS leave-one-sequence-out: each whole sequence given the others",
    "future": "PSIS leave-future-out: each row of the later half given only the rows before it",
}
_WAYS_OUT = {
    "rows": "A few rows sway the fit: look for outliers, or for a state that rests on them.",
    "sequences": "Single sequences sway the fit, as they do if they are few or have effects of their own.",
    "future": "The later rows sway the fit, as they do if the series changes its behaviour.",
}


def compare(
    *fits: Fit | Sequence[Fit] | Mapping[str, Fit], by: str = "auto", refit: bool = True
) -> pd.DataFrame:
    """A row for each fit, best first. Give the fits one by one, as a list, or as a mapping from names.

    The columns are `elpd` and its `se`, the effective number of parameters `p`, `elpd_diff` from the best
    and its `dse`, the largest `pareto_k`, how many terms are `unreliable`, and what was left out, `by`.
    That is "rows" unless a model reads lags of its observations, which would leak a row into the next. Then
    it is "sequences" if their weights hold, and otherwise "future", which may `refit` a model a few times.
    Optima are ranked by AIC instead. `attrs` has the `method` in words, and the `warnings`.
    """
    named = _named(fits)
    ensembles = {name: fit.ensemble() for name, fit in named.items()}
    common = find_common(ensembles)
    if not len(common.rows):
        raise HmmcError("There is no row that all the models score.")
    if by not in ("auto", *_METHODS):
        raise HmmcError(f"`by` must be 'auto', {', '.join(map(repr, _METHODS))}, not {by!r}.")
    optima = {name: fit.result for name, fit in named.items() if isinstance(fit.result, Optimum)}
    if len(optima) == len(named):
        table = _by_information(optima, ensembles, common)
    else:
        _require_draws(ensembles)
        table = _by_prediction(named, ensembles, common, by, refit)
    if any(common.rest.values()):
        table.attrs["method"] += " Values that some model leaves out for want of a lag are scored in none."
    table.attrs["warnings"] = (*common.warnings, *table.attrs["warnings"])
    for warning in table.attrs["warnings"]:
        _log.warning("warning: %s", warning)
    return table


def as_text(table: pd.DataFrame) -> str:
    shown = table.drop(columns="by").rename_axis(None).to_string(float_format="{:.2f}".format, na_rep="-")
    return f"{table.attrs['method']}\n\n{shown}"


def as_json(table: pd.DataFrame) -> dict[str, Any]:
    fits = json.loads(table.drop(columns="by").to_json(orient="index"))
    return {"by": table["by"].iloc[0], "fits": fits} | {k: table.attrs[k] for k in ("method", "warnings")}


def _named(given: tuple[Any, ...]) -> dict[str, Fit]:
    fits = given[0] if len(given) == 1 and not isinstance(given[0], Fit) else given
    each = list(fits.values() if isinstance(fits, Mapping) else fits)
    if len(each) < 2 or not all(isinstance(fit, Fit) for fit in each):
        raise HmmcError("A comparison takes two or more fits. Open a saved one with `hmmc.load_fit`.")
    if isinstance(fits, Mapping):
        return {str(name): fit for name, fit in fits.items()}
    counts = Counter(fit.model.name for fit in each)
    return {
        fit.model.name if counts[fit.model.name] == 1 else f"{fit.model.name} ({number})": fit
        for number, fit in enumerate(each, 1)
    }


def _require_draws(ensembles: Mapping[str, Ensemble]) -> None:
    for name, ensemble in ensembles.items():
        if ensemble.model.parameters and ensemble.size < _FEWEST_DRAWS:
            raise HmmcError(
                f"`{name}` is an optimum or has under {_FEWEST_DRAWS} draws, too few to cross-validate. "
                "Sample every model with `fit`, or compare optima with each other."
            )


def _by_prediction(
    fits: Mapping[str, Fit], ensembles: Mapping[str, Ensemble], common: Common, by: str, refit: bool
) -> pd.DataFrame:
    lagged = [name for name, ensemble in ensembles.items() if fed_features(ensemble.model)]
    starts = next(iter(ensembles.values())).data.starts
    sequences = np.unique(np.searchsorted(starts, common.rows, "right") - 1)
    if by == "rows" and lagged:
        raise HmmcError(
            f"`{lagged[0]}` reads lags, so a row leaks into the next. Leave out sequences or the future."
        )
    if by == "sequences" and len(sequences) < 2:
        raise HmmcError("There is one sequence, so none can be left out. Leave out rows or the future.")

    def scores(scheme: str, name: str, ensemble: Ensemble) -> Array:
        rest = common.rest[name]
        if scheme == "rows":
            return schemes.by_rows(ensemble, rest, common.rows)
        if scheme == "sequences":
            return schemes.by_sequences(ensemble, rest, sequences)
        again = partial(_refit, name, fits[name]) if refit else None
        return schemes.by_future(ensemble, rest, schemes.future_blocks(common.rows), again)

    automatic = ["rows"] if not lagged else ["sequences", "future"] if len(sequences) > 1 else ["future"]
    for scheme in automatic if by == "auto" else [by]:
        used = {name: each.affordable() if scheme == "rows" else each for name, each in ensembles.items()}
        found = {name: scores(scheme, name, each) for name, each in used.items()}
        failed = {name: found[name][2] > psis.good_k(each.size) for name, each in used.items()}
        if max(each.mean() for each in failed.values()) <= _TOLERATED:
            break
    table = _ranked(found, failed).assign(by=scheme)
    warnings = [
        f"The score of `{name}` is unreliable: Pareto k is too high in {each.sum():,} of {len(each):,} "
        f"terms. {_WAYS_OUT[scheme]}"
        for name, each in failed.items()
        if each.any()
    ]
    warnings += [
        f"The sampler did not converge for `{name}`, so its score may be wrong."
        for name, fit in fits.items()
        if isinstance(fit.result, Posterior) and not fit.result.converged
    ]
    method = f"{_METHODS[scheme]}, in {len(next(iter(failed.values()))):,} terms. A higher elpd is better."
    table.attrs = {"method": method, "warnings": warnings}
    return table


def _ranked(found: Mapping[str, Array], failed: Mapping[str, Array]) -> pd.DataFrame:
    def error(terms: Array) -> float:
        return float(np.sqrt(len(terms) * terms.var()))

    order = sorted(found, key=lambda name: -found[name][0].sum())
    best, rows = found[order[0]][0], []
    for name in order:
        elpd, fitted, k = found[name]
        rows.append(
            {
                "elpd": elpd.sum(),
                "se": error(elpd),
                "p": (fitted - elpd).sum(),
                "elpd_diff": (elpd - best).sum(),
                "dse": error(elpd - best),
                "pareto_k": np.fmax.reduce(k),
                "unreliable": int(failed[name].sum()),
            }
        )
    return pd.DataFrame(rows, pd.Index(order, name="fit"))


def _refit(name: str, fit: Fit, data: Data) -> Ensemble:
    from hmmc.fitting.sample import sample_posterior

    old = fit.result
    assert isinstance(old, Posterior)
    kept = np.any(list(data.scored.values()), axis=0).sum()
    _log.warning("note: sampling `%s` again, on its first %d observed rows.", name, kept)
    chains, draws = old.stats["diverging"].shape
    new = sample_posterior(
        fit.model.ir, data, backend=old.backend, chains=chains, draws=draws, seed=old.seed, progress=False
    )
    if not new.converged:
        _log.warning("warning: the sampler did not converge for `%s` without its later rows.", name)
    return Ensemble.of(fit.model.ir, data, new.values, new.mode)


def _by_information(
    optima: Mapping[str, Optimum], ensembles: Mapping[str, Ensemble], common: Common
) -> pd.DataFrame:
    for name, optimum in optima.items():
        if np.isnan(optimum.aic):
            raise HmmcError(f"`{name}` has random effects, and so no AIC. Sample the models with `fit`.")
    totals = [given_the_past(ensembles[name], common.rest[name])[1].sum() for name in optima]
    counts = [optimum.free_parameters for optimum in optima.values()]
    table = pd.DataFrame({"log_likelihood": totals, "parameters": counts}, pd.Index(list(optima), name="fit"))
    for name, cost in (("aic", 2), ("bic", np.log(len(common.rows)))):
        table[name] = cost * table["parameters"] - 2 * table["log_likelihood"]
    table = table.assign(aic_diff=table["aic"] - table["aic"].min(), by="aic").sort_values("aic")
    modes = [name for name, optimum in optima.items() if optimum.free_parameters and not optimum.mle]
    table.attrs = {
        "method": f"Information criteria of optima, on {len(common.rows):,} rows. A lower AIC is better.",
        "warnings": [f"`{name}` is a posterior mode, but AIC and BIC assume `--mle`." for name in modes],
    }
    return table
