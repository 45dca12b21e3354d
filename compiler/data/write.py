"""Tables as CSV that a spreadsheet opens safely and that hmmc reads back."""

import re
from typing import Any, TextIO

import pandas as pd

from hmmc.compiler.data.cells import empty_rows

# A spreadsheet would take it for a formula, with any apostrophes before that which `cells.label` removes.
_FORMULA = re.compile(r"(?![+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)'*[=+\-@\t\r]")


def write_table(table: pd.DataFrame, stream: TextIO) -> None:
    """Floats keep every digit. Text that begins like a formula gets an apostrophe, which reading removes."""
    safe = table.rename(columns=_as_text)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype.kind == "O" and any(_as_text(cell) is not cell for cell in column.unique()):
            safe.isetitem(position, column.astype(object).map(_as_text).to_numpy())
    # Reading drops empty rows at the end, so a missing step there must show.
    empty = empty_rows(table)
    missing = "NA" if len(empty) and empty[-1] == len(table) - 1 else ""
    safe.to_csv(stream, index=False, na_rep=missing, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
