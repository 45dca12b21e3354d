"""Pictures of the ranks: their distribution function less the uniform one."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes

from hmmc.calibration.uniformity import GRID, band, counts, level
from hmmc.calibration.verdict import Calibration
from hmmc.grammar.diagnostics import HmmcError, near_spelling
from hmmc.plots.style import FAINT, INK, Picture, plain

_ALARM = "#D55E00"
_MOST_PANELS = 30


def plot_ranks(calibration: Calibration, names: Sequence[str] | None = None) -> Picture:
    """The band is that of the verdict's own test, so it holds for all points and quantities together.

    Where the quantities do not all fit, those furthest from uniform are shown.
    """
    findings, ranks = calibration.findings, calibration.ranks
    if not findings:
        raise HmmcError("Every run failed, so there are no ranks to plot.")
    for name in set(names or ()) - findings.keys():
        raise HmmcError(f"No quantity `{name}` was ranked. {near_spelling(name, findings)}")
    chosen = list(names or findings)
    figure, axes = _grid(min(len(chosen), _MOST_PANELS))
    if len(chosen) > _MOST_PANELS:
        chosen.sort(key=lambda name: (findings[name].p_value, -abs(findings[name].coverage_50 - 0.5)))
        figure.suptitle(f"The {_MOST_PANELS} furthest from uniform, of {len(chosen)}", fontsize="medium")
    n = len(ranks)
    lower, upper = band(n, level(len(findings)))
    for panel, name in zip(axes, chosen, strict=False):
        panel.fill_between(GRID, lower / n - GRID, upper / n - GRID, color=FAINT, alpha=0.35, linewidth=0)
        panel.axhline(0, color=FAINT, linewidth=0.8)
        miss = findings[name].miss
        panel.plot(
            GRID, counts(ranks[name].to_numpy()) / n - GRID, color=_ALARM if miss else INK, linewidth=1.3
        )
        _label(panel, name, miss)
    figure.supxlabel(f"rank of the truth among the draws, in {n} runs", fontsize="medium")
    figure.supylabel("ECDF less uniform", fontsize="medium")
    return figure


def _grid(count: int) -> tuple[Picture, list[Axes]]:
    """Small panels, so that every quantity of a usual model has one."""
    rows = math.ceil(count / 5)
    columns = math.ceil(count / rows)
    figure = Picture(figsize=(max(4, 0.6 + 1.9 * columns), 0.7 + 1.7 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def _label(panel: Axes, name: str, miss: str | None) -> None:
    text = plain(name) + (f"\n{miss}" if miss else "")
    panel.set_title(text, fontsize="small", color=_ALARM if miss else INK)
    panel.spines[["top", "right"]].set_visible(False)
    panel.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    panel.tick_params(labelbottom=True, labelsize="small")
