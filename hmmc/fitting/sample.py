"""Samples a posterior with no tuning: search for its modes, run chains, and run again if that fell short.

Effort is counted in iterations and gradients, never by the clock, so the result depends on the seed alone.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hmmc.backends.numpyro.density import LogDensity
from hmmc.backends.numpyro.run import NumPyroSampler
from hmmc.backends.sampling import Sampler
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model
from hmmc.fitting.advice import advise, set_aside
from hmmc.fitting.merging import merge_modes
from hmmc.fitting.plan import Plan, first_plan, promising
from hmmc.fitting.posterior import Posterior
from hmmc.fitting.progress import announce, stage
from hmmc.fitting.run import Run
from hmmc.fitting.search import find_modes, single_threaded_blas
from hmmc.grammar.diagnostics import DataError, HmmcError
from hmmc.options import check_backend, check_count, check_seed

_PILOT = (4, 250)  # chains and draws
_RETRIES = 3
_MOST_THINNING = 16
_BUDGET = 300  # gradients in all runs together, for each draw that was asked for


def sample_posterior(
    model: Model,
    data: Data,
    *,
    backend: str = "numpyro",
    chains: int = 4,
    draws: int = 1000,
    seed: int | None = None,
    progress: bool = True,
    density: LogDensity | None = None,
    effort: int = 1,
) -> Posterior:
    """`chains` x `draws` equally weighted draws.

    `density`, if given, must be that of this model and data; passing one saves compiling it. An `effort`
    above 1 takes smaller steps, runs that many times longer and thins, and allows as much more to retry.
    """
    backend, seed = check_backend(backend), check_seed(seed)
    _check_request(model, chains=chains, draws=draws, effort=effort)
    announce("Searching for modes", progress)
    density = density or LogDensity(model, data)
    quick = NumPyroSampler(density)
    found = find_modes(density, seed)
    if any(parameter.random_effect for parameter in model.parameters):
        density = density.anchored(found[0].x)
        quick, found = NumPyroSampler(density), find_modes(density, seed)
    if not (modes := promising(found)):
        raise DataError(f"The posterior has no regular mode to sample. {set_aside(found[0])}")
    runner = _Runner(density, np.random.default_rng([seed, 1]), progress)
    with single_threaded_blas():
        plan = first_plan(density, modes, effort, runner.rng)
        # Where the Hessian is a good guide and a run is cheap, the first run is its own pilot.
        if backend == "stan" or not plan.is_easy:
            plan = runner.pilot(quick, plan)
        run = runner.persist(_stan(density) if backend == "stan" else quick, plan, (chains, draws), effort)
        posterior = Posterior(run.values, run.stats, run.peak, run.modes, (), seed, backend, run.converged)
        posterior = merge_modes(model, data, posterior)
        return replace(posterior, warnings=advise(model, data, posterior, run.table, found))


@dataclass(frozen=True)
class _Runner:
    density: LogDensity
    rng: np.random.Generator
    progress: bool

    def pilot(self, sampler: Sampler, plan: Plan) -> Plan:
        """The plan with the metric and the weights that a short run suggests."""
        return self.run("Pilot run", sampler, replace(plan, thinning=1), _PILOT).next_plan(plan.thinning)

    def persist(self, sampler: Sampler, plan: Plan, shape: tuple[int, int], effort: int) -> Run:
        """Runs until the diagnostics are good or the budget is spent. An unsound run is thrown away."""
        budget, most = effort * _BUDGET * math.prod(shape), effort * _MOST_THINNING
        run = self.prolong(sampler, self.run("Sampling", sampler, plan, shape), budget, most)
        for _ in range(_RETRIES):
            budget -= run.gradients
            cost = run.gradients * (2 if run.diverged else 1)  # smaller steps make longer paths
            affordable = min(budget // cost, most // run.plan.thinning)
            if run.is_enough or run.is_merely_short or affordable < 1:
                break
            # Bad tuning may be all that was wrong. Otherwise the chains need far longer to agree.
            longer = 1 if run.diverged or run.plan.is_first else min(4, affordable)
            plan = run.next_plan(run.plan.thinning * longer)
            again = self.run("Sampling again, retuned", sampler, plan, shape)
            run = self.prolong(sampler, again, budget, most)
        return run

    def prolong(self, sampler: Sampler, run: Run, budget: int, most: int) -> Run:
        """Carries on chains that are merely short, to `budget` gradients or a thinning of `most` in all."""
        while run.is_merely_short:
            wanted = math.ceil(run.plan.thinning * np.clip(run.shortfall, 1.5, 3))
            thinning = min(wanted, most, budget * run.plan.thinning // run.gradients)
            if thinning <= run.plan.thinning:
                break
            run = self.run("Sampling further", sampler, run.longer_plan(thinning), run.stats["mode"].shape)
        return run

    def run(self, title: str, sampler: Sampler, plan: Plan, shape: tuple[int, int]) -> Run:
        launches, length = plan.launches(self.density, shape[0], self.rng), plan.length(*shape)
        places = f" in {len(plan.sites)} modes" * (len(plan.sites) > 1)
        title = f"{title}: {len(launches)} x {length:,} draws{places}"
        with stage(title, sum(launch.warmup + length for launch in launches), self.progress) as advance:
            chains = sampler.sample(launches, length, advance)
        return Run(self.density, plan, chains, shape, self.rng)


def _stan(density: LogDensity) -> Sampler:
    from hmmc.backends.stan.run import StanSampler

    return StanSampler(density.model, density.data, density.values)


def _check_request(model: Model, **counts: int) -> None:
    for name, count in counts.items():
        check_count(count, name)
    if not model.parameters:
        raise HmmcError(
            "This model has no free parameter, so there is nothing to fit. Give a parameter a prior, "
            "or use the model as it is with `loglik`, `decode` or `forecast`."
        )
