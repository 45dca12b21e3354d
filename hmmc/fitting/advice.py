"""Says in plain words what went wrong in a fit, and what to try."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import build_chain
from hmmc.backends.numpyro.chain import MAX_TREE_DEPTH
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Model
from hmmc.fitting.convergence import BAD_R_HAT, GOOD_ESS, GOOD_R_HAT
from hmmc.fitting.degenerate import AGAINST_COLLAPSE, collapse
from hmmc.fitting.display import listed
from hmmc.fitting.draws import flatten, take
from hmmc.fitting.mode import Mode
from hmmc.fitting.plan import MOST_MODES, promising
from hmmc.fitting.posterior import Posterior, WeightedMode
from hmmc.fitting.relabel import inseparable

_NOTABLE = 0.01  # as a share of the mass, or of the draws
_DOUBTFUL_WEIGHT = 0.05
_PROBES = 8  # draws at which the states' rows are looked at
_SPARE = 1.5  # expected rows, in a table with at least ten for each state


def advise(
    model: Model, data: Data, posterior: Posterior, table: pd.DataFrame, found: Sequence[Mode]
) -> tuple[str, ...]:
    """`table` is the posterior's summary, and `found` is what the search found. The gravest come first."""
    return (
        *_about_search(found),
        *_about_mixing(table),
        *_about_steps(posterior),
        *_about_modes(posterior.modes),
        *_about_states(model, data, posterior),
    )


def set_aside(mode: Mode) -> str:
    """What is wrong with a mode that has a problem, and the way out."""
    remedy = AGAINST_COLLAPSE if mode.collapsed else "Give the parameters proper priors, or firmer ones."
    return f"{mode.problem} {remedy}"


def _about_search(found: Sequence[Mode]) -> Iterator[str]:
    sampled = promising(found)
    rivals = [mode for mode in found if mode.problem and mode.log_density > sampled[0].log_density]
    if sampled[0].problem:
        yield f"The posterior may be improper, and these draws then mean nothing. {set_aside(sampled[0])}"
    elif rivals:
        yield f"A higher but degenerate mode was left out of the sampling. {set_aside(rivals[0])}"
    if len(sampled) > MOST_MODES:
        yield (
            f"Only the heaviest {MOST_MODES} of {len(sampled)} modes were sampled, so some mass is missing. "
            "Give all states the same priors, or add `ordered = TRUE` to the parameter that separates them."
        )


def _about_mixing(table: pd.DataFrame) -> Iterator[str]:
    r_hat = table["r_hat"][table["r_hat"] > GOOD_R_HAT].sort_values(ascending=False)
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1).sort_values()
    if table["r_hat"].isna().all():
        yield "There are too few draws to tell whether the chains have converged. Ask for more."
    if len(r_hat):
        verdict = "Do not trust these results" if r_hat.iloc[0] > BAD_R_HAT else "The results are rough"
        yield (
            f"The chains disagree on {listed(list(r_hat.index))}: R-hat reaches {r_hat.iloc[0]:.3f} and "
            f"should be at most {GOOD_R_HAT}. {verdict}. Ask for more draws; if that does not help, try "
            "fewer states or firmer priors."
        )
    if len(few := ess[ess < GOOD_ESS]):
        yield (
            f"The draws of {listed(list(few.index))} are worth as few as {few.iloc[0]:.0f} independent "
            f"ones, and reliable means and intervals need {GOOD_ESS}. Ask for more draws."
        )


def _about_steps(posterior: Posterior) -> Iterator[str]:
    steps = posterior.stats["n_steps"]
    if count := posterior.divergences:
        harm = (
            "So few seldom matter, but far tails may be too thin."
            if count < _NOTABLE * steps.size
            else "The results may be biased."
        )
        yield (
            f"The sampler diverged at {count} of {steps.size:,} draws: it met a part of the posterior too "
            f"sharply curved to follow. {harm} The usual causes are a spread that can come near zero and a "
            "state with few rows; try firmer priors or fewer states."
        )
    if (share := np.mean(steps >= 2**MAX_TREE_DEPTH - 1)) > _NOTABLE:
        yield (
            f"{share:.0%} of the sampler's paths were cut off at the greatest tree depth, so it moved "
            "slowly. Some parameters can probably stand in for each other: centre covariates with `scale()`, "
            "drop a redundant term, or give firmer priors."
        )


def _about_modes(modes: Sequence[WeightedMode]) -> Iterator[str]:
    notable = [mode for mode in modes if mode.weight >= _NOTABLE]
    if len(notable) > 1:
        yield (
            f"The posterior has {len(notable)} separate modes, with weights "
            f"{', '.join(f'{mode.weight:.0%}' for mode in notable)}. The draws cover them in those shares, "
            "so a mean may fall between them: look at the means by mode. If the modes only swap states, "
            "`ordered = TRUE` or the same priors in every state leaves one."
        )
    if (error := max(mode.error for mode in modes)) > _DOUBTFUL_WEIGHT:
        yield f"The weights of the modes are uncertain by about {error:.0%}. Ask for more draws."


def _about_states(model: Model, data: Data, posterior: Posterior) -> Iterator[str]:
    evaluator, pooled = Evaluator(model), flatten(model, posterior.values)
    collapses, rows = Counter[str | None](), []
    for draw in np.linspace(0, posterior.stats["mode"].size - 1, _PROBES).astype(int):
        values = take(pooled, draw)
        smoothed = recursions.smoothed(build_chain(evaluator, values, data))
        collapses[collapse(evaluator, data, values, smoothed, rising=False)] += 1
        rows.append(smoothed.sum(axis=1))
    for problem, count in collapses.items():
        if problem and count > 1:
            yield f"Some of the draws are degenerate. {problem} {AGAINST_COLLAPSE}"
    spare = np.flatnonzero((np.median(rows, axis=0) < _SPARE) & (data.T >= 10 * model.K))
    if len(spare):
        yield (
            f"Almost no row is in {_states(model, spare)}, whose parameters therefore only repeat their "
            "priors. The data may need fewer states."
        )
    pairs = [pair for pair in inseparable(model, data, posterior.values) if not set(pair) & set(spare)]
    if pairs:
        yield (
            f"No parameter clearly separates {_states(model, np.unique(pairs))}, so which is which is partly "
            "arbitrary, and the differences shown between them are overstated. The data may need fewer "
            "states."
        )


def _states(model: Model, states: Sequence[int] | np.ndarray) -> str:
    return f"state{'s' * (len(states) > 1)} {listed([model.states[k] for k in states], quote='')}"
