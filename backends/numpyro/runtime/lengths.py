"""The lengths of stays that a generated module sums over. It needs no JAX."""

from typing import Any

import numpy as np


def stay_lengths(starts: Any) -> Any:
    """Every length that a stay can have within a sequence, which makes the likelihood exact.

    The cost is proportional to their number. Passing only the first D leaves out paths with a stay of
    more than D rows.
    """
    return np.arange(1, np.diff(starts).max() + 1)
