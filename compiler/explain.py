"""Describes a checked model in words."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.ir import Density, Logit, Model, Parameter, Prior, Stationary, prior_at
from hmmc.compiler.naming import entry_name
from hmmc.compiler.notation import Notation, number
from hmmc.compiler.symbols import MOVE, STATE, Index, Ref, columns_in, refs_in, scalars
from hmmc.compiler.symmetry import labellings
from hmmc.grammar.diagnostics import HmmcError

# With more states than this, what they share is written once, for `state`.
_SPELT_OUT_STATES = 6
_PRIOR_DRAWS = 4000
SPACES = {
    "circle": "an angle, on the whole circle",
    "simplex": "probabilities that sum to 1",
    "cholesky_corr": "the Cholesky factor of a correlation matrix",
    "covariance": "a positive definite matrix",
}


def headline(model: Model) -> str:
    kind = "semi-Markov" if model.durations else "Markov"
    return f"hidden {kind} model with K = {model.K} and R = {len(model.observed)}, {_count(model)}"


def explain(model: Model) -> str:
    write = Notation(model)
    sections = {
        "Data": _data(model),
        "Observations": _observations(model, write),
        "Initial distribution": _initial(model, write),
        "Transitions": _transitions(model, write),
        "Stays": _stays(model, write),
        "Free parameters": (line for p in model.parameters for line in _parameter(model, p, write)),
        "Fixed values": _constants(model, write),
        "Derived quantities": (f"{d.name} := {write.arg(d.expression)}" for d in model.derived),
        "Labels": _labels(model),
        "Notes": (line for note in model.notes for line in textwrap.wrap(note, 96)),
    }
    parts = [f"{model.name}\n{'=' * min(len(model.name), 100)}\nA {headline(model)}."]
    for title, lines in sections.items():
        if body := "\n".join(lines):
            parts.append(f"{title}\n{textwrap.indent(body, '  ')}")
    return "\n\n".join(parts)


def _count(model: Model) -> str:
    if not model.parameters:
        return "and no free parameter"
    fixed, by_level = 0, False
    for parameter in model.parameters:
        if any(axis.kind == "level" for axis in parameter.axes):
            by_level = True
        elif parameter.mask is not None:
            fixed += sum(max(sum(row) - 1, 0) for row in parameter.mask)
        else:
            n = len(parameter.event[0].labels) if parameter.event else 1
            sizes = {"simplex": n - 1, "covariance": n * (n + 1) // 2, "cholesky_corr": n * (n - 1) // 2}
            fixed += sizes.get(parameter.space, n) * math.prod(len(axis.labels) for axis in parameter.axes)
    return f"and {fixed} free parameter{'s' * (fixed != 1)}{' besides those per level' * by_level}"


def _data(model: Model) -> Iterator[str]:
    layout = model.layout
    unnamed = ", or else the table's only unclaimed columns" if layout.default_columns else ""
    yield f"observed: {', '.join(column.source for column in model.observed)}{unnamed}"
    observed = {column.source for column in model.observed}
    if read := dict.fromkeys(column.source for column in model.features if column.source not in observed):
        yield f"covariates: {', '.join(read)}"
    yield f"one sequence per value of {layout.sequence}" if layout.sequence else "one sequence"
    if layout.time:
        step = number(layout.step) if isinstance(layout.step, float) else layout.step
        yield f"rows sorted by {layout.time}" + (f", in steps of {step}" if step else "")
    if layout.known:
        yield f"states known where {layout.known} gives them"


def _by_state(model: Model, densities: Sequence[Density | None]) -> Iterator[tuple[str, Density | None]]:
    if len(densities) == 1 and model.K > _SPELT_OUT_STATES:
        yield "every state", densities[0]
        return
    for k, label in enumerate(model.states):
        density = densities[k % len(densities)]
        yield f"state {label}", density and density.at(STATE, k)


def _range(density: Density, write: Notation) -> str:
    support = density.family.support
    if support.space in SPACES and not density.is_cut:
        return SPACES[support.space]
    lower, upper = density.range
    if support.space == "integer":
        return f"whole numbers from {write.arg(lower)}" + (
            "" if upper.is_infinite else f" to {write.arg(upper)}"
        )
    return f"in ({write.arg(lower)}, {write.arg(upper)})" + (" or 0" if density.zero is not None else "")


def _observations(model: Model, write: Notation) -> Iterator[str]:
    for emission in model.emissions:
        columns = ", ".join(column.source for column in emission.columns)
        for label, density in _by_state(model, emission.densities):
            if density:
                yield f"{label}: {columns} ~ {write.density(density)}, {_range(density, write)}"


def _initial(model: Model, write: Notation) -> Iterator[str]:
    if isinstance(model.initial, Stationary):
        yield "the chain's equilibrium" + (", with a stay already under way" if model.durations else "")
    elif isinstance(model.initial, Ref):
        yield f"free: {write.arg(model.initial)}"
    else:
        yield from (
            f"state {label}: {write.arg(p)}" for label, p in zip(model.states, model.initial, strict=True)
        )


def _transitions(model: Model, write: Notation) -> Iterator[str]:
    link, states = model.transition, model.states
    if isinstance(link, tuple):
        yield from (f"from {label}: {write.arg(row)}" for label, row in zip(states, link, strict=True))
        return
    if isinstance(link, Logit):
        staying = all(reference in (k, None) for k, reference in enumerate(model.references))
        against = "staying" if staying else "staying or, where that is not allowed, the lowest destination"
        yield f"log odds of each move against {against}: {write.arg(link.log_odds)}"
    else:
        yield f"free: {write.arg(link)}, with a row for each origin"
    for label, row in zip(states, model.allowed, strict=True):
        if sum(row) < model.K - bool(model.durations):
            targets = ", ".join(compress(states, row))
            yield f"from {label} only to {targets}" if targets else f"{label} is never left"


def _stays(model: Model, write: Notation) -> Iterator[str]:
    if not model.durations:
        return
    means = _mean_stays(model)
    for k, (label, law) in enumerate(_by_state(model, model.durations * (model.K // len(model.durations)))):
        if law is None:
            yield f"{label}: absorbing"
            continue
        yield f"{label}: {'1 + ' * law.family.stay_offset}{write.density(law)} rows"
        if columns_in(law.parts):
            yield "  with a mean that follows the covariates of the stay's first row"
        elif means is not None:
            ends = np.quantile(means[:, k], [0.05, 0.5, 0.95])
            low, middle, high = (number(float(f"{end:.2g}")) for end in ends)
            spread = f"about {middle} rows under the priors (90% from {low} to {high})"
            yield f"  mean {spread if np.ptp(ends) else f'{ends[1]:.4g} rows'}"


def _mean_stays(model: Model) -> NDArray[Any] | None:
    """(draws, K), from the priors that the stays depend on. None where data or an improper prior decide."""
    if model.duration_features:
        return None
    from hmmc.compiler.reader import Reader
    from hmmc.compiler.simulate.priors import draw_prior
    from hmmc.compiler.stays import mean_stays

    needed = {ref.ident for law in model.durations if law for ref in refs_in(law.parts)}
    for parameter in reversed(model.parameters):
        if parameter.ident in needed:
            needed |= {ref.ident for prior in scalars(parameter.priors) for ref in refs_in(prior.parts)}
    part = replace(model, parameters=tuple(p for p in model.parameters if p.ident in needed))
    try:
        values = draw_prior(part, None, np.random.default_rng(0), _PRIOR_DRAWS)
    except HmmcError:
        return None
    with np.errstate(all="ignore"):
        return np.reshape(mean_stays(Reader(part), values, {}), (-1, model.K))


def _prior(prior: Prior, write: Notation) -> str:
    if isinstance(prior, Density):
        return write.density(prior)
    return f"the product over its entries of {' + '.join(map(write.density, prior))}"


def _parameter(model: Model, parameter: Parameter, write: Notation) -> Iterator[str]:
    running = [axis.column.source if axis.column else axis.kind for axis in parameter.axes]
    first = parameter.axes[0] if parameter.axes else None
    rows = [(tuple(running), parameter.priors[0])]
    if first and (len(parameter.priors) > 1 or 0 < len(first.states) < model.K):
        index: Index = MOVE if first.kind == "move" else STATE
        priors = parameter.priors * (len(first.labels) // len(parameter.priors))
        rows = [
            ((label, *running[1:]), prior_at(priors[i], index, i)) for i, label in enumerate(first.labels)
        ]
    for labels, prior in rows:
        if prior:
            yield f"{entry_name(parameter.name, labels)} ~ {_prior(prior, write)}"
            yield f"  {'; '.join(_facts(parameter, prior, write))}"


def _facts(parameter: Parameter, prior: Prior, write: Notation) -> Iterator[str]:
    if parameter.space == "real" and isinstance(prior, Density):
        yield f"each entry {_range(prior, write)}" if parameter.event else _range(prior, write)
    else:
        yield SPACES[parameter.space]
    yield from (f"entries {', '.join(axis.labels[:12])}" for axis in parameter.event if axis.kind == "term")
    if parameter.ordered:
        yield "increasing over the states"
    if parameter.random_effect:
        yield "a random effect"


def _constants(model: Model, write: Notation) -> Iterator[str]:
    """Those that are not already shown in their places."""
    spelt_out = model.K <= _SPELT_OUT_STATES
    in_priors = {
        r.ident for p in model.parameters for prior in scalars(p.priors) for r in refs_in(prior.parts)
    }
    for constant in model.constants:
        kinds = {axis.kind for axis in constant.axes}
        if kinds & {"move", "level"} or (kinds and (not spelt_out or constant.ident in in_priors)):
            for label, value in zip(constant.axes[0].labels, constant.value, strict=True):
                yield f"{entry_name(constant.name, (label,))} = {write.arg(value)}"


def _labels(model: Model) -> Iterator[str]:
    if model.K < 2 or not model.parameters:
        return
    sets = [[model.states[k] for k in orbit] for orbit in labellings(model).orbits if len(orbit) > 1]
    for labels in sets:
        yield f"states {', '.join(labels)} are exchangeable: a fit aligns them and numbers them upward"
    if sum(map(len, sets)) < model.K:
        yield f"the model tells the {'other ' * bool(sets)}states apart, so they keep their labels"
