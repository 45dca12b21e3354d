"""Pictures that test a fit: residuals, the data beside replicates of them, and the chains."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from hmmc.answers.ensemble import Array
from hmmc.answers.paths import stay_table
from hmmc.answers.replicates import USUAL_STATISTICS, observations
from hmmc.answers.residuals import pseudo_residuals
from hmmc.compiler.families.circular import wrap
from hmmc.compiler.naming import by_name
from hmmc.fit import Fit, random_stream
from hmmc.fitting.optimum import Optimum
from hmmc.grammar.diagnostics import HmmcError, near_spelling
from hmmc.plots.bins import Bins
from hmmc.plots.style import FAINT, INK, Picture, panels, plain, state_colours, state_name

_LAGS = 30
_POINTS = 1000
_REPLICATED_ROWS = 5_000_000
_CHAINS = ("#111111", "#5b3c88", "#8c8c8c", "#8a5a2b")  # none of them a state's colour


def residuals(fit: Fit, *, data: Any = None) -> Picture:
    """For each column, the pseudo-residuals' normal Q-Q plot and their autocorrelation within sequences."""
    rng = random_stream(1)
    ensemble = fit.ensemble(data, rng)
    columns, starts = pseudo_residuals(ensemble, rng), ensemble.data.starts
    sequence = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    figure, axes = panels(2 * len(columns), 2, 2.8)
    for left, right, (name, z) in zip(axes[::2], axes[1::2], columns.items(), strict=False):
        ordered = np.sort(z[~np.isnan(z)])
        expected = ndtri((np.arange(len(ordered)) + 0.5) / max(len(ordered), 1))
        shown = np.arange(len(ordered))
        if len(ordered) > _POINTS:
            shown = np.intersect1d(shown, np.searchsorted(expected, np.linspace(-6, 6, _POINTS)))
        left.axline((0, 0), slope=1, color=FAINT, linewidth=1)
        left.plot(expected[shown], ordered[shown], ".", color=INK, markersize=3)
        left.set(xlabel="normal quantile", ylabel=f"residual of {plain(name)}")
        lags, correlations, pairs = _autocorrelation(z, sequence)
        right.fill_between(
            lags, *(side / np.sqrt(pairs) for side in (-1.96, 1.96)), color=FAINT, alpha=0.3, linewidth=0
        )
        right.vlines(lags, 0, correlations, color=INK)
        right.set(xlabel="lag", ylabel="autocorrelation")
    return figure


def _autocorrelation(z: Array, sequence: Array) -> Array:
    """Rows of lags, correlations, and the numbers of pairs behind them."""
    found = []
    for lag in range(1, _LAGS + 1):
        kept = (sequence[lag:] == sequence[:-lag]) & ~np.isnan(z[lag:] + z[:-lag])
        if kept.sum() > 4:
            found.append((lag, np.corrcoef(z[lag:][kept], z[:-lag][kept])[0, 1], kept.sum()))
    return np.reshape(found, (-1, 3)).T


