"""The bins of an observed column's histogram."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hmmc.answers.ensemble import Array
from hmmc.compiler.data.bound import Data
from hmmc.compiler.families.circular import wrap
from hmmc.compiler.ir import Emission
from hmmc.compiler.symbols import Column
from hmmc.plots.style import plain


@dataclass(frozen=True)
class Bins:
    edges: Array
    name: str
    texts: tuple[str, ...]  # of categories
    counts: bool
    angle: bool
    without_zeros: bool  # they have mass of their own, which no density can show

    @classmethod
    def of(cls, emission: Emission, data: Data, column: Column) -> Self:
        """Outliers that would squeeze the rest into a few bins are left outside."""
        y = data.arrays[column.name][data.present[column.name]]
        space = emission.densities[0].family.support.space
        low, high = 0.0, 1.0
        if len(y):
            first, last = np.quantile(y, [0.01, 0.99])
            reach = (last - first) / 3 or np.inf
            low, high = max(y.min(), first - reach), min(y.max(), last + reach)
        number = int(np.clip(np.sqrt(len(y)) * 1.5, 10, 60))
        if space == "integer":
            width = np.ceil((high - low + 1) / max(number, 30))
            edges = np.arange(np.floor(low) - 0.5, high + width, width)
        else:
            ends = (-np.pi, np.pi) if space == "circle" else (low, high if high > low else low + 1)
            edges = np.linspace(*ends, number + 1)
        inflated = space != "integer" and any(density.zero is not None for density in emission.densities)
        texts = data.encoding.categories.get(column.source, ())
        return cls(edges, data.names[column.source], texts, space == "integer", space == "circle", inflated)

    def heights(self, y: Array) -> Array:
        y = y[~np.isnan(y)]
        shown = wrap(y) if self.angle else y[y != 0] if self.without_zeros else y
        return np.histogram(shown, self.edges)[0] / max(len(y), 1) / np.diff(self.edges)

    def label(self, panel: Axes) -> None:
        panel.set_xlabel(plain(self.name) + " (without zeros)" * self.without_zeros)
        panel.set(ylabel="probability" if self.counts else "density", ylim=(0, None))
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=self.counts))
        if self.texts:
            panel.set_xticks(range(1, len(self.texts) + 1), map(plain, self.texts))
