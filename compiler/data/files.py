"""A table from a file, whose first bytes say whether it is Parquet, Excel or text."""

import csv
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from hmmc.compiler.data.cells import folded, label
from hmmc.compiler.data.margins import HEAD_ROWS, header_row, is_headless, trimmed
from hmmc.grammar.diagnostics import DataError

_SAVE_AGAIN = 'Save the table as "CSV UTF-8", .xlsx or Parquet.'


def read_file(source: Any, wanted: Sequence[str]) -> pd.DataFrame:
    """`source` is a path, `-` or an open file. `wanted` headers help to find the header and the sheet."""
    name = "standard input" if source == "-" else getattr(source, "name", "the file")
    try:
        if source == "-" or hasattr(source, "read"):
            content = (sys.stdin.buffer if source == "-" else source).read()
        else:
            name = os.fsdecode(source)
            content = Path(source).expanduser().read_bytes()
        return _parse(content.encode() if isinstance(content, str) else content, wanted)
    except OSError as error:
        raise DataError(f"cannot read {name}: {error.strerror or error}.") from None
    except ImportError:
        raise DataError(f"{name}: Parquet and Excel files need `pip install pyarrow openpyxl`.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{name}: line {line} is not UTF-8 text. {_SAVE_AGAIN}") from None
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    except (ValueError, KeyError, BadZipFile, csv.Error) as error:
        raise DataError(f"{name} cannot be read as a table: {error}") from None


def _parse(content: bytes, wanted: Sequence[str]) -> pd.DataFrame:
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        return pd.read_parquet(io.BytesIO(content))
    if content.startswith(b"PK\x03\x04"):
        return trimmed(_read_workbook(content, wanted))
    if b"\0" in content:
        raise DataError(f"this is not UTF-8 text. {_SAVE_AGAIN}")
    from hmmc.compiler.data.delimited import read_delimited  # CleverCSV is slow to import

    return trimmed(read_delimited(content.decode("utf-8-sig"), wanted))


def _read_workbook(content: bytes, wanted: Sequence[str]) -> pd.DataFrame:
    """The first sheet with the most wanted headers, among those that hold anything."""
    book = pd.read_excel(
        io.BytesIO(content), sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    sheets, names = [sheet for sheet in book.values() if len(sheet)], set(map(folded, wanted))
    if not sheets:
        raise DataError("the table is empty.")
    sheet = max(sheets, key=lambda sheet: max(len(names & set(map(folded, row))) for row in _head(sheet)))
    head = _head(sheet)
    at = header_row(head, wanted)
    headless = is_headless(head[at])
    table = sheet.iloc[at + (not headless) :].reset_index(drop=True)
    return table.set_axis([""] * sheet.shape[1] if headless else head[at], axis="columns")


def _head(sheet: pd.DataFrame) -> list[list[str]]:
    return [[label(cell) for cell in row] for row in sheet.head(HEAD_ROWS).to_numpy()]
