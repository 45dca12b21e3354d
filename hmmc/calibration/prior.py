"""Prior predictive pictures: the data that a model expects before it has seen any."""

import logging
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model
from hmmc.compiler.simulate.priors import draw_prior
from hmmc.compiler.simulate.series import Simulation, Simulator
from hmmc.compiler.symbols import Column
from hmmc.grammar.diagnostics import HmmcError
from hmmc.plots.style import FAINT, INK, Picture, panels, plain, state_colours, state_legend

_EXAMPLES = 3  # series that are shown one by one
_ROWS = 500  # of each of those
_LEVELS = np.linspace(0, 1, 201)


def plot_prior(model: Model, template: Data, n: int, rng: np.random.Generator) -> Picture:
    """A row for each column: a few series coloured by state, then the distribution in each of n data sets."""
    simulations = _simulations(model, template, n, rng)
    examples, width = simulations[:_EXAMPLES], min(len(simulations), _EXAMPLES) + 1
    figure, axes = panels(width * len(model.observed), width, 2.3)
    rows = [axes[first : first + width] for first in range(0, len(axes), width)]
    for column, (*singles, together) in zip(model.observed, rows, strict=False):
        present, header = template.present[column.name], plain(template.names[column.source])
        for panel, example in zip(singles, examples, strict=True):
            _series(panel, model, np.where(present, example.observed[column.name], np.nan), example.states)
        singles[0].set_ylabel(header)
        simulated = [each.observed[column.name][present] for each in simulations]
        _distributions(together, simulated, _own_values(template, column))
        together.set_xlabel(header)
    for number, panel in enumerate(rows[0][:-1], 1):
        panel.set_title(f"data set {number}", fontsize="medium")
    rows[0][-1].set_title(f"ECDFs of {len(simulations)}", fontsize="medium")
    if len(rows) < len(model.observed):
        figure.suptitle(f"The first {len(rows)} of {len(model.observed)} columns", fontsize="medium")
    state_legend(figure, model)
    return figure


def _simulations(model: Model, template: Data, n: int, rng: np.random.Generator) -> list[Simulation]:
    """Those that overflow are counted aloud, since that says much about the priors."""
    simulator, done, errors = Simulator(model), [], []
    for _ in range(n):
        values = draw_prior(model, template.encoding, rng)
        try:
            done.append(simulator.simulate(values, template, rng))
        except HmmcError as error:
            errors.append(error)
    if not done:
        raise errors[0]
    if errors:
        logging.getLogger("hmmc").warning("warning: %d of %d data sets failed: %s", len(errors), n, errors[0])
    return done


def _own_values(template: Data, column: Column) -> NDArray[Any] | None:
    """The user's observations, if the template has any."""
    header = template.names[column.source]
    if header not in template.table or template.table[header].isna().all():
        return None
    return template.arrays[column.name][template.present[column.name]]


def _series(panel: Axes, model: Model, y: NDArray[Any], states: NDArray[Any]) -> None:
    y, colours = y[:_ROWS], state_colours(model.K)
    steps = np.arange(1, len(y) + 1)
    panel.plot(steps, y, color=FAINT, linewidth=0.4, alpha=0.6, zorder=1)
    panel.scatter(steps, y, s=6, c=[colours[state] for state in states[:_ROWS]], linewidths=0, zorder=2)
    panel.set_xlabel("row")


def _distributions(panel: Axes, simulated: list[NDArray[Any]], own: NDArray[Any] | None) -> None:
    """The axis spans the bulk of most data sets, or one wild set would flatten all the others."""
    curves = np.array([np.nanquantile(y, _LEVELS, method="inverted_cdf") for y in simulated])
    panel.plot(curves.T, _LEVELS, color=FAINT, linewidth=0.6, alpha=0.6)
    low, high = np.quantile(curves[:, 4], 0.1), np.quantile(curves[:, -5], 0.9)
    if own is not None:
        panel.plot(np.quantile(own, _LEVELS, method="inverted_cdf"), _LEVELS, color=INK, label="your data")
        panel.legend(loc="lower right", fontsize="small", handlelength=1)
        low, high = min(low, own.min()), max(high, own.max())
    margin = 0.05 * (high - low) or 0.5
    panel.set_xlim(low - margin, high + margin)
