"""What a column's cells mean, as numbers or as labels.

A column is a Series named by its header and indexed by the row numbers that errors show. A text file's
cells arrive as text, since only the model knows whether `007` or `NA` is a name.
"""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.grammar.diagnostics import DataError

MISSING = frozenset({"", "na", "nan", "n/a", "#n/a", "<na>", "null", "."})
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
# Thousands separators that cannot be decimal marks: 1 234, 1'234, 1,234.5 and 1,234,567.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(([\s']\d{3})+(\.\d+)?|(,\d{3})+(\.\d+|,\d{3}))")
_FORMULA = re.compile(r"'+[=+\-@\t\r]")


def folded(name: object) -> str:
    """A header without the differences that people overlook: case, spacing and how accents are encoded."""
    return re.sub(r"[\s_.'\-\u200b\ufeff]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def place(column: pd.Series, position: Any) -> str:
    return f"row {column.index[position]}, column `{column.name}`"


def empty_rows(table: pd.DataFrame) -> NDArray[Any]:
    """The positions of the rows that have nothing in any cell."""
    rows = np.arange(len(table))
    for _, column in table.items():
        if column.dtype.kind == "O":
            rows = rows[column.iloc[rows].to_numpy(object, na_value="") == ""]
        else:
            rows = rows[column.isna().to_numpy()[rows]]
    return rows


def label(cell: object) -> str:
    """A cell as text, the same whether a file or a data frame held it."""
    if isinstance(cell, bool | np.bool_):
        return str(cell).upper()
    text = str(cell).strip()
    if text.endswith(".0") and text[:-2].lstrip("-").isdigit():
        return text[:-2]
    if text.startswith("'") and _FORMULA.match(text):  # as `write_table` protects text
        text = text[1:]
    return text.upper() if text in ("True", "False") else unicodedata.normalize("NFC", text)


def labels(column: pd.Series, names: Any = ()) -> tuple[NDArray[Any], list[str]]:
    """Each cell's position among the distinct labels, or -1 where it is missing, and those labels.

    Words such as `NA` mean a missing value unless they are among `names`; None makes them all names.
    """
    codes, distinct = pd.factorize(column)
    found: dict[str, int] = {}
    merged = [
        found.setdefault(text, len(found))
        if text and (names is None or text in names or text.lower() not in MISSING)
        else -1
        for text in map(label, distinct.tolist())
    ]
    return np.array([*merged, -1], dtype=np.int64)[codes], list(found)


def plain_numbers(column: pd.Series) -> NDArray[Any] | None:
    """The column as float64 with NaN where missing, or None unless it holds only numerals."""
    if column.dtype.kind in "fiu":
        return column.to_numpy(np.float64, na_value=np.nan, copy=True)
    if column.dtype.kind in "bcmM":
        return None
    cells = column.to_numpy(object, na_value="")
    try:
        if "_" in "".join(cells):  # Python alone reads 1_2 as a number
            return None
        return np.where((cells == "") | (cells == "NA"), "nan", cells).astype(np.float64)
    except (TypeError, ValueError):
        if any(_numeral(text) is None and "," not in text for text in labels(column.head(20))[1]):
            return None  # spares labelling every cell of a column of dates or names
        codes, texts = labels(column)
        if any("," in text and _GROUPED.fullmatch(text) for text in texts):  # so 1,234 is not 1.234
            texts = [f"{text}.0" if _GROUPED.fullmatch(f"{text}.0") else text for text in texts]
        values = [_numeral(text) for text in texts]
        return None if None in values else np.array([*values, np.nan])[codes]


def number(text: str) -> float | None:
    return _TRUTH.get(text.lower(), _numeral(text))


def numbers(column: pd.Series) -> NDArray[Any]:
    """The column as finite float64, with NaN where missing, and 1 and 0 for TRUE and FALSE."""
    values = plain_numbers(column)
    if values is None:
        codes, texts = labels(column)
        read = [number(text) for text in texts]
        if "T" in texts and set(texts) <= {"T", "F"}:  # R's short forms; a lone F is as likely a sex
            read = [float(text == "T") for text in texts]
        if None in read:
            wrong = read.index(None)
            text = texts[wrong]
            raise DataError(f"{place(column, np.argmax(codes == wrong))}: `{text[:60]}` {_advice(text)}")
        values = np.array([*read, np.nan])[codes]
    if np.isinf(values).any():
        at = np.argmax(np.isinf(values))
        raise DataError(
            f"{place(column, at)}: `{column.iloc[at]}` is not finite. Leave the cell empty if it is missing."
        )
    return values


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """The table with text turned into numbers, in the columns where that loses nothing that names a thing."""
    table = table.copy()
    for position in range(table.shape[1]):
        column = table.iloc[:, position]
        if column.dtype.kind != "O" or (values := plain_numbers(column)) is None:
            continue
        texts = labels(column)[1]
        distinct = len(texts) == len(np.unique(values[~np.isnan(values)]))
        if texts and distinct and not re.search(r"(?m)^(0\d|\+|\d{16,}$)", "\n".join(texts)):
            table.isetitem(position, whole(values))
    return table


def whole(values: NDArray[Any]) -> Any:
    """As integers if they all are, so that they are written with no decimal point. Gaps stay gaps."""
    gaps = np.isnan(values)
    if not np.all(gaps | ((values == np.rint(values)) & (np.abs(values) < 2**53))):
        return values
    return pd.array(values, dtype="Int64") if gaps.any() else values.astype(np.int64)


def _numeral(text: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    try:
        return (
            None if "_" in text else float(re.sub(r"[\s',]", "", text) if _GROUPED.fullmatch(text) else text)
        )
    except ValueError:
        return None


def _advice(text: str) -> str:
    if re.fullmatch(r"[+-]?\d[\d.,'\s]*[,.'\s]\d+", text):
        return (
            "is ambiguous: its marks may separate thousands or decimals. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    if re.search(r"\d", text):
        return "is not a number. Write it plainly, as in -1234.5, or leave the cell empty."
    return (
        "is not a number. Leave the cell empty if it is missing. Text can be a `Categorical` observation, "
        'an index as in `b[sex]`, or compared as in `sex == "M"`.'
    )
