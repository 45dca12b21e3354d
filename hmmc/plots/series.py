"""Pictures along time. A long series is cut into bins of about a pixel, so it stays legible and quick."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hmmc.answers import tables
from hmmc.answers.decoding import best_chain
from hmmc.answers.ensemble import Array, Ensemble
from hmmc.answers.intervals import Interval
from hmmc.answers.replicates import observations
from hmmc.backends.numba import recursions
from hmmc.compiler.data.cells import label
from hmmc.fit import Fit
from hmmc.grammar.diagnostics import HmmcError
from hmmc.plots.style import FAINT, INK, Picture, panels, plain, state_colours, state_legend, state_name

_BINS = 1000
_SHADE = 0.35
_MARKED_SEQUENCES = 40
_ROWS_OVER_DRAWS = 10_000_000
_RECENT = 60  # rows shown before a forecast


@dataclass(frozen=True)
class _Timeline:
    """The steps that are shown, and the bins that they fall in."""

    ensemble: Ensemble
    edges: Array  # each bin's first step, then the end

    @classmethod
    def of(cls, ensemble: Ensemble, sequence: Any) -> "_Timeline":
        first, end = 0, ensemble.data.T
        if sequence is not None:
            first, end = ensemble.data.starts[_position(ensemble, sequence) :][:2]
        return cls(ensemble, np.unique(np.linspace(first, end, _BINS + 1).round().astype(int)))

    @property
    def is_binned(self) -> bool:
        return bool(self.edges[-1] - self.edges[0] > _BINS)

    def reduce(self, function: np.ufunc, steps: Array) -> Array:
        return function.reduceat(steps[..., : self.edges[-1]], self.edges[:-1], axis=-1)

    def mean(self, steps: Array) -> Array:
        return self.reduce(np.add, steps.astype(float)) / np.diff(self.edges)

    def band(self, panel: Axes, low: Array, high: Array, **style: Any) -> None:
        low, high = (np.append(side, side[-1]) for side in (low, high))
        panel.fill_between(self.edges - 0.5, low, high, step="post", linewidth=0, **style)

    def label(self, axes: list[Axes]) -> None:
        model, data = self.ensemble.model, self.ensemble.data
        inner = data.starts[(data.starts > self.edges[0]) & (data.starts < self.edges[-1])]
        for panel in axes:
            panel.set_xlim(self.edges[0] - 0.5, self.edges[-1] - 0.5)
            for start in inner if len(inner) < _MARKED_SEQUENCES else ():
                panel.axvline(start - 0.5, color=INK, linewidth=0.8)
        bottom = axes[-1]
        if 0 < len(inner) < _MARKED_SEQUENCES:
            middles = (data.starts[:-1] + data.starts[1:]) / 2
            bottom.set_xticks(
                middles, map(plain, _sequence_names(self.ensemble)), rotation=90 * (len(inner) > 9)
            )
            bottom.set_xlabel("sequence")
            return
        time = data.names[model.layout.time] if model.layout.time and not len(inner) else None

        def tick(x: float, _: int) -> str:
            if not self.edges[0] <= x < self.edges[-1] or data.rows[int(x)] < 0:
                return ""
            cell = data.table[time].iloc[data.rows[int(x)]] if time else f"{int(x) - self.edges[0] + 1:,}"
            return plain(label(cell).removesuffix(" 00:00:00"))

        steps = MaxNLocator(6, integer=True).tick_values(0, self.edges[-1] - self.edges[0])
        ticks = self.edges[0] + np.maximum(np.subtract(steps, int(not time)), 0)
        bottom.set_xticks(ticks[ticks < self.edges[-1]])
        bottom.xaxis.set_major_formatter(FuncFormatter(tick))
        bottom.set_xlabel(plain(time or ("step, over all sequences" if len(inner) else "step")))


def _sequence_names(ensemble: Ensemble) -> list[str]:
    names = tables.sequence_labels(ensemble.model, ensemble.data)
    return list(map(label, names.iloc[:, -1])) if names.shape[1] else ["1"]


def _position(ensemble: Ensemble, sequence: Any) -> int:
    names = _sequence_names(ensemble)
    if label(sequence) not in names:
        raise HmmcError(f"There is no sequence `{sequence}`. The first are: {', '.join(names[:8])}.")
    return names.index(label(sequence))


def states(fit: Fit, *, data: Any = None, sequence: Any = None) -> Picture:
    """The series, shaded by the most likely path. Where a pixel holds several rows, by each state's share."""
    ensemble = fit.ensemble(data)
    model, line = ensemble.model, _Timeline.of(ensemble, sequence)
    path = recursions.viterbi(best_chain(ensemble))
    tops = np.cumsum([np.zeros(len(line.edges) - 1), *(line.mean(path == k) for k in range(model.K))], axis=0)
    columns = observations(model, ensemble.data)
    figure, axes = panels(len(columns), 1, 2.6 if len(columns) == 1 else 1.8, sharex=True)
    for panel, column, (name, y) in zip(axes, model.observed, columns.items(), strict=False):
        for k, colour in enumerate(state_colours(model.K)):
            line.band(
                panel, *tops[k : k + 2], color=colour, alpha=_SHADE, transform=panel.get_xaxis_transform()
            )
        if line.is_binned:
            line.band(panel, line.reduce(np.fmin, y), line.reduce(np.fmax, y), color=INK, alpha=0.6)
        else:
            steps, joined = line.edges[:-1], len(np.unique(y)) > 8
            panel.plot(steps, y[steps], ".-" if joined else ".", color=INK, linewidth=0.6, markersize=2)
        if texts := ensemble.data.encoding.categories.get(column.source):
            panel.set_yticks(range(1, len(texts) + 1), map(plain, texts))
        panel.set_ylabel(plain(name))
    line.label(axes)
    state_legend(figure, model, alpha=_SHADE)
    return figure


