"""Turns a guessed path of states into parameters, and parameters back into a path."""

from collections.abc import Iterable, Iterator

import numpy as np

from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import Chain, build_chain
from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Model, Parameter, Values
from hmmc.compiler.symbols import refs_in
from hmmc.fitting.matching import Target, match
from hmmc.fitting.partitions import Path
from hmmc.fitting.ranges import Ranges
from hmmc.fitting.targets import (
    chain_targets,
    density_targets,
    emission_samples,
    move_shares,
    prior_targets,
    separating_targets,
    stay_samples,
)


class Starter:
    """Parameters of which a path says nothing stay near the middle of their priors.

    So does a state with no rows if `prior` is set. Without priors it would never win any back, so it
    starts as a description of all the rows.
    """

    def __init__(self, model: Model, data: Data, prior: bool) -> None:
        self.model, self.data, self._prior = model, data, prior
        self.evaluator = Evaluator(model)
        self.ranges = Ranges(model, data.encoding)
        self.typical = self.ranges.typical()
        self._constants = {c.ident: np.asarray(c.value, dtype=float) for c in model.constants}
        self._effects = {p.ident for p in model.parameters if p.random_effect}
        self._fixed = {p.ident for p in model.parameters} - self._effects
        self._governed = [p for p in reversed(model.parameters) if hyperparameters(p)]

    def values(self, path: Path, tight: bool = False) -> Values:
        """With `tight`, a state whose rows are tied starts all but collapsed on them."""
        model, data, loan = self.model, self.data, 1e-4 if tight else 1.0
        samples = [*emission_samples(model, data, path, self._prior, loan), *stay_samples(model, data, path)]
        values = self.typical | self._constants
        targets = [target for sample in samples for target in density_targets(sample, data, values)]
        values, settled = self._match([*targets, *chain_targets(model, data, path)], values, self._fixed)
        if self._effects:
            values, effects = self._match(targets, values, self._effects)
            settled |= effects
        if any(emission.features for emission in model.emissions):
            net = [target for sample in samples for target in density_targets(sample, data, values, net=True)]
            values, _ = self._match([target for target in net if target.is_plain], values, self._fixed)
        for parameter in self._governed:
            if parameter.ident in settled:
                values, more = self._match(prior_targets(parameter, values), values, self._fixed - settled)
                settled |= more
        return self._parameters(values)

    def separated(self, values: Values, path: Path) -> Iterator[Values]:
        """The values, each time with one move that the path seldom makes confined by a covariate."""
        known = values | self._constants
        for target in separating_targets(self.model, self.data, path, known):
            yield self._parameters(self._match([target], known, self._fixed)[0])

    def chain(self, values: Values) -> Chain:
        return build_chain(self.evaluator, values, self.data)

    def path(self, values: Values, rng: np.random.Generator) -> Path:
        """A draw of the states given the data. Followed by `values`, it is a step of stochastic EM."""
        return recursions.sample_paths(self.chain(values), rng, 1)[0].astype(np.int64)

    def tidied(self, path: Path) -> Path:
        """The likeliest path of a Markov chain fitted to this one.

        A partition flickers where states overlap, which cuts stays short. A law of stays fitted to those
        pieces can hold on to them, whereas geometric stays let them join up.
        """
        K, data = self.model.K, self.data
        allowed = np.array(self.model.allowed) | np.eye(K, dtype=bool)
        for _ in range(2):
            log_density = self.evaluator.log_density(self.values(path), data)
            shares = move_shares(path, data, allowed)[:, :, None]
            chain = Chain(np.full((K, 1), 1 / K), shares, log_density, data.starts)
            if recursions.first_impossible_row(chain) is None:
                path = recursions.viterbi(chain).astype(np.int64)
        return path

    def _parameters(self, values: Values) -> Values:
        return {parameter.ident: values[parameter.ident] for parameter in self.model.parameters}

    def _match(self, targets: Iterable[Target], values: Values, free: set[str]) -> tuple[Values, set[str]]:
        return match(list(targets), values, free, self.ranges.admit)


def hyperparameters(parameter: Parameter) -> set[str]:
    """The arrays on which a parameter's prior depends."""
    priors = [
        factor for prior in parameter.priors for factor in (prior if isinstance(prior, tuple) else [prior])
    ]
    return {ref.ident for ref in refs_in(tuple(prior.parts for prior in priors))}
