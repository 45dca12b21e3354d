"""Pictures of the fitted laws: of observations, of moves and of stays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hmmc.answers.decoding import best_chain
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.intervals import Interval
from hmmc.backends.numba import recursions
from hmmc.compiler import formula
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Emission, Model
from hmmc.compiler.laws import column_at
from hmmc.compiler.stays import log_stay
from hmmc.compiler.symbols import Column
from hmmc.fit import Fit
from hmmc.grammar.diagnostics import HmmcError
from hmmc.plots.bins import Bins
from hmmc.plots.style import INK, MOST_PANELS, Picture, panels, plain, state_colours, state_legend, state_name

_SAMPLED_ROWS = 300  # over which a law that follows covariates is averaged
_OF_THE_CHAIN = ("transition", "stationary")
_HISTOGRAM = "#d9d9d9"


def densities(fit: Fit) -> Picture:
    """Each column's histogram, under the states' densities at the best mode, weighted by their shares."""
    ensemble, model, data = fit.ensemble(), fit.model.ir, fit.data
    smoothed = recursions.smooth(best_chain(ensemble)).smoothed
    columns = [(emission, column) for emission in model.emissions for column in emission.columns]
    figure, axes = panels(len(columns), 3 if len(columns) > 4 else 2, 3)
    for panel, (emission, column) in zip(axes, columns, strict=False):
        rows = np.flatnonzero(data.scored[column.name])
        bins = Bins.of(emission, data, column)
        panel.stairs(bins.heights(data.arrays[column.name][rows]), bins.edges, fill=True, color=_HISTOGRAM)
        grid = bins.edges if bins.counts else np.linspace(bins.edges[0], bins.edges[-1], 201)
        curves = np.diff(_weighted_cdf(ensemble, emission, column, grid, smoothed, rows)) / np.diff(grid)
        middles, mark = (grid[1:] + grid[:-1]) / 2, "o" if bins.counts and len(grid) < 40 else ""
        for curve, colour in zip(curves, state_colours(model.K), strict=True):
            panel.plot(middles, curve, color=colour, marker=mark, markersize=4)
        total = panel.plot(middles, curves.sum(0), "--", color=INK, linewidth=1, label="all states")
        bins.label(panel)
    state_legend(figure, model, *total)
    return figure


def _some(rows: Array, varies: bool) -> Array:
    return rows[np.unique(np.linspace(0, len(rows) - 1, _SAMPLED_ROWS if varies else 1).astype(int))]


def _weighted_cdf(
    ensemble: Ensemble, emission: Emission, column: Column, grid: Array, smoothed: Array, rows: Array
) -> Array:
    """(K, grid): the chance of each state together with a value up to each point."""
    if not len(rows):
        return np.zeros((len(smoothed), len(grid)))
    some = _some(rows, bool(emission.features))
    arrays = {c.name: ensemble.data.arrays[c.name][some].repeat(len(grid)) for c in emission.features}
    counts = emission.densities[0].family.support.space == "integer"
    points = np.tile(np.floor(grid) if counts else grid, len(some))
    log_cdf = column_at(ensemble.evaluator, column, formula.log_cdf, points, ensemble.best, arrays)
    cdf = np.broadcast_to(np.exp(log_cdf), (len(smoothed), len(points))).reshape(len(smoothed), len(some), -1)
    weights = smoothed[:, some] + 1e-300
    weights *= smoothed[:, rows].mean(1, keepdims=True) / weights.sum(1, keepdims=True)
    return np.einsum("kr,krg->kg", weights, cdf)


def transitions(fit: Fit, *, at: Mapping[str, Any] | None = None) -> Picture:
    """The transition matrix, with any covariates `at` one value each, or else at their means."""
    model = fit.model.ir
    table = fit.predict("transition", at)
    if len(table) > model.K**2:
        raise HmmcError('One matrix needs one value of each covariate. For more, plot the "effects".')
    matrix = table["mean"].to_numpy().reshape(model.K, model.K)
    figure, (panel,) = panels(1, 1, 3.5)
    figure.colorbar(panel.imshow(matrix, cmap="Greys", vmin=0, vmax=1), label="probability")
    if model.K <= MOST_PANELS:
        for (i, j), chance in np.ndenumerate(matrix):
            text = f"{chance:.3f}" if model.K < 7 else f"{chance:.2f}".removeprefix("0")
            colour = "white" if chance > 0.55 else INK
            panel.text(j, i, text if model.allowed[i][j] else "-", ha="center", va="center", color=colour)
    ticks = range(0, model.K, 1 + model.K // (MOST_PANELS + 1))
    names = [plain(model.states[k]) for k in ticks]
    panel.set(xticks=ticks, yticks=ticks, xticklabels=names, yticklabels=names, xlabel="to", ylabel="from")
    panel.spines[:].set_visible(True)
    return figure


def stays(fit: Fit) -> Picture:
    """The lengths of the complete stays in drawn paths, under each state's law at the best mode."""
    ensemble, model = fit.ensemble(), fit.model.ir
    smoothed = recursions.smooth(best_chain(ensemble)).smoothed
    found = fit.stays(int(np.clip(2_000_000 // fit.data.T, 2, 100)))
    figure, axes = panels(model.K, 3, 2.6)
    for k, (panel, colour) in enumerate(zip(axes, state_colours(model.K), strict=False)):
        own = found[found["state"].astype(str) == model.states[k]]
        lengths = own.loc[~own["censored"], "length"].to_numpy()
        longest = max(int(1.3 * np.quantile(own["length"], 0.99)) if len(own) else 0, 8)
        edges = np.arange(0.5, longest + 1, 1 + longest // 25)
        heights = np.histogram(lengths, edges)[0] / max(len(lengths), 1) / np.diff(edges)
        panel.stairs(heights, edges, fill=True, color=colour, alpha=0.35)
        grid = np.unique(np.linspace(1, longest, 200).round())
        panel.plot(grid, _stay_law(ensemble, k, grid, smoothed), color=colour)
        panel.set(title=state_name(model, k), xlabel="rows in a stay", ylim=(0, None))
    axes[0].set_ylabel("probability")
    return figure


def _stay_law(ensemble: Ensemble, k: int, lengths: Array, smoothed: Array) -> Array:
    """Where covariates change it, it is averaged over the rows that follow one in the state."""
    model, data, evaluator = ensemble.model, ensemble.data, ensemble.evaluator
    features = model.duration_features if model.durations else model.transition_features
    some = _some(np.arange(data.T), bool(features))
    arrays = {column.name: data.arrays[column.name][some] for column in features}
    weights = smoothed[k, some - 1] * ~np.isin(some, data.starts) + 1e-300
    if model.durations:
        if (law := model.duration_in(k)) is None:
            return np.zeros(len(lengths))
        laws = np.exp(evaluator.at(log_stay, law, lengths[:, None, None], ensemble.best, arrays))[:, 0]
        return np.average(np.broadcast_to(laws, (len(lengths), len(some))), 1, weights)
    staying = (evaluator.transition(ensemble.best, arrays)[k, k] * weights).sum() / weights.sum()
    return (1 - staying) * staying ** (lengths - 1)


def numeric_covariates(data: Data, columns: tuple[Column, ...]) -> dict[str, Array]:
    """By name, a grid over the range of each covariate among `columns` that holds numbers."""
    grids = {}
    for column in columns:
        if not column.factor and column.equals is None:
            centre, scale = data.encoding.scales[column.source] if column.scaled else (0, 1)
            values = centre + scale * data.arrays[column.name][data.present[column.name]]
            few = np.unique(values)
            grids[column.source] = few if len(few) < 10 else np.linspace(few[0], few[-1], 60)
    return grids


def effects(
    fit: Fit, *, what: str = "transition", at: Mapping[str, Any] | None = None, interval: float = 0.9
) -> Picture:
    """What `predict` gives, along the first covariate of `at` or else along each numeric one in turn."""
    model = fit.model.ir
    if at is None:
        relevant = model.transition_features if what in _OF_THE_CHAIN else model.features
        cases = [{name: grid} for name, grid in numeric_covariates(fit.data, relevant).items()]
    else:
        cases = [dict(at)]
    if not cases or not cases[0] or any(np.size(grid) > 1 for grid in list(cases[0].values())[1:]):
        raise HmmcError(f'Give one covariate that "{what}" follows, as in `at={{"temp": grid}}`.')
    curves = [
        (next(iter(case)), title, rows)
        for case in cases
        for title, rows in _curves(model, fit.predict(what, case, interval=interval), what)
    ]
    figure, axes = panels(len(curves), 3, 2.6)
    colours, ends = dict(zip(model.states, state_colours(model.K), strict=True)), Interval.of(interval).names
    for panel, (name, title, rows) in zip(axes, curves, strict=False):
        for state, line in rows.groupby("to" if "to" in rows else "state", observed=True):
            colour = colours.get(str(state), INK)
            x = line[name] if line[name].dtype.kind in "fiu" else line[name].map(plain)
            panel.plot(x, line["mean"], color=colour, marker="o" if len(line) < 10 else "")
            panel.fill_between(x, *(line[end] for end in ends), color=colour, alpha=0.25, linewidth=0)
        panel.set(xlabel=plain(name), title=title)
    axes[0].set_ylabel("probability" if what in _OF_THE_CHAIN else plain(what))
    state_legend(figure, model)
    return figure


def _curves(model: Model, table: Any, what: str) -> list[tuple[str, Any]]:
    """The rows of each panel, under its title."""
    if "from" in table:
        moving = table[table["from"].astype(str) != table["to"].astype(str)]
        origins = moving.groupby("from", observed=True)
        return [(f"leaving {state_name(model, model.states.index(str(k)))}", rows) for k, rows in origins]
    if "entry" in table:
        return [(plain(f"{what}, {entry}"), rows) for entry, rows in table.groupby("entry", observed=True)]
    return [(plain(what), table)]
