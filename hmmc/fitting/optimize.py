"""The posterior mode on the natural scale, or maximum likelihood."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import build_chain
from hmmc.backends.numpyro.density import LogDensity
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Model, Values
from hmmc.compiler.naming import entries
from hmmc.fitting.curvature import Array
from hmmc.fitting.degenerate import AGAINST_COLLAPSE, endless_direction, unbounded, unvisited
from hmmc.fitting.display import listed
from hmmc.fitting.estimates import HESSIAN_LIMIT, estimates
from hmmc.fitting.likelihood import counted_rows
from hmmc.fitting.optimum import Estimate, LocalOptimum, Optimum
from hmmc.fitting.peaks import Peak
from hmmc.fitting.relabel import canonical
from hmmc.fitting.search import Survey, single_threaded_blas, survey
from hmmc.grammar.diagnostics import DataError, HmmcError
from hmmc.options import check_backend

_NAMED = 6


def optimize(
    model: Model, data: Data, *, mle: bool = False, backend: str = "numpyro", seed: int = 1
) -> Optimum:
    """With `mle` the priors are dropped, but domains, bounds, `ordered` and `equal` still hold."""
    backend = check_backend(backend)
    _check_request(model, data, mle)
    density = LogDensity(model, data)
    found = survey(density, seed, prior=not mle)
    best = found.peaks[0]
    if best.collapsed:
        raise DataError(f"No regular optimum was found. {best.problem} {AGAINST_COLLAPSE}")
    x = density.unconstrain(canonical(model, data, density.values(best.x), prior=not mle))
    objective = partial(density.value_and_grad, prior=not mle, jacobian=False)
    if backend == "stan":
        x, log_likelihood = _polished_by_stan(density, x, mle, settled=not best.problem)
    else:
        log_likelihood = density.log_likelihood(x)
    with single_threaded_blas():
        parameters, nearby = estimates(density, objective, x, best.units, np.random.default_rng(seed))
    values = density.values(x)
    free = math.nan if any(parameter.random_effect for parameter in model.parameters) else density.size
    rows = max(len(counted_rows(data, data.scored.values())), 1)
    return Optimum(
        values=values,
        parameters=parameters,
        log_likelihood=float(log_likelihood),
        aic=float(2 * free - 2 * log_likelihood),
        bic=float(free * math.log(rows) - 2 * log_likelihood),
        free_parameters=density.size,
        optima=tuple(_local_optimum(density, peak) for peak in found.peaks),
        starts=found.starts,
        warnings=(*_search_warnings(density, found, mle), *_estimate_warnings(density, values, parameters)),
        mle=mle,
        backend=backend,
        seed=seed,
        nearby=nearby,
    )


def _check_request(model: Model, data: Data, mle: bool) -> None:
    if not any(entries(parameter, data.encoding) for parameter in model.parameters):
        raise HmmcError(
            "This model has no free parameter to optimise. `hmmc loglik` gives its log-likelihood."
        )
    effects = [parameter.name for parameter in model.parameters if parameter.random_effect]
    if mle and effects:
        raise HmmcError(
            f"Maximum likelihood would have to integrate out the random effects {listed(effects)}. "
            "Use `hmmc fit`, or give them a prior with no parameter in it to estimate each level separately."
        )


def _polished_by_stan(density: LogDensity, x: Array, mle: bool, settled: bool) -> tuple[Array, float]:
    """Stan's optimum near `x`, with its own log-likelihood. It has no walls to stop an endless climb."""
    from hmmc.backends.stan import run

    if settled:
        moved = density.unconstrain(run.optimize(density.model, density.data, density.values(x), not mle))
        before, after = (density.value_and_grad(at, prior=not mle, jacobian=False)[0] for at in (x, moved))
        x = moved if after >= before else x
    return x, run.log_likelihood(density.model, density.data, density.values(x))


def _local_optimum(density: LogDensity, peak: Peak) -> LocalOptimum:
    return LocalOptimum(
        float(peak.log_density), float(density.log_likelihood(peak.x)), peak.found, peak.problem
    )


def _search_warnings(density: LogDensity, found: Survey, mle: bool) -> Iterator[str]:
    best, *others = found.peaks
    higher = [peak for peak in others if peak.problem and peak.log_density > best.log_density]
    if best.problem:
        yield f"{best.problem} These estimates are where the search stopped. `hmmc fit` needs no mode."
    elif higher:
        yield f"This is the best regular optimum; a higher point was set aside. {higher[0].problem}"
    elif not mle and density.size <= HESSIAN_LIMIT:
        outward = endless_direction(partial(density.value_and_grad, jacobian=False), best.x)
        if outward is not None:
            yield f"This is a local mode. {unbounded(density, best.x + 30 * outward, outward)}"
    if best.found == 1 and not best.problem:
        yield (
            f"Only one of {found.starts} starts reached this optimum, so a better one may exist. "
            "Try other seeds, or fewer states."
        )


def _estimate_warnings(
    density: LogDensity, values: Values, parameters: Mapping[str, Estimate]
) -> Iterator[str]:
    model = density.model
    smoothed = recursions.smoothed(build_chain(Evaluator(model), values, density.data))
    for state in unvisited(model, smoothed):
        yield f"State {state} is never visited, so the data say nothing about it. Try fewer states."
    if loose := [name for name, each in parameters.items() if each.status == "unidentified"]:
        yield (
            f"The data do not identify {listed(loose, most=_NAMED)}: other values fit equally well, so they "
            "have no standard errors. Remove or fix a redundant parameter."
        )
    if any(parameter.random_effect for parameter in model.parameters):
        yield (
            "The joint density of random effects is unbounded as their spread goes to 0, and any local "
            "mode understates that spread. Use `hmmc fit` for this model."
        )
    if density.size > HESSIAN_LIMIT:
        yield f"Standard errors are not computed for more than {HESSIAN_LIMIT:,} free parameters."
