"""The kinds of picture, by the names that `Fit.plot` takes."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from hmmc.fit import Fit
from hmmc.grammar.diagnostics import HmmcError
from hmmc.plots import checks, laws, series
from hmmc.plots.style import Picture

KINDS: dict[str, Callable[..., Picture]] = {
    "states": series.states,
    "probabilities": series.probabilities,
    "densities": laws.densities,
    "transitions": laws.transitions,
    "stays": laws.stays,
    "effects": laws.effects,
    "forecast": series.forecast,
    "residuals": checks.residuals,
    "predictive": checks.predictive,
    "statistics": checks.statistics,
    "predictive_stays": checks.predictive_stays,
    "traces": checks.traces,
}


def plot(fit: Fit, kind: str, **options: Any) -> Picture:
    if kind not in KINDS:
        raise HmmcError(f"There is no plot `{kind}`. The kinds are: {', '.join(KINDS)}.")
    _, *known = signature(KINDS[kind]).parameters
    if unknown := options.keys() - known:
        raise HmmcError(
            f"The plot `{kind}` has no option `{min(unknown)}`. It takes: {', '.join(known) or 'none'}."
        )
    return KINDS[kind](fit, **options)
