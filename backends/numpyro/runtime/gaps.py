"""Missing entries inside a multivariate observation."""

from typing import Any

import numpy as np


def gap_patterns(*seen: Any) -> tuple[Any, Any]:
    """The distinct masks of seen columns, and each row's position among them; none if all are seen."""
    masks = np.stack(seen, axis=-1)
    return (masks[:0], np.zeros(0, int)) if masks.all() else np.unique(masks, axis=0, return_inverse=True)
