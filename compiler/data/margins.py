"""What people put around a table: a title above its header, and empty rows, totals and notes below it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from hmmc.compiler.data.cells import MISSING, empty_rows, folded, label
from hmmc.grammar.diagnostics import DataError

HEAD_ROWS = 60  # the header is looked for among these
_NUMERAL = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_SPOILT_NUMBER = re.compile(r"(?i)\b\d|^\W*inf(inity)?$|^\W*$|^#\S+$")  # <0.5, -Inf, ?, #DIV/0!
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


def header_row(head: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """Which of a table's first rows is its header; any above it are a title."""
    filled = {at: cells for at, row in enumerate(head) if (cells := [cell for cell in row if cell])}
    if not filled:
        raise DataError("the table is empty.")
    names = set(map(folded, wanted))
    hits = {at: len(names.intersection(map(folded, cells))) for at, cells in filled.items()}
    if any(hits.values()):
        return max(filled, key=lambda at: (hits[at], len(filled[at])))
    return _header_by_shape(filled)


def _header_by_shape(filled: dict[int, list[str]]) -> int:
    """A row of words that is about as wide as the table, and stands above its first numbers."""
    width = Counter(map(len, reversed(filled.values()))).most_common(1)[0][0]
    wide = [at for at, cells in filled.items() if len(cells) >= max(width - 1, min(width, 2))]
    first_numbers = next((at for at in wide[1:] if any(map(_NUMERAL.fullmatch, filled[at]))), 0)
    worded = [at for at in wide if at < first_numbers and not any(map(is_datum, filled[at]))]
    if width == 1 and worded:
        # Here a title is as wide as the header, and so is a first value that is not quite a number.
        spoilt = {at for at in worded if at - 1 in filled and _SPOILT_NUMBER.search(filled[at][0])}
        return max(set(worded) - spoilt, default=worded[0])
    if _is_numeric(filled[wide[0]]) and wide[0] > min(filled):
        return max(at for at in filled if at < wide[0])
    return next((at for at in worded if at + 1 in filled), wide[0])


def is_headless(first: Sequence[str]) -> bool:
    """Whether the first row is data. Whole numbers there could be either, and are refused."""
    if _is_numeric(first) and all(cell.isdigit() for cell in first):
        raise DataError(
            f"the first row holds whole numbers (`{first[0]}`), which may be data or headers. "
            "Put a row of column names above the data."
        )
    return _is_numeric(first)


def is_datum(cell: str) -> bool:
    return cell.lower() in MISSING or bool(_NUMERAL.fullmatch(cell))


def _is_numeric(row: Sequence[str]) -> bool:
    return all(map(_NUMERAL.fullmatch, row))


def trimmed(table: pd.DataFrame) -> pd.DataFrame:
    """Without the empty rows at its end, and the columns that have neither a header nor a value."""
    empty = empty_rows(table)
    at_end = np.count_nonzero(empty == np.arange(len(table) - len(empty), len(table)))
    table = table.iloc[: len(table) - at_end]
    used = [bool(header) or len(empty_rows(cells.to_frame())) < len(cells) for header, cells in table.items()]
    table = table.loc[:, used]
    if table.size:
        _refuse_totals(table)
        _refuse_notes(table)
    return table


def _refuse_totals(table: pd.DataFrame) -> None:
    """A spreadsheet's last line would otherwise pass for one more observation."""
    last = table.iloc[-1, 0]
    if label(last).lower().rstrip(":") in _TOTALS and (table.iloc[:, 0] == last).sum() == 1:
        raise DataError(f"row {len(table)} begins with `{label(last)}`, so it is a summary. Delete it.")


def _refuse_notes(table: pd.DataFrame) -> None:
    """A line such as "Source: FRED" would otherwise pass for a missing step, or for a sequence.

    It is alone in its row, and has more words than the first cell of any row that holds data.
    """
    first, alone = table.iloc[:, 0].to_numpy(), empty_rows(table.iloc[:, 1:])
    phrases = [at for at in alone if _words(first[at]) > 1]
    if phrases and len(alone) < len(table):
        usual = max(map(_words, set(np.delete(first, alone))))
        if notes := [at for at in phrases if _words(first[at]) > usual]:
            text = label(first[notes[0]])[:60]
            raise DataError(f"row {notes[0] + 1} holds only `{text}`, so it is a note. Delete it.")


def _words(cell: object) -> int:
    return len(str(cell).split())
