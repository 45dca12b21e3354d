"""Drafts a model file from a table: a family for each column, with weak priors on its scale."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.compiler.data import cells
from hmmc.compiler.data.headers import ROW_NAMES, require_header
from hmmc.compiler.data.read import read_table
from hmmc.grammar.diagnostics import DataError
from hmmc.model import Model

_MAX_CATEGORIES = 20
_NAMES_A_SEQUENCE = re.compile(
    r"id|(animal|bird|individual|participant|patient|person|sequence|series|subject|track|trip)(id)?"
)
_NAMES_A_TIME = re.compile(r"t|time(stamp)?|date(time)?|year|quarter|month|week|day|hour|row|index")


def draft_model(source: Any, K: int, columns: Sequence[str] = (), sequence: str | None = None) -> str:
    """Without `columns`, it takes all that are not times, row numbers or names."""
    table = read_table(source, (), [*columns, *filter(None, [sequence])])
    table = table.set_axis(range(1, len(table) + 1)).drop(index=cells.empty_rows(table) + 1)
    headers = list(table.columns)
    chosen = [require_header(name, headers) for name in columns]
    if sequence is None:
        sequence = next(
            (h for h in headers if h not in chosen and _NAMES_A_SEQUENCE.fullmatch(cells.folded(h))), None
        )
    else:
        sequence = require_header(sequence, headers)
    others = [header for header in headers if header != sequence and not ROW_NAMES.fullmatch(header)]
    chosen = chosen or [header for header in others if _is_measured(table[require_header(header, headers)])]
    if not chosen:
        raise DataError("no column looks like an observation. Say which to use with `--columns`.")
    entries = []
    for header in chosen:
        reason, density = _density(table[header])
        entries.append(f"    # {reason}\n    {_quoted(header)} = {density}")
    unused = ", ".join(json.dumps(h, ensure_ascii=False) for h in others if h not in chosen)
    lines = [
        "# A first draft, to edit. Its priors are weak, on the scale of the table that it was drafted from.",
        *([f"# Not used: {unused}."] if unused else []),
        "hmm(",
        f"  K = {K},",
        *([f"  sequence = {json.dumps(sequence, ensure_ascii=False)},"] if sequence else []),
        "  # Each state gets its own parameters. Within a state, the columns are independent.",
        "  observation = list(",
        ",\n".join(entries),
        "  ),",
        "  initial = Dirichlet(alpha = rep(1, K)),",
        "  transition = Dirichlet(alpha = rep(1, K))",
        ")\n",
    ]
    text = "\n".join(lines)
    Model(text, "draft")
    return text


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z][\w.]*", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def _is_measured(column: pd.Series) -> bool:
    if _NAMES_A_TIME.fullmatch(cells.folded(column.name)) or column.dtype.kind in "mM":
        return False
    values = cells.plain_numbers(column)
    if values is None:
        return 1 < len(cells.labels(column)[1]) <= min(_MAX_CATEGORIES, len(column) / 2)
    steps = np.diff(values[~np.isnan(values)])
    return bool(steps.any()) and not (len(steps) > 4 and np.allclose(steps, steps[0]))


def _density(column: pd.Series) -> tuple[str, str]:
    """Why this family, and the density as a model file writes it."""
    if cells.plain_numbers(column) is None:
        texts = cells.labels(column)[1]
        if 1 < len(texts) <= _MAX_CATEGORIES and all(cells.number(text) is None for text in texts):
            return "Labels, in sorted order.", f"Categorical(theta = Dirichlet(alpha = rep(1, {len(texts)})))"
    y = cells.numbers(column)
    y = y[~np.isnan(y)]
    if len(np.unique(y)) < 2:
        raise DataError(f"column `{column.name}` does not vary, so it cannot tell states apart.")
    if (y == np.rint(y)).all() and y.min() >= 0:
        return _for_counts(y)
    if -math.pi - 1e-3 <= y.min() < -3 and 3 < y.max() <= math.pi + 1e-3:
        return "Angles, in radians.", "VonMises(mu = Uniform(-pi, pi), kappa = Exponential(0.2))"
    if y.min() > 0 and y.max() < 1 and np.ptp(y) > 0.5:
        return "Proportions.", "Beta(alpha = LogNormal(1, 1.5), beta = LogNormal(1, 1.5))"
    if y.min() >= 0 and y.mean() < 2 * y.std():
        gamma = f"GammaLocation(mu = {_around(y[y > 0].mean())}, sigma = {_around(y[y > 0].mean())})"
        if y.min() == 0:
            return "Positive values, and some zeros.", f"ZeroInflated({gamma}, p = Beta(1, 1))"
        return "Positive values: a gamma density, by its mean and standard deviation.", gamma
    return "Real values. For heavy tails, try Student.", _gaussian(y, _around(y.std() / 2, 1))


def _gaussian(y: NDArray[Any], sigma: str) -> str:
    centre = round(float(y.mean()), 1 - math.floor(math.log10(y.std())))
    return f"Gaussian(mu = Gaussian({centre:.15g}, {_short(2.5 * y.std())}), sigma = {sigma})"


def _for_counts(y: NDArray[Any]) -> tuple[str, str]:
    if y.max() == 1:
        return "Zeros and ones.", "Bernoulli(theta = Beta(1, 1))"
    if y.min() == 1 and y.max() <= 7 and len(np.unique(y)) == y.max():
        theta = f"Dirichlet(alpha = rep(1, {y.max():.0f}))"
        return "Numbered categories. If they are counts, try Poisson.", f"Categorical(theta = {theta})"
    if 0.25 < y.var() / y.mean() < 4:
        return "Counts.", f"Poisson(lambda = {_around(y.mean())})"
    if y.var() < y.mean():
        # A gamma prior keeps a state's spread from collapsing on tied values.
        return "Whole numbers that vary too little for counts.", _gaussian(
            y, f"Gamma(3, {_short(3 / y.std())})"
        )
    binomial = f"NegativeBinomialLocation(mu = {_around(y.mean())}, phi = LogNormal(2, 1.5))"
    return "Counts that vary more than Poisson ones.", binomial


def _around(typical: float, width: float = 1.5) -> str:
    return f"LogNormal(log({_short(typical)}), {width:g})"


def _short(value: float) -> str:
    return f"{float(f'{value:.2g}'):.15g}"
