"""A new table whose columns have other names than those that were fitted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hmmc.compiler.data import cells
from hmmc.compiler.data.bound import Data
from hmmc.compiler.data.headers import observed_names, other_names, require_header
from hmmc.compiler.data.read import SEQUENCE, read_table
from hmmc.grammar.diagnostics import DataError, HmmcError
from hmmc.model import Model


def bind_renamed(
    model: Model, fitted: Data, source: Any, columns: Sequence[str] | None, sequence: str | None
) -> Data:
    """`columns` stand for the observed columns, in order, and `sequence` separates the sequences.

    The model is not checked again under those names, since its parameters are named after its columns.
    """
    observed = observed_names(model.ir)
    columns = [columns] if isinstance(columns, str) else columns
    if columns is not None and len(columns) != len(observed):
        raise HmmcError(f"The fit observes {len(observed)} column(s), but {len(columns)} were named.")
    table = read_table(source, columns or observed, [*other_names(model.ir), sequence or ""])
    wanted = dict(zip(observed, columns or (), strict=False))
    if sequence is not None:
        wanted[model.ir.layout.sequence or SEQUENCE] = sequence
    names = {name: require_header(header, list(table.columns)) for name, header in wanted.items()}
    if SEQUENCE in names:
        table = table.iloc[np.delete(np.arange(len(table)), cells.empty_rows(table))]
    aliases: dict[str, Any] = {name: table[header] for name, header in names.items()}
    if SEQUENCE in names:
        codes = aliases[SEQUENCE] = cells.labels(aliases[SEQUENCE], names=None)[0]
        if codes.min() < 0:
            raise DataError(f"row {codes.argmin() + 1}, column `{sequence}`: the cell is empty.")
    data = model.bind(table.assign(**aliases), fitted.encoding)
    kept = table if data.row_numbers is None else table.iloc[data.row_numbers - 1]
    return replace(data, table=kept, names=data.names | names)
