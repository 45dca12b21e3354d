"""Drafts a model file from a table: a family for each column, with weak priors on its scale."""

import json
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.compiler.data import cells
from hmmc.compiler.data.read import read_table
from hmmc.compiler.data.roles import MAX_CATEGORIES, Roles, guess_roles, names_an_angle
from hmmc.compiler.data.support import inside
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.grammar.diagnostics import DataError
from hmmc.model import Model, Text
from hmmc.options import check_count

_PLAIN_NAME = re.compile(r"[A-Za-z][\w.]*", re.ASCII)


def draft(data: Any, K: int = 2, columns: Sequence[str] = (), sequence: str | None = None) -> Text:
    """The text of a first model for a table, to edit.

    Without `columns`, it observes all that do not look like times, places, names or states.
    """
    columns = [columns] if isinstance(columns, str) else columns
    table = read_table(data, (), [*columns, *filter(None, [sequence])])
    table = table.set_axis(range(1, len(table) + 1)).drop(index=cells.empty_rows(table) + 1)
    if table.empty:
        raise DataError("the table has no rows of data.")
    roles = guess_roles(table, columns, sequence)
    lines = [
        "# A first draft, to edit. Its priors are weak, on the scale of the table that it was drafted from.",
        "hmm(",
        f"  K = {check_count(K, 'K')},",
        *_layout_lines(roles),
        "  # Each state gets its own parameters. Within a state, the columns are independent.",
        "  observation = list(",
        ",\n".join(_entry(table[header]) for header in roles.observed),
        "  ),",
        "  initial = Dirichlet(alpha = rep(1, K)),",
        "  transition = Dirichlet(alpha = rep(1, K))",
        ")",
        *_unused_lines(roles),
    ]
    text = "\n".join(lines) + "\n"
    Model(text, "draft")
    return Text(text)


def _layout_lines(roles: Roles) -> list[str]:
    named = {"sequence": roles.sequence, "time": roles.time}
    lines = [f"  {argument} = {_string(header)}," for argument, header in named.items() if header]
    if roles.objections:
        lines.append("  # The rows count as consecutive steps, in the table's order.")
    for header, objection in roles.objections.items():
        words = f"{_string(header)} is not the `time`: {objection}"
        lines += textwrap.wrap(words, 100, initial_indent="  # ", subsequent_indent="  # ")
    return lines


def _unused_lines(roles: Roles) -> list[str]:
    lines = [f"# Not used: {', '.join(map(_string, roles.unused))}."] if roles.unused else []
    if covariate := next(filter(_PLAIN_NAME.fullmatch, roles.covariates), None):
        lines += [
            "# To let one drive the switching, write in place of the `transition` above:",
            f"#   covariates = c({_string(covariate)}),",
            f"#   transition = TransitionSoftmax(uBeta = Gaussian(0, 2), u = c(1, scale({covariate})))",
        ]
    return lines


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _entry(column: pd.Series) -> str:
    header, (reason, density) = str(column.name), _density(column)
    return f"    # {reason}\n    {header if _PLAIN_NAME.fullmatch(header) else _string(header)} = {density}"


def _density(column: pd.Series) -> tuple[str, str]:
    """Why this family, and the density as a model file writes it."""
    if cells.plain_numbers(column) is None:
        texts = cells.labels(column)[1]
        if 1 < len(texts) <= MAX_CATEGORIES and all(cells.number(text) is None for text in texts):
            return "Labels, in sorted order.", f"Categorical(theta = Dirichlet(alpha = rep(1, {len(texts)})))"
    y = cells.numbers(column)
    y = y[~np.isnan(y)]
    if len(np.unique(y)) < 2:
        raise DataError(f"column `{column.name}` does not vary, so it cannot tell states apart.")
    if names_an_angle(column.name) and np.ptp(y) > 300 and np.abs(y).max() <= 360:
        raise DataError(
            f"column `{column.name}` seems to hold degrees. Multiply it by pi / 180, since angles are in "
            "radians, or rename it if it holds no angles."
        )
    if (y == np.rint(y)).all() and y.min() >= 0:
        return _for_counts(y)
    if _are_angles(str(column.name), y):
        return "Angles, in radians.", "VonMises(mu = Uniform(-pi, pi), kappa = Exponential(0.2))"
    if y.min() > 0 and y.max() < 1 and np.ptp(y) > 0.5:
        return "Proportions.", "Beta(alpha = LogNormal(1, 1.5), beta = LogNormal(1, 1.5))"
    if y.min() >= 0 and y.mean() < 2 * y.std():
        gamma = f"GammaLocation(mu = {_around(y[y > 0].mean())}, sigma = {_around(y[y > 0].mean())})"
        if y.min() == 0:
            return "Positive values, and some zeros.", f"ZeroInflated({gamma}, p = Beta(1, 1))"
        return "Positive values: a gamma density, by its mean and standard deviation.", gamma
    return "Real values. For heavy tails, try Student.", _gaussian(y, _around(y.std() / 2, 1))


def _are_angles(header: str, y: NDArray[Any]) -> bool:
    """By their name if they lie within a turn, or else by reaching from -pi to pi."""
    if names_an_angle(header):
        return bool(inside(FAMILIES["VonMises"].support, y).all())
    return bool(-math.pi - 1e-3 <= y.min() < -3 and 3 < y.max() <= math.pi + 1e-3)


def _gaussian(y: NDArray[Any], sigma: str) -> str:
    centre = round(float(y.mean()), 1 - math.floor(math.log10(y.std()))) or 0  # never -0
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
        sigma = f"Gamma(3, {_short(3 / y.std())})"
        return "Whole numbers that vary too little for counts.", _gaussian(y, sigma)
    binomial = f"NegativeBinomialLocation(mu = {_around(y.mean())}, phi = LogNormal(2, 1.5))"
    return "Counts that vary more than Poisson ones.", binomial


def _around(typical: float, width: float = 1.5) -> str:
    return f"LogNormal(log({_short(typical)}), {width:g})"


def _short(value: float) -> str:
    return f"{float(f'{value:.2g}'):.15g}"
