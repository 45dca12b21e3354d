"""Equally weighted parameter values on one table: what every answer starts from.

A posterior gives many values, and an optimum or a model with no free parameter gives one. Work goes
through them in batches, so nothing ever holds draws x rows x states.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hmmc.answers.levels import at_centre
from hmmc.backends.cores import available_cores
from hmmc.backends.numba import recursions
from hmmc.backends.numba.chain import Chain, build_chain
from hmmc.compiler.data.bound import Data, Encoding
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Model, Values
from hmmc.compiler.simulate.priors import extend_levels
from hmmc.compiler.stays import Stays
from hmmc.fitting.draws import flatten, take

Array: TypeAlias = NDArray[Any]
_Result = TypeVar("_Result")

_BATCH_NUMBERS = 2**19  # in the transition matrices of one batch
_WORKING_BYTES = 600e6  # for all threads together
_POPULATION_DRAWS = 400  # of a new level, where the other parameters have one value


@dataclass(frozen=True, eq=False)
class Ensemble:
    evaluator: Evaluator
    data: Data
    values: Values  # every array starts with the axis of draws
    best: Values  # the best mode

    @classmethod
    def of(cls, model: Model, data: Data, values: Values, best: Values) -> Self:
        """`values` may have any leading axes, or none."""
        return cls(Evaluator(model), data, flatten(model, values), best)

    @property
    def model(self) -> Model:
        return self.evaluator.model

    @property
    def size(self) -> int:
        return next((len(array) for array in self.values.values()), 1)

    def take(self, draws: slice | Array) -> Self:
        return replace(self, values=take(self.values, draws))

    def spaced(self, n: int) -> Array:
        return evenly_spaced(self.size, n)

    def thinned(self, most: int) -> Self:
        return self if self.size <= most else self.take(self.spaced(most))

    def affordable(self, rows: int = 40_000_000, fewest: int = 400) -> Self:
        """As many draws as make that many rows in all, but at least the `fewest`.

        An average over 400 draws is as precise as the sampler is asked to make any.
        """
        return self.thinned(max(rows // self.data.T, fewest))

    def on(self, data: Data, rng: np.random.Generator) -> Self:
        """On other data, whose new levels each draw takes from its own population."""
        return replace(self.with_levels(data.encoding, rng), data=data)

    def with_levels(self, encoding: Encoding, rng: np.random.Generator) -> Self:
        """The best mode has the new levels at the centre of their population."""
        if encoding.levels == self.data.encoding.levels:
            return self
        values = self.values if self.size > 1 else take(self.values, self.spaced(_POPULATION_DRAWS))
        values = extend_levels(self.model, values, encoding, rng)
        return replace(self, values=values, best=at_centre(self.model, self.best, encoding))

    def chain(self) -> Chain:
        """One chain with the table's sequences once for each draw, which shares the cost of a call."""
        if self.size == 1:
            return build_chain(self.evaluator, take(self.values, 0), self.data)
        return _end_to_end(build_chain(self.evaluator, self.values, self.data), self.size)

    def by_draw(self, rows: Array) -> Array:
        """A (K, draws x rows) result of `chain` as (draws, K, rows)."""
        return np.moveaxis(rows.reshape(len(rows), self.size, -1), 1, 0)

    def log_likelihoods(self) -> Array:
        """(draws, sequences)."""
        return self.gather(lambda batch: recursions.log_likelihood(batch.chain()).reshape(batch.size, -1))

    def map(self, job: Callable[[Self], _Result]) -> Iterator[_Result]:
        """`job` of each batch of draws, in order, on as many cores as memory allows."""
        K, T = self.model.K, self.data.T
        step = max(1, _BATCH_NUMBERS // (max(K, 3) ** 2 * T))
        batches = (self.take(slice(first, first + step)) for first in range(0, self.size, step))
        numbers = T * (10 * K + 5 + 4 * K**2 * bool(self.model.transition_features))  # at worst, for a thread
        threads = min(available_cores(), int(_WORKING_BYTES / (8 * numbers)))
        if threads < 2 or self.size <= step:
            yield from map(job, batches)
            return
        self.evaluator.prepare(self.data)
        with ThreadPoolExecutor(threads, "hmmc-answers") as pool:
            running: deque[Future[_Result]] = deque()
            for batch in batches:
                running.append(pool.submit(job, batch))
                if len(running) > threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def total(self, job: Callable[[Self], list[Array]]) -> list[Array]:
        """The sums of the arrays that `job` makes afresh for each batch."""
        results = self.map(job)
        totals = next(results)
        for parts in results:
            for total, part in zip(totals, parts, strict=True):
                total += part
            del parts
        return totals

    def gather(self, job: Callable[[Self], Array]) -> Array:
        """The results of `job`, which start with the axis of draws, joined along it."""
        results = self.map(job)
        first = next(results)
        whole, done = np.empty((self.size, *first.shape[1:]), first.dtype), len(first)
        whole[:done] = first
        for part in results:
            whole[done : done + len(part)] = part
            done += len(part)
        return whole


def evenly_spaced(length: int, n: int) -> Array:
    """n positions among `length`, which repeat if those are fewer."""
    return (2 * np.arange(n) + 1) * length // (2 * n)


def portion(data: Data, rows: Array) -> Data:
    """Only these rows, which are in order. A sequence that has none of them is gone."""

    def kept(arrays: dict[str, Array]) -> dict[str, Array]:
        return {name: array[rows] for name, array in arrays.items()}

    return replace(
        data,
        arrays=kept(data.arrays),
        scored=kept(data.scored),
        present=kept(data.present),
        starts=np.unique(np.searchsorted(rows, data.starts)),
        possible=None if data.possible is None else data.possible[:, rows],
        rows=data.rows[rows],
    )


def _end_to_end(chain: Chain, n: int) -> Chain:
    """`chain`'s arrays may start with an axis of n draws."""
    K, T = chain.log_density.shape[-2:]

    def joined(array: Array, *shape: int) -> Array:
        return np.moveaxis(np.broadcast_to(array, (n, *shape)), 0, -2).reshape(*shape[:-1], -1)

    transition, stays, offsets = chain.transition, chain.stays, np.arange(n)[:, None]
    if stays is not None:
        # `Stays` has one chance of repeating for a whole chain, so each draw's goes into its matrix.
        repeat, leave = stays.repeat[..., None, None], stays.leave[..., None, None]
        transition = transition * leave + np.eye(K)[:, :, None] * repeat
        *_, runs, width = stays.laws.shape
        laws = np.broadcast_to(stays.laws, (n, K, runs, width)).swapaxes(0, 1).reshape(K, -1, width)
        stays = Stays(
            laws, (offsets * runs + stays.law_of_row).ravel(), np.zeros(K), np.ones(K), stays.equilibrium
        )
    return Chain(
        joined(chain.initial, K, len(chain.starts) - 1),
        joined(transition, K, K, T),
        joined(chain.log_density, K, T),
        np.append(offsets * T + chain.starts[:-1], n * T),
        stays,
    )
