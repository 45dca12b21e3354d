"""One run: draw a truth and data, fit them as `hmmc fit` would, and rank the truth."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hmmc.backends.numpyro.density import LogDensity
from hmmc.backends.numpyro.run import NumPyroSampler
from hmmc.backends.numpyro.whitening import DENSE_SIZE
from hmmc.backends.sampling import Launch
from hmmc.calibration.design import Design
from hmmc.calibration.outcome import Outcome, described
from hmmc.calibration.ranks import Truth, borrowed_truth, own_truth, rank_truth
from hmmc.calibration.replay import Replay
from hmmc.compiler.data.bind import bind
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.simulate.priors import draw_prior
from hmmc.compiler.simulate.series import Simulator, as_data
from hmmc.fit import Fit
from hmmc.fitting.posterior import Posterior
from hmmc.fitting.sample import sample_posterior
from hmmc.grammar.diagnostics import HmmcError

_RETRY_EFFORT = 2


class Case(NamedTuple):
    """A run's simulated data, and the seed to fit them with."""

    data: Data
    truth: Truth
    seed: int


class Experiment:
    """What the runs of one design share. A run's randomness comes from the seed and its number alone."""

    def __init__(self, design: Design) -> None:
        self._design, self._model = design, design.fitted.model.ir
        self._simulator, self._evaluator = Simulator(design.truth.model.ir), Evaluator(self._model)
        self._density: LogDensity | None = None

    def compile(self) -> None:
        """Fills the cache on disk, from which other workers then load."""
        if self._design.backend == "stan":
            from hmmc.backends.stan.build import build

            build(self._design.fitted.model.compile("stan"))
        with suppress(HmmcError):  # the first run will report it
            density = self._density_on(self.simulate(1).data)
            sampler, zero = NumPyroSampler(density), np.zeros(density.size)
            density.unconstrain(density.values(zero))
            scale = np.eye(density.size) if density.size <= DENSE_SIZE else np.ones(density.size)
            sampler.sample([Launch(zero, zero, 1e-3 * scale, 0, False, 0.8, 0)], 1, lambda _: None)

    def run(self, number: int) -> Replay:
        """Whatever goes wrong is the run's failure, so that one odd data set does not end a long job."""
        try:
            case = self.simulate(number)
        except Exception as error:
            return Replay(Outcome(number, failure=f"in simulating, {described(error)}"))
        given = case.data.table, case.truth.named, case.seed
        try:
            posterior, retried = self._fit(case)
            ranks = rank_truth(self._evaluator, case.data, case.truth, posterior, self._rng(number, 1))
        except Exception as error:
            return Replay(Outcome(number, failure=f"in fitting, {described(error)}"), *given)
        fit = Fit(self._design.fitted.model, case.data, posterior)
        return Replay(Outcome(number, ranks, retried, posterior.converged), *given, fit)

    def simulate(self, number: int) -> Case:
        source, fitted, rng = self._design.truth, self._design.fitted, self._rng(number, 0)
        model, seed = source.model.ir, int(rng.integers(2**31))
        values = draw_prior(model, source.template.encoding, rng)
        simulation = self._simulator.simulate(values, source.template, rng)
        data = as_data(model, source.template, simulation)
        truth = own_truth(model, data, values, simulation.states)
        if source is fitted:
            return Case(data, truth, seed)
        data = self._rebound(data)
        example = draw_prior(self._model, data.encoding, rng)
        return Case(data, borrowed_truth(self._model, data, truth.named, example), seed)

    def _rebound(self, simulated: Data) -> Data:
        """Another model's data, in the fitted model's table, which may have covariates that they lack."""
        template, known = self._design.fitted.template, self._model.layout.known
        table = template.table.copy()
        for header in {*self._design.fitted.headers, simulated.names.get(known or "")} & {*simulated.table}:
            table[header] = simulated.table[header].array
        return bind(self._model, table, template.encoding)

    def _fit(self, case: Case) -> tuple[Posterior, bool]:
        """The posterior, and whether it took a second try. If that fails, the first one's draws stand."""
        design, density = self._design, self._density_on(case.data)

        def sample(effort: int) -> Posterior:
            return sample_posterior(
                self._model,
                case.data,
                backend=design.backend,
                chains=design.chains,
                draws=design.draws,
                seed=case.seed,
                progress=False,
                density=density,
                effort=effort,
            )

        posterior = sample(1)
        if posterior.converged:
            return posterior, False
        with suppress(HmmcError):
            posterior = sample(_RETRY_EFFORT)
        return posterior, True

    def _density_on(self, data: Data) -> LogDensity:
        if self._density is None:
            self._density = LogDensity(self._model, data)
        return self._density.with_data(data)

    def _rng(self, number: int, use: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._design.seed, spawn_key=(number, use)))
