"""A table after it has been bound to a model."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Encoding:
    """What is learnt from the fitted table and reused on new ones, by `Column.source`."""

    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of factors
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of observed text
    scales: dict[str, tuple[float, float]] = field(default_factory=dict)  # mean, standard deviation
    headers: dict[str, str] = field(default_factory=dict)  # of observed columns that the table named


@dataclass(frozen=True, eq=False)
class Data:
    """T rows in S sequences, laid end to end in time order, with absent steps filled in."""

    # By `Column.name`, for observed columns and features: (T,) float64, or int64 positions for a
    # factor. A missing value holds a harmless stand-in, so that masked terms have finite gradients.
    arrays: dict[str, NDArray[Any]]
    # By observed `Column.name`: (T,) bool, true where the value is there and so are its term's lags.
    scored: dict[str, NDArray[Any]]
    starts: NDArray[Any]  # (S + 1,) int64: each sequence's first row, then T
    possible: NDArray[Any] | None  # (K, T) bool from `known`; None when the model has no such column
    encoding: Encoding
    table: Any  # the DataFrame as it was read, with all its columns, in its own order
    rows: NDArray[Any]  # (T,) int64: each row's position in `table`, or -1 for an absent step
    names: dict[str, str]  # the table's header for each `Column.source` and layout column
    notes: tuple[str, ...] = ()  # what was left out, added or reordered, for the user
    # By `Column.name`, for observed columns and features: (T,) bool, false where a stand-in is held.
    present: dict[str, NDArray[Any]] = field(default_factory=dict)
    row_numbers: NDArray[Any] | None = None  # what users call `table`'s rows, if empty ones were dropped

    @property
    def T(self) -> int:
        return int(self.starts[-1])
