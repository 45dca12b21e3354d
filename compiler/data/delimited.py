"""Delimited text as people save it. CleverCSV finds the delimiter, and pandas reads the cells, as text."""

import csv
import io
import re
from collections.abc import Collection
from itertools import takewhile

import pandas as pd
from clevercsv import Detector

from hmmc.compiler.data.cells import folded
from hmmc.compiler.data.margins import HEAD_ROWS, header_row, is_datum, is_headless
from hmmc.grammar.diagnostics import DataError

_DELIMITERS = [",", ";", "\t", "|"]
_NO_DELIMITER = "\x1f"
_NOT_DECIMAL_COMMA = re.compile(
    r"(?m)^(?![+\-\u2212]?(\d*|[1-9]\d{0,2}([. \xa0\u202f]\d{3})+)(,\d+)?([eE][+-]?\d+)? *$).*[\d,]"
)
_NOT_THOUSANDS_COMMA = re.compile(r"(?m)^(?![+\-\u2212]?[1-9]\d{0,2},\d{3} *$).*,")


def read_delimited(text: str, wanted: Collection[str]) -> pd.DataFrame:
    """The rows under the header, empty ones included. `wanted` headers help to tell it from a title."""
    text = re.sub(r"\r+\n?", "\n", text) if "\r" in text else text
    text = re.sub(r'\A"?sep=.?"?\n', "\n", text)
    lines = text.split("\n", HEAD_ROWS)[:HEAD_ROWS]
    delimiter = _delimiter(lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    head, ends = [], [0]
    for row in reader:
        head.append([cell.strip() for cell in row])
        ends.append(reader.line_num)
    at = header_row(head, wanted)
    header, body = head[at], [row for row in head[at + 1 :] if any(row)]
    skipped = ends[at + 1]
    if is_headless(header):
        header, skipped = [""] * len(header), ends[at]
    elif body and all(len(row) == len(header) + 1 and row[-1] for row in body) and text.startswith('"'):
        header = ["", *header]  # R's write.table gives its row names no header
    table = _cells(text.split("\n", skipped)[skipped:], delimiter, len(header), skipped)
    if delimiter == ";":
        _refuse_thousands_points(table, header, wanted)
    if "," in text and (delimiter != "," or '"' in text):
        table = _with_decimal_points(table, delimiter)
    return table.set_axis(header, axis="columns")


def _delimiter(lines: list[str]) -> str:
    """A file of one column gets a delimiter that it does not hold, so that its commas are decimal."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")] or lines
    if _is_divided_by_spaces(lines):
        return " "
    sample = "\n".join(line[:2000] for line in lines)
    dialect = Detector().detect(sample, delimiters=_DELIMITERS)
    found = dialect.delimiter if dialect else ""
    above = list(takewhile(lambda line: not is_datum(line.strip()), lines))
    if 0 < len(above) < len(lines) and not any(mark in above[-1] for mark in _DELIMITERS):
        return _NO_DELIMITER
    # A title or decimal commas can outvote the true delimiter, which the header holds as well.
    for mark in (";", "\t", found, ","):
        if (
            mark
            and all(mark in line for line in lines[len(lines) // 2 :])
            and mark in "".join(above or lines)
        ):
            return mark
    return found if found and found != "|" else _NO_DELIMITER


def _is_divided_by_spaces(lines: list[str]) -> bool:
    """As R's write.table saves it: every row has as many words as the header, or one more for its name."""
    header, *rows = csv.reader(map(str.strip, lines), delimiter=" ", skipinitialspace=True)
    if not rows or re.search(r"[,;\t|]", re.sub(r'"[^"]*"', "", "".join(lines))):
        return False
    widths = {len(row) for row in rows}
    named = lines[0].startswith('"') and widths == {len(header) + 1}
    return (named or widths == {len(header)} != {1}) and any(map(is_datum, rows[-1]))


def _cells(body: list[str], delimiter: str, width: int, skipped: int) -> pd.DataFrame:
    """A first row of one spare cell more than the header lets rows end in a delimiter."""
    try:
        table = pd.read_csv(
            io.StringIO(delimiter.join(['""'] * (width + 1)) + "\n" + "".join(body)),
            sep=delimiter,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"line (\d+), saw", str(error)):
            raise _too_long(skipped + int(found[1]) - 1, width) from None
        start = re.search(r"row (\d+)", str(error))
        line = f" near line {skipped + int(start[1])}" if start else ""
        raise DataError(f"a quotation mark{line} is never closed.") from None
    spare = table.iloc[:, width].to_numpy() != ""
    if spare.any():
        raise _too_long(skipped + int(spare.argmax()), width)
    return table.iloc[1:, :width].reset_index(drop=True)


def _too_long(line: int, width: int) -> DataError:
    return DataError(
        f"line {line} has more cells than the header's {width}. "
        "A cell that holds the delimiter, such as a decimal comma, needs double quotes around it."
    )


def _with_decimal_points(table: pd.DataFrame, delimiter: str) -> pd.DataFrame:
    """Turn decimal commas into points. 1,234 stays, to be refused, unless the file shows what it means."""
    columns = {name: "\n".join(cells) for name, cells in table.items()}
    columns = {
        name: text for name, text in columns.items() if "," in text and not _NOT_DECIMAL_COMMA.search(text)
    }
    proven = [name for name, text in columns.items() if _NOT_THOUSANDS_COMMA.search(text)]
    for name in columns if delimiter == ";" or (proven and delimiter != ",") else proven:
        table[name] = pd.Series(
            [cell.replace(".", "").replace(",", ".") for cell in table[name]], dtype=object
        )
    return table


def _refuse_thousands_points(table: pd.DataFrame, header: list[str], wanted: Collection[str]) -> None:
    """Where semicolons divide cells, 1.400 among whole numbers may well be fourteen hundred."""
    names = set(map(folded, wanted))
    for name, (_, cells) in zip(header, table.items(), strict=True):
        text = "\n".join(cells) if folded(name) in names or len(header) <= 2 else ""
        if (found := re.search(r"(?m)^.*\d\..*", text)) and _may_group_by_points(text):
            row = text.count("\n", 0, found.start()) + 1
            raise DataError(
                f"row {row}, column `{name}`: `{found[0]}` is ambiguous: "
                "the point may separate thousands or decimals. Save the table with commas between its cells, "
                "or with no thousands separator."
            )


def _may_group_by_points(text: str) -> bool:
    other = re.search(r"(?m)^(?![+-]?([1-9]\d{0,2}(\.\d{3})+|\d{1,3})$).*\d", text)
    return not other and bool(re.search(r"(?m)^[+-]?\d+$", text))