def probabilities(fit: Fit, *, data: Any = None, sequence: Any = None, interval: float = 0.9) -> Picture:
    """Each state's smoothed probability, with a band for the parameters' uncertainty."""
    ensemble = fit.ensemble(data)
    model, line = ensemble.model, _Timeline.of(ensemble, sequence)
    best_chain(ensemble)
    some = ensemble.thinned(400).affordable(_ROWS_OVER_DRAWS, 40)
    draws = some.gather(lambda batch: line.mean(batch.by_draw(recursions.smooth(batch.chain()).smoothed)))
    low, high = np.quantile(draws, Interval.of(interval).ends, axis=0)
    figure, axes = panels(model.K, 1, 1.3, sharex=True)
    for k, (panel, colour) in enumerate(zip(axes, state_colours(model.K), strict=False)):
        line.band(panel, low[k], high[k], color=colour, alpha=_SHADE)
        panel.stairs(draws[:, k].mean(0), line.edges - 0.5, baseline=None, color=colour)
        panel.set(ylim=(-0.04, 1.04), yticks=[0, 0.5, 1], ylabel=state_name(model, k))
    line.label(axes)
    return figure


def forecast(
    fit: Fit, *, horizon: int = 20, sequence: Any = None, future: Any = None, interval: float = 0.9
) -> Picture:
    """The end of one sequence, by default the first, with its forecast and the states' probabilities."""
    ensemble, model = fit.ensemble(), fit.model.ir
    position = 0 if sequence is None else _position(ensemble, sequence)
    ahead = fit.forecast(horizon, future=future, interval=interval).iloc[position * horizon :][:horizon]
    first, end = fit.data.starts[position : position + 2]
    past = np.arange(max(first, end - max(_RECENT, 2 * horizon)), end)
    columns = {n: y for n, y in observations(model, fit.data).items() if f"{n}_mean" in ahead}
    figure, (chances, *axes) = panels(len(columns) + 1, 1, 1.8, sharex=True)
    for panel, (name, y) in zip(axes, columns.items(), strict=False):
        panel.plot(past - end + 1, y[past], ".-", color=INK, linewidth=0.6, markersize=3)
        low, high = (ahead[f"{name}_{side}"] for side in Interval.of(interval).names)
        panel.vlines(ahead["h"], low, high, color=FAINT, linewidth=2)
        panel.plot(ahead["h"], ahead[f"{name}_mean"], ".", color=INK)
        panel.set_ylabel(plain(name))
    so_far = recursions.smooth(best_chain(ensemble)).smoothed[:, past]
    shares = np.c_[so_far, ahead[[f"prob_{state}" for state in model.states]].to_numpy().T]
    for share, top, colour in zip(shares, shares.cumsum(0), state_colours(model.K), strict=True):
        chances.bar(np.r_[past - end + 1, ahead["h"]], share, 1, top - share, color=colour)
    chances.axvline(0.5, color=INK, linewidth=0.8)
    chances.set(ylim=(0, 1), ylabel="probability")
    [chances, *axes][-1].set_xlabel("steps ahead")
    state_legend(figure, model)
    return figure
