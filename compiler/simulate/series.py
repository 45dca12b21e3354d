"""Simulating states and observations into a template, and handing them back as data or as a table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmc.compiler.data.bound import Data
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.ir import Model, Values
from hmmc.compiler.simulate.canvas import TOO_WIDE, Canvas, prepare_canvas
from hmmc.compiler.simulate.draws import Law, draw
from hmmc.compiler.simulate.outputs import Simulation, as_data, as_table
from hmmc.compiler.simulate.paths import FOREVER, Walk
from hmmc.compiler.simulate.rowwise import RowDrawer
from hmmc.grammar.diagnostics import HmmcError

__all__ = ["Simulation", "Simulator", "as_data", "as_table", "simulate"]


def simulate(
    model: Model,
    values: Values,
    data: Data,
    rng: np.random.Generator,
    given: NDArray[Any] | None = None,
    lag_start: Mapping[str, ArrayLike] | None = None,
) -> Simulation:
    """One call of a new `Simulator`."""
    return Simulator(model).simulate(values, data, rng, given, lag_start)


class Simulator:
    """Holds what depends on the model alone, for callers that simulate many times."""

    def __init__(self, model: Model) -> None:
        self.model, self._evaluator = model, Evaluator(model)
        self._densities = [[emission.in_state(k) for k in range(model.K)] for emission in model.emissions]
        self._durations = tuple(map(model.duration_in, range(model.K))) if model.durations else ()
        observed = {column.source for column in model.observed}
        self._fed = frozenset(column for column in model.features if column.source in observed)

    def simulate(
        self,
        values: Values,
        data: Data,
        rng: np.random.Generator,
        given: NDArray[Any] | None = None,
        lag_start: Mapping[str, ArrayLike] | None = None,
    ) -> Simulation:
        """States and observations for the rows of `data`, at one set of parameter values.

        `given` has a state for each row that is to keep it, along with its observations, and -1 for each
        row to simulate. Those go on from the row before, in a stay that may be under way.

        A row too early for its term's lags is not drawn. It takes its column's `lag_start`, which is a
        number or one per such row, or else the template's own value. So does a row whose lag falls in a gap
        of the template: the likelihood leaves such terms out, so they must not depend on the parameters.
        """
        canvas = prepare_canvas(self.model, data, given, lag_start or {})
        walk = Walk(self._evaluator, self._durations, values, canvas.arrays, data.starts, canvas.states, rng)
        everything = list(range(len(self.model.emissions)))
        remaining = np.full(data.T, -1)
        with explained():
            if self._fed.isdisjoint(self.model.transition_features):
                steps = np.fromiter(
                    chain.from_iterable(walk.steps(lazily=False)), np.int64, 2 * len(walk.free)
                )
                canvas.states[walk.free], remaining[walk.free] = steps[0::2], steps[1::2]
                slow = [i for i in everything if not self._fed.isdisjoint(self.model.emissions[i].features)]
                for position in sorted(set(everything) - set(slow)):
                    self._draw_all(position, values, canvas, rng)
                rows: Iterator[int] = iter(np.flatnonzero(canvas.drawn[slow].any(axis=0)).tolist())
            else:
                slow, rows = everything, self._walked(walk, canvas, remaining)
            if slow:
                self._draw_by_row(slow, rows, values, canvas, rng)
        remaining[remaining > FOREVER // 2] = -1
        return Simulation(canvas.states, remaining if self._durations else None, canvas.finished())

    def _draw_all(self, position: int, values: Values, canvas: Canvas, rng: np.random.Generator) -> None:
        emission = self.model.emissions[position]
        for state, density in enumerate(self._densities[position]):
            rows = np.flatnonzero(canvas.drawn[position] & (canvas.states == state))
            if len(rows):
                arrays = {column.name: canvas.arrays[column.name][rows] for column in emission.features}
                law = Law.at_rows(density, self._evaluator, values, arrays, len(rows))
                canvas.write(position, rows, draw(self._evaluator, law, rng))

    def _walked(self, walk: Walk, canvas: Canvas, remaining: NDArray[Any]) -> Iterator[int]:
        """Every row to draw, each once its state is known, where moves depend on what was observed."""
        fed = [column for column in self.model.transition_features if column in self._fed]
        steps = walk.steps(lazily=True)
        for t in np.flatnonzero(canvas.drawn.any(axis=0) | (canvas.states < 0)).tolist():
            if canvas.states[t] < 0:
                canvas.feed(fed, t)
                canvas.states[t], remaining[t] = next(steps)
            yield t

    def _draw_by_row(
        self,
        positions: list[int],
        rows: Iterator[int],
        values: Values,
        canvas: Canvas,
        rng: np.random.Generator,
    ) -> None:
        drawer = RowDrawer(self._evaluator, values, canvas.arrays, self._fed, len(canvas.states), rng)
        samplers = {i: [drawer.sampler(density) for density in self._densities[i]] for i in positions}
        fed = {i: [c for c in self.model.emissions[i].features if c in self._fed] for i in positions}
        for t in rows:
            for position in positions:
                if canvas.drawn[position, t]:
                    canvas.feed(fed[position], t)
                    canvas.write(position, t, samplers[position][canvas.states[t]](t))


@contextmanager
def explained() -> Iterator[None]:
    """Values that overflow are found afterwards, unless they first reach a sampler that refuses them."""
    try:
        with np.errstate(all="ignore"):
            yield
    except HmmcError:
        raise
    except (ValueError, OverflowError) as error:
        raise HmmcError(f"a density's arguments left their domain ({error}). {TOO_WIDE}") from error
