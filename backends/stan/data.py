"""A bound table in the form that the printed program reads."""

from typing import Any

import numpy as np

from hmmc.backends.stan.interface import Interface
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model


def program_data(model: Model, data: Data) -> dict[str, Any]:
    """Numbers and nested lists, by the names in the `data` block."""
    return {item.name: np.asarray(item.value(data)).tolist() for item in Interface(model).inputs}
