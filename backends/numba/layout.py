"""How rows are dealt into SIMD lanes.

The T rows, all sequences end to end, are cut into `LANES` runs of N steps: row t is step `t % N` of lane
`t // N`. An array that is (..., T) elsewhere is (N, ..., LANES) here, so one step of all lanes is contiguous.
"""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

LANES: Final = 8

# What a row is to its sequence. Each row of padding, after the last real one, stands alone.
LATER: Final = 0.0
FIRST: Final = 1.0
PADDING: Final = 2.0

_CACHED_NUMBERS = 2**14


def padded(rows: NDArray[Any], fill: float | None = None) -> NDArray[Any]:
    """(..., T) lengthened to a multiple of `LANES`, with `fill` or else with copies of the last row."""
    missing = -rows.shape[-1] % LANES
    if not missing:
        return rows
    last = rows[..., -1:] if fill is None else np.full_like(rows[..., -1:], fill)
    return np.concatenate([rows, last.repeat(missing, axis=-1)], axis=-1)


def to_lanes(rows: NDArray[Any], fill: float | None = None) -> NDArray[Any]:
    """(..., T) as a new array of (N, ..., LANES)."""
    runs = padded(rows, fill).reshape(*rows.shape[:-1], LANES, -1)
    return np.moveaxis(runs, -1, 0).copy()


def from_lanes(steps: NDArray[Any], T: int) -> NDArray[Any]:
    """(N, ..., LANES) as (..., T)."""
    runs = np.empty((*steps.shape[1:], len(steps)))
    block = _CACHED_NUMBERS // steps[0].size + 1
    for begin in range(0, len(steps), block):  # all at once, NumPy would read the memory `LANES` times
        runs[..., begin : begin + block] = np.moveaxis(steps[begin : begin + block], 0, -1)
    return runs.reshape(*steps.shape[1:-1], -1)[..., :T]


def roles(starts: NDArray[Any]) -> NDArray[Any]:
    """(T,): `FIRST` or `LATER`."""
    role = np.full(starts[-1], LATER)
    role[starts[:-1]] = FIRST
    return role


def sequence_numbers(starts: NDArray[Any]) -> NDArray[Any]:
    """(T,): the sequence that each row is in."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
