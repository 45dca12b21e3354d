"""The numerical reading of a model: its start, its moves, its stays, its densities and its prior.

`compiler.laws` adds the moments, distribution functions and quantiles of what is observed.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hmmc.compiler import formula
from hmmc.compiler.data.bound import Data
from hmmc.compiler.equilibrium import equilibrium
from hmmc.compiler.ir import Axis, Density, Logit, Model, Parameter, Prior, Stationary, prior_at
from hmmc.compiler.numeric import NUMPY, Array, Library
from hmmc.compiler.reader import POINT, Arrays, Reader
from hmmc.compiler.scoring import Prepared, Scorer, count_rows, take_rows
from hmmc.compiler.symbols import MOVE, STATE

_BLOCK = 98_304  # numbers in each of NumPy's intermediate arrays, so that they stay in cache


class PreparedData(NamedTuple):
    """All that the log density needs of the data, as a tree of arrays that JAX can take as an argument."""

    emissions: tuple[Prepared, ...]
    possible: Array | None


class Evaluator(Reader):
    """Any axes that lead the arrays of `values` also lead the results that depend on them."""

    def __init__(self, model: Model, library: Library = NUMPY) -> None:
        super().__init__(model, library)
        self._prepared: WeakKeyDictionary[Data, PreparedData] = WeakKeyDictionary()

    @cached_property
    def _scorers(self) -> tuple[Scorer, ...]:
        return tuple(Scorer(self, emission) for emission in self.model.emissions)

    def prepare(self, data: Data) -> PreparedData:
        """Does what needs no parameter. It is kept while `data` lives, so its arrays must not change."""
        if data in self._prepared:
            return self._prepared[data]
        concrete = all(isinstance(a, np.ndarray) for a in (*data.arrays.values(), *data.scored.values()))
        library = NUMPY if concrete else self.library
        prepared = PreparedData(tuple(s.prepare(library, data) for s in self._scorers), data.possible)
        if concrete:
            self._prepared[data] = prepared
        return prepared

    def emission(self, position: int, values: Arrays, data: Data | PreparedData) -> Array:
        """(K, T): one emission's log density, which is 0 where it is not scored."""
        return self._score([position], values, self.prepare(data) if isinstance(data, Data) else data)

    def log_density(self, values: Arrays, data: Data | PreparedData) -> Array:
        """(K, T): the sum over the emissions, or -inf in a state that the `known` column rules out."""
        prepared = self.prepare(data) if isinstance(data, Data) else data
        total = self._score(range(len(self._scorers)), values, prepared)
        return total if prepared.possible is None else self.xp.where(prepared.possible, total, -np.inf)

    def _score(self, positions: Sequence[int], values: Arrays, prepared: PreparedData) -> Array:
        terms = [(self._scorers[i].bind(values), prepared.emissions[i]) for i in positions]
        shape = (*self.batch_shape(values), self.model.K, count_rows(terms[0][1]))
        if self.xp is not np:
            return self.xp.broadcast_to(sum(score(rows) for score, rows in terms), shape)
        total = np.empty(shape)
        step = max(_BLOCK // int(np.prod(shape[:-1])), 512)
        for start in range(0, shape[-1], step):
            block = slice(start, start + step)
            total[..., block] = reduce(np.add, (score(take_rows(rows, block)) for score, rows in terms))
        return total

    def transition(self, values: Arrays, arrays: Arrays) -> Array:
        """(K, K, 1 or T), where [from, to, t] is the move into row t."""
        link = self.model.transition
        if isinstance(link, Logit):
            return self._softmax(self.arg(link.log_odds, values, arrays))
        return self.xp.moveaxis(self.arg(link, values, arrays)[..., 0, :, :, :], -3, -1)

    def _softmax(self, log_odds: Array) -> Array:
        xp, moves, allowed = self.xp, self.model.moves, np.array(self.model.allowed)
        *batch, _, rows = log_odds.shape
        # Every entry reads a move's log odds, or the zero that follows them.
        source = np.full(allowed.shape, len(moves))
        for position, move in enumerate(moves):
            source[move] = position
        log_odds = xp.broadcast_to(log_odds, (*batch, len(moves), rows))
        logits = xp.concatenate([log_odds, xp.zeros((*batch, 1, rows))], axis=-2)[..., source, :]
        weights = xp.exp(logits - logits.max(-2, keepdims=True)) * allowed[:, :, None]
        return weights / (weights.sum(-2, keepdims=True) + ~allowed[:, :, None].any(1, keepdims=True))

    def initial(self, values: Arrays, data: Data) -> Array:
        """(K, 1 or S). Under `Stationary` with durations, it is the embedded chain's equilibrium."""
        first = data.starts[:-1]
        return self.initial_at(
            values, {c.name: data.arrays[c.name][first] for c in self.model.initial_features}
        )

    def initial_at(self, values: Arrays, arrays: Arrays) -> Array:
        """The same, for sequences that begin at each row of `arrays`."""
        if isinstance(self.model.initial, Stationary):
            return equilibrium(self.xp, self.transition(values, arrays), self.model.allowed)
        return self.xp.swapaxes(self.arg(self.model.initial, values, arrays)[..., 0, :, :], -1, -2)

    def derived(self, values: Arrays) -> dict[str, Array]:
        """The derived quantities by ident, shaped like parameters."""
        batch, found = self.batch_shape(values), {}
        for derived in self.model.derived:
            value = self.over(derived.expression, derived.axes, values)
            declared = (*batch, *(len(axis.labels) or 1 for axis in derived.axes + derived.event))
            found[derived.ident] = self.xp.broadcast_to(value, np.broadcast_shapes(value.shape, declared))
        return found

    def log_prior(self, values: Arrays) -> Array:
        """On the natural scale, at values within their domains.

        The constants that would renormalise `ordered` and the factors on a simplex are left out.
        """
        terms = (self.parameter_log_prior(parameter, values) for parameter in self.model.parameters)
        return sum(terms, self.xp.zeros(self.batch_shape(values)))

    def parameter_log_prior(self, parameter: Parameter, values: Arrays) -> Array:
        batch = self.batch_shape(values)
        total = self.xp.zeros(batch)
        value = self.xp.asarray(values[parameter.ident], dtype=float)
        for density, point, axes, padding in _prior_factors(parameter, value, len(batch)):
            if density.family.joint:
                args = [self.over(arg, axes, values) for arg in density.args]
                with np.errstate(all="ignore"):
                    term = density.family.joint.log_density(self.xp, self.library.special, point, *args)
            else:
                term = self.over(formula.log_density(density, POINT), axes, values, point, padding)
                term = self.xp.broadcast_to(term, point.shape)
            total = total + term.reshape((*batch, -1)).sum(-1)
        return total


def _prior_factors(
    parameter: Parameter, value: Array, batch: int
) -> Iterator[tuple[Density, Array, tuple[Axis, ...], int]]:
    """Each density, with the entries it covers, their axes and how many dimensions follow those."""
    for prior, point, position in prior_blocks(parameter, value, batch):
        if parameter.mask is not None and point.shape[-1] < 2:
            continue
        axes = parameter.axes if position is None else parameter.axes[1:]
        if position is not None and parameter.axes[0].kind in ("state", "from", "move"):
            prior = prior_at(prior, MOVE if parameter.axes[0].kind == "move" else STATE, position)
        if isinstance(prior, tuple):
            yield from ((factor, point[..., entry], axes, 0) for entry, factor in enumerate(prior))
        else:
            yield prior, point, axes, len(parameter.event)


def prior_blocks(parameter: Parameter, array: Array, batch: int) -> Iterator[tuple[Prior, Array, int | None]]:
    """Each prior, its part of `array`, and that part's position on the first axis unless it is the whole."""
    if len(parameter.priors) == 1 and parameter.mask is None:
        yield parameter.priors[0], array, None
        return
    for position in range(array.shape[batch]):
        block = array[(slice(None),) * batch + (position, ...)]
        if parameter.mask is not None:
            block = block[..., np.flatnonzero(parameter.mask[position])]
        yield parameter.priors[position % len(parameter.priors)], block, position
