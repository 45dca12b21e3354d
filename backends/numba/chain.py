"""A model at one set of parameter values, on one table, as the numbers that the recursions need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Values
from hmmc.compiler.stays import Stays, evaluate_stays, first_rows, initial_at, lay_out


@dataclass(frozen=True, eq=False)
class Chain:
    """K states and T rows in S sequences. An axis of length 1 holds for every sequence or row."""

    initial: NDArray[Any]  # (K, 1 or S)
    transition: NDArray[Any]  # (K, K, 1 or T): [from, to, t] is the move into row t
    log_density: NDArray[Any]  # (K, T)
    starts: NDArray[Any]  # (S + 1,) int64: each sequence's first row, then T
    stays: Stays | None = None  # the laws of the stays of a semi-Markov model


@dataclass(frozen=True, eq=False)
class Smoothing:
    """State probabilities, which are all zero where the rows that they are given cannot happen."""

    filtered: NDArray[Any]  # (K, T): given the sequence's rows so far
    smoothed: NDArray[Any]  # (K, T): given all of its rows
    log_likelihood: NDArray[Any]  # (S,)


def build_chain(evaluator: Any, values: Values, data: Data) -> Chain:
    model = evaluator.model
    return Chain(
        np.asarray(initial_at(evaluator, values, first_rows(model, data)), dtype=float),
        np.asarray(evaluator.transition(values, data.arrays), dtype=float),
        np.asarray(evaluator.log_density(values, data), dtype=float),
        data.starts,
        evaluate_stays(evaluator, values, lay_out(model, data)) if model.durations else None,
    )
