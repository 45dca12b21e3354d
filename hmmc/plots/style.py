"""What all pictures share: the states' colours, panels, and users' text."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hmmc.compiler.ir import Model

INK, FAINT = "#222222", "#9a9a9a"
MOST_PANELS = 12

# Okabe and Ito's colours, which stay distinct with the common kinds of colour blindness.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777")


class Picture(Figure):
    """A figure that a notebook shows by itself. It is not registered with pyplot, so none piles up there."""

    def png(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=110)
        return stream.getvalue()

    _repr_png_ = png


def state_colours(K: int) -> Sequence[Any]:
    return _COLOURS[:K] if len(_COLOURS) >= K else [mpl.colormaps["viridis"](k / (K - 1)) for k in range(K)]


def plain(text: object) -> str:
    """Short, and safe from being read as mathematics."""
    text = " ".join(str(text).split())
    return (text if len(text) <= 50 else f"{text[:47]}...").replace("$", r"\$")


def state_name(model: Model, k: int) -> str:
    return f"state {k + 1}" if model.states[k] == str(k + 1) else plain(model.states[k])


def panels(count: int, columns: int, height: float, **shared: Any) -> tuple[Picture, list[Axes]]:
    """At most `MOST_PANELS`, so callers zip them with what they draw; the title tells of any left out."""
    shown = min(count, MOST_PANELS)
    columns = min(columns, shown)
    rows = math.ceil(shown / columns)
    figure = Picture(
        figsize=(9 if columns > 1 or "sharex" in shared else 6, 0.7 + height * rows), layout="constrained"
    )
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    for spare in axes[shown:]:
        spare.remove()
    if count > shown:
        figure.suptitle(f"The first {shown} of {count}", fontsize="medium")
    return figure, axes[:shown]


def state_legend(figure: Figure, model: Model, *others: Artist, alpha: float = 1) -> None:
    if model.K <= 2 * MOST_PANELS:
        patches = [Patch(color=colour, alpha=alpha, linewidth=0) for colour in state_colours(model.K)]
        names = [*(state_name(model, k) for k in range(model.K)), *(str(a.get_label()) for a in others)]
        columns = min(len(names), 6)
        figure.legend([*patches, *others], names, loc="outside lower center", ncols=columns, frameon=False)