def _affordable(fit: Fit, n: int) -> int:
    return int(np.clip(_REPLICATED_ROWS // fit.data.T, min(n, 10), n))


def predictive(fit: Fit, *, style: str = "density", n: int = 50) -> Picture:
    """The data (black) beside replicates (grey), as a "density", a "cdf" or a "box" plot."""
    styles: dict[str, Callable[[Axes, Bins, Array, int], None]] = {
        "density": _density,
        "cdf": _cdf,
        "box": _box,
    }
    if style not in styles:
        raise HmmcError(f"`style` is one of {', '.join(map(repr, styles))}, not {style!r}.")
    model = fit.model.ir
    bins = [
        Bins.of(emission, fit.data, column) for emission in model.emissions for column in emission.columns
    ]
    figure, axes = panels(len(bins), 3 if len(bins) > 4 else 2, 3)

    def draw(columns: Mapping[str, Array], number: int) -> None:
        for panel, each in zip(axes, bins, strict=False):
            y = columns[each.name]
            styles[style](panel, each, y[~np.isnan(y)], number)

    n = _affordable(fit, min(n, 12) if style == "box" else n)
    for number, replicate in enumerate(fit.replicates(n), 1):
        draw(replicate.observed, number)
    draw(observations(model, fit.data), 0)
    return figure


def _line(number: int, colour: Any = INK) -> dict[str, Any]:
    """Number 0 is the data."""
    return {"color": FAINT, "linewidth": 0.6, "alpha": 0.6} if number else {"color": colour, "linewidth": 1.8}


def _density(panel: Axes, bins: Bins, y: Array, number: int) -> None:
    panel.plot((bins.edges[1:] + bins.edges[:-1]) / 2, bins.heights(y), **_line(number))
    if not number:
        bins.label(panel)


def _cdf(panel: Axes, bins: Bins, y: Array, number: int) -> None:
    _distribution(panel, y, np.linspace(bins.edges[0], bins.edges[-1], 300), _line(number))
    panel.set(xlabel=plain(bins.name), ylabel="share at or below")


def _distribution(panel: Axes, y: Array, grid: Array, style: Mapping[str, Any]) -> None:
    if len(y):
        panel.step(grid, np.searchsorted(np.sort(y), grid, side="right") / len(y), where="post", **style)


def _box(panel: Axes, bins: Bins, y: Array, number: int) -> None:
    """The whiskers reach the extremes."""
    line = {"color": FAINT if number else INK}
    parts: dict[str, Any] = dict.fromkeys(("boxprops", "whiskerprops", "capprops", "medianprops"), line)
    panel.boxplot(y, positions=[number], widths=0.6, whis=(0, 100), manage_ticks=False, **parts)
    panel.set(xticks=[0], xticklabels=["data"], ylabel=plain(bins.name))


def statistics(
    fit: Fit, *, functions: Mapping[str, Callable[..., Any]] | None = None, n: int = 200
) -> Picture:
    """Statistics of the data (black) among those of replicates. Exactly two are drawn against each other."""
    functions = functions or USUAL_STATISTICS
    table = fit.statistics(functions, n=_affordable(fit, n))
    if len(functions) == 2:
        columns = table.groupby("column", sort=False)
        figure, axes = panels(len(columns), 3, 3)
        for panel, (title, rows) in zip(axes, columns, strict=False):
            x, y = (rows[rows["statistic"] == name] for name in functions)
            panel.plot(x["replicated"], y["replicated"], ".", color=FAINT)
            panel.plot(x["observed"].iloc[0], y["observed"].iloc[0], "o", color=INK)
            across, up = map(plain, functions)
            panel.set(title=plain(title), xlabel=across, ylabel=up)
        return figure
    cells = table.groupby(["column", "statistic"], sort=False)
    figure, axes = panels(len(cells), min(len(functions), 5) if len(functions) > 1 else 3, 2)
    for panel, ((column, name), rows) in zip(axes, cells, strict=False):
        values = rows["replicated"].to_numpy(float)
        panel.hist(values[np.isfinite(values)], 20, color=FAINT, alpha=0.6)
        panel.axvline(rows["observed"].iloc[0], color=INK, linewidth=1.8)
        panel.set(xlabel=f"{plain(name)}\nof {plain(column)}", yticks=[])
    return figure


def predictive_stays(fit: Fit, *, n: int = 30) -> Picture:
    """The lengths of stays in paths drawn given the data (coloured), beside those of replicates (grey)."""
    model, n = fit.model.ir, _affordable(fit, n)
    given = fit.stays(n)
    replicated = stay_table(model, fit.data, (replicate.states for replicate in fit.replicates(n)))
    grid = np.unique(np.geomspace(1, max(given["length"].max(), replicated["length"].max(), 2), 200).round())
    figure, axes = panels(model.K, 3, 2.6)
    for k, (panel, colour) in enumerate(zip(axes, state_colours(model.K), strict=False)):
        drawn, own = (table[table["state"].astype(str) == model.states[k]] for table in (replicated, given))
        for _, rows in drawn.groupby("path"):
            _distribution(panel, rows["length"].to_numpy(), grid, _line(1))
        _distribution(panel, own["length"].to_numpy(), grid, _line(0, colour))
        panel.set(title=state_name(model, k), xlabel="rows in a stay", xscale="log", ylim=(0, 1.02))
    axes[0].set_ylabel("share at or below")
    return figure


def traces(fit: Fit, *, names: Sequence[str] | None = None) -> Picture:
    """Each chain's draws, of the entries or arrays in `names` or else of the first few."""
    if isinstance(fit.result, Optimum):
        raise HmmcError("An optimum has no chains to trace.")
    model, values = fit.model.ir, dict(fit.result.values)
    for parameter in model.parameters:
        if parameter.space == "circle":  # shown around its mode, so that the trace does not jump at pi
            centre = fit.result.mode[parameter.ident]
            values[parameter.ident] = centre + wrap(values[parameter.ident] - centre)
    draws = by_name(model, fit.data.encoding, values)
    wanted = [names] if isinstance(names, str) else names or list(draws)
    chosen: dict[str, Array] = {}
    for name in wanted:
        matches = {entry: each for entry, each in draws.items() if name in (entry, entry.partition("[")[0])}
        if not matches:
            raise HmmcError(f"There is no parameter `{name}`. {near_spelling(name, draws)}".rstrip())
        chosen |= matches
    figure, axes = panels(len(chosen), 3, 1.7)
    for panel, (name, chains) in zip(axes, chosen.items(), strict=False):
        for number, chain in enumerate(chains):
            panel.plot(chain, color=_CHAINS[number % len(_CHAINS)], linewidth=0.4, alpha=0.7)
        panel.set_title(plain(name), fontsize="small")
    figure.supxlabel("draw", fontsize="medium")
    return figure
