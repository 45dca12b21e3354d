"""Whatever holds a user's data, as a pandas DataFrame."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hmmc.compiler.data.cells import folded
from hmmc.compiler.data.files import read_file
from hmmc.grammar.diagnostics import DataError

SEQUENCE = "_sequence"  # the column that numbers the members of a list, each of which is a sequence


def read_table(source: Any, observed: Sequence[str] = (), others: Sequence[str] = ()) -> pd.DataFrame:
    """Read a path (`-` is standard input), an open file, a data frame, a mapping, an array or a list of them.

    A text file's cells stay text; `cells.typed` makes numbers of them. Columns with no headers are named
    `observed`. Those names and `others` also tell a file's header from its title,
    and make a column of an index that has one of them.
    """
    wanted = [*observed, *others]
    if isinstance(source, str | os.PathLike | io.IOBase):
        table = read_file(source, wanted)
    elif _is_list_of_sequences(source, len(observed)):
        table = _joined(source, observed, others)
    else:
        table = _as_frame(source)
    if table.empty:
        raise DataError("the table has no rows of data.")
    headers = [str(header) for header in table.columns]
    if all(isinstance(header, int) or header == "" for header in table.columns):
        headers = _positional_headers(len(headers), observed)
    table = table.set_axis(headers, axis="columns")
    absent = set(map(folded, wanted)) - set(map(folded, headers))
    in_index = [name for name in table.index.names if name is not None and folded(name) in absent]
    return table.reset_index(in_index) if in_index else table


def _positional_headers(width: int, observed: Sequence[str]) -> list[str]:
    if observed and width != len(observed):
        raise DataError(
            f"the data have {width} columns with no headers, but the model observes {len(observed)}. "
            "Name the columns. An array has a row per step, and several sequences go in a list."
        )
    return list(observed) or (["y"] if width == 1 else [f"y{i + 1}" for i in range(width)])


def _is_list_of_sequences(source: Any, width: int) -> bool:
    """A list of flat lists is a list of rows where an observation has several columns."""
    if isinstance(source, np.ndarray):
        return source.ndim == 3
    if not isinstance(source, list | tuple) or not source:
        return False
    first = source[0]
    if isinstance(first, str | os.PathLike):
        return isinstance(first, os.PathLike)
    if isinstance(first, Mapping):
        return any(np.ndim(cells) for cells in first.values())
    return hasattr(first, "__len__") and not (width > 1 and np.shape(first[: width + 1]) == (width,))


def _joined(members: Any, observed: Sequence[str], others: Sequence[str]) -> pd.DataFrame:
    shapes = {m.shape[1:] if type(m) is np.ndarray and m.ndim and len(m) else None for m in members}
    if len(shapes) == 1 and None not in shapes:  # a frame for each of many short arrays would be slow
        table = read_table(np.concatenate(members), observed)
    else:
        members = [read_table(member, observed, others) for member in members]
        for number, member in enumerate(members, start=1):
            if set(member.columns) != set(members[0].columns):
                raise DataError(f"sequence {number} of the list has other columns than the first.")
        table = pd.concat(members, ignore_index=True)
    numbers = np.repeat(np.arange(1, len(members) + 1), [len(member) for member in members])
    return table.assign(**{SEQUENCE: numbers})


def _as_frame(source: Any) -> pd.DataFrame:
    if type(source).__module__.startswith("polars"):
        frame = (source.to_frame() if hasattr(source, "to_frame") else source).lazy().collect()
        source = {c.name: c.to_numpy() if c.dtype.is_numeric() else c.to_list() for c in frame}
    elif np.ma.isMaskedArray(source):
        source = np.ma.filled(source.astype(float), np.nan)
    elif not isinstance(source, pd.DataFrame | pd.Series) and hasattr(source, "to_pandas"):
        source = source.to_pandas()
    try:
        return pd.DataFrame(source, copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"this {type(source).__name__} is not a table ({error}). "
            "Give a path, a data frame, an array with a row per step, or a list of those."
        ) from None
