"""Gathers what the report shows. The template escapes all of it."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2

from hmmc.fit import Fit
from hmmc.fitting.optimum import Optimum

_CAPTIONS = {
    "states": "The data, shaded by the most likely path of states.",
    "probabilities": "Each state's probability given all the data, with a 90% band for the parameters.",
    "densities": "The data, under each state's weighted density and their sum (dashed).",
    "transitions": "The transition matrix, with any covariates at their means.",
    "effects": "The probability of each move along each covariate, coloured by its destination.",
    "stays": "The lengths of complete stays given the data, under each state's fitted law.",
    "residuals": "If the model is right, the points follow the line and most bars stay within the band.",
    "predictive": "The data (black) should look like data simulated from the fit (grey).",
    "statistics": "Each statistic of the data (black) should lie among those of simulated data (grey).",
    "predictive_stays": "Stays given the data (coloured) should look like simulated ones (grey).",
    "traces": "The chains should overlap, with no trend.",
}
_SECTIONS = {
    "Which state held when": ("states", "probabilities"),
    "What the states are": ("densities", "transitions", "effects", "stays"),
    "Does the model describe the data?": ("residuals", "predictive", "statistics", "predictive_stays"),
    "The chains": ("traces",),
}


@dataclass(frozen=True)
class Verdict:
    trusted: bool
    headline: str
    evidence: str


def report(fit: Fit) -> str:
    sections = {title: list(_pictures(fit, kinds)) for title, kinds in _SECTIONS.items()}
    return _template("page.html").render(
        _facts(fit),
        sections={title: pictures for title, pictures in sections.items() if pictures},
        occupancy=fit.occupancy(n=max(10, min(400, 20_000_000 // fit.data.T))).round(3).to_string(),
        explanation=fit.model.explain(),
        source=fit.model.text,
    )


def fragment(fit: Fit) -> str:
    """The verdict and the estimates alone, for a notebook."""
    return _template("fragment.html").render(_facts(fit))


def _facts(fit: Fit) -> dict[str, Any]:
    return {
        "title": fit.model.name,
        "verdict": _verdict(fit),
        "warnings": fit.warnings,
        "notes": fit.data.notes,
        "rows": len(fit.data.table),
        "sequences": len(fit.data.starts) - 1,
        "estimates": fit.to_text(),
    }


def _verdict(fit: Fit) -> Verdict:
    result = fit.result
    if isinstance(result, Optimum):
        sound = not any(optimum.problem for optimum in result.optima[:1])
        found = sum(optimum.found for optimum in result.optima[:1])
        evidence = f"{found} of {result.starts} starts reached this optimum."
    else:
        sound, table = result.converged, fit.summary()
        evidence = (
            f"The largest R-hat is {table['r_hat'].max():.3f}, the smallest effective sample size is "
            f"{table[['ess_bulk', 'ess_tail']].min().min():.0f}, and {result.divergences} draws diverged."
        )
    if not sound:
        return Verdict(False, "This fit cannot be trusted yet", evidence)
    return Verdict(True, f"This fit can be trusted{', with care' if fit.warnings else ''}", evidence)


def _pictures(fit: Fit, kinds: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each one's caption and its PNG in base 64."""
    from hmmc.plots.laws import numeric_covariates

    absent = {
        "effects": not numeric_covariates(fit.data, fit.model.ir.transition_features),
        "traces": isinstance(fit.result, Optimum),
    }
    for kind in kinds:
        if not absent.get(kind):
            yield _CAPTIONS[kind], base64.b64encode(fit.plot(kind).png()).decode()


@cache
def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("hmmc.report")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined).get_template(
        name
    )
