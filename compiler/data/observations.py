"""Observed columns and known states, as numbers."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.compiler.data import cells, layout
from hmmc.compiler.data.arrange import Arranged
from hmmc.compiler.ir import Emission, Model, Parameter
from hmmc.compiler.symbols import Column, refs_in
from hmmc.grammar.diagnostics import DataError, near_spelling


def category_count(model: Model, emission: Emission) -> int | None:
    """How many categories a `Categorical` column has, and None for any other."""
    counts = []
    for density in emission.densities:
        if density.family.name != "Categorical":
            return None
        theta = density.args[0]
        if isinstance(theta, tuple):
            counts.append(len(theta))
        elif isinstance(array := model.array(theta.ident), Parameter):
            counts.append(len(array.event[-1].labels))
        else:
            counts.append(np.shape(array.value)[-1])
    return max(counts)


def read_observed(
    column: Column, count: int | None, table: Arranged, categories: dict[str, tuple[str, ...]], learn: bool
) -> NDArray[Any]:
    """A column in time order, with NaN where it is missing. Text categories count from 1.

    With `learn`, the labels of a column of text are added to `categories`.
    """
    series, known = table.column(column.source), categories.get(column.source)
    if count is None or (known is None and (not learn or cells.plain_numbers(series) is not None)):
        return table.take(cells.numbers(series))
    codes, texts = cells.labels(series, known or ())
    if known is None:
        _refuse_stray_text(series, codes, texts)
        known = categories[column.source] = layout.sorted_levels(texts)
        if len(known) > count:
            rarest = int(np.argmin(np.bincount(codes[codes >= 0])))
            raise DataError(
                f"column `{series.name}` has {len(known)} labels ({listed(known)}), but its density has "
                f"{count} categories. Give it more, or mend the labels: the rarest is `{texts[rarest]}`, "
                f"first in row {series.index[int(np.argmax(codes == rarest))]}."
            )
    for code, text in enumerate(texts):
        if text not in known:
            raise DataError(
                f"{cells.place(series, np.argmax(codes == code))}: `{text}` is not one of the categories "
                f"that were fitted ({listed(known)}). {near_spelling(text, known)}".rstrip()
            )
    return table.take(np.array([*(known.index(text) + 1.0 for text in texts), np.nan])[codes])


def check_labels(model: Model, emission: Emission, header: str, labels: tuple[str, ...], count: int) -> None:
    """Fixed probabilities go with the sorted labels, so one that never occurs would shift the others."""
    fixed = any(
        not any(isinstance(model.array(ref.ident), Parameter) for ref in refs_in(density.args))
        for density in emission.densities
    )
    if fixed and len(labels) < count:
        raise DataError(
            f"column `{header}` has only the labels {listed(labels)}, so it is not clear which of the "
            f"model's {count} categories they are. Number them from 1 to {count} instead."
        )


def _refuse_stray_text(series: pd.Series, codes: NDArray[Any], texts: list[str]) -> None:
    """A ? among numbered categories would pass for one of them, and could renumber the others."""
    words = [code for code, text in enumerate(texts) if not any(map(str.isdigit, text))]
    if words and any(map(str.isdigit, texts)):
        raise DataError(
            f"{cells.place(series, np.argmax(codes == words[0]))}: `{texts[words[0]]}` is text, but other "
            "categories are numbers. Leave the cell empty if it is missing, or label all categories alike."
        )


def read_known(model: Model, table: Arranged) -> NDArray[Any] | None:
    """(K, T): which states each row may be in."""
    if model.layout.known is None:
        return None
    if model.layout.known not in table.names:
        return np.ones((model.K, len(table.rows)), dtype=bool)
    series = table.column(model.layout.known)
    codes, texts = cells.labels(series, model.states)
    states = {str(k + 1): k for k in range(model.K)} | {name: k for k, name in enumerate(model.states)}
    sets = np.zeros((model.K, len(texts) + 1), dtype=bool)
    sets[:, -1] = True
    for code, text in enumerate(texts):
        for part in [text] if text in states else map(cells.label, text.split("|")):
            if part not in states:
                hint = near_spelling(part, model.states) or "Leave the cell empty where the state is unknown."
                raise DataError(
                    f"{cells.place(series, np.argmax(codes == code))}: `{text}` is not a state. The "
                    f"states are {listed(model.states)}, counted from 1, and a set is written 1|2. {hint}"
                )
            sets[states[part], code] = True
    return np.ascontiguousarray(sets[:, np.append(codes, -1)[table.rows]])


def listed(labels: tuple[str, ...], most: int = 8) -> str:
    return ", ".join(f"`{label}`" for label in labels[:most]) + (", ..." if len(labels) > most else "")
