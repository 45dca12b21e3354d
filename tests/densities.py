"""Builds and evaluates single densities, with no model file."""

from typing import Any

import numpy as np
import sympy

from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.ir import Density, Layout, Model
from hmmc.compiler.reader import Reader

READER = Reader(Model("", ("1",), (), (), (), (), (1,), ((1,),), ((True,),), (), (), Layout()))


def density(name: str, *args: Any, **options: Any) -> Density:
    """Arguments and options are numbers, lists of numbers or sympy expressions."""

    def converted(arg: Any) -> Any:
        return tuple(map(converted, arg)) if np.ndim(arg) else sympy.sympify(arg)

    return Density(
        FAMILIES[name], tuple(map(converted, args)), **{k: converted(v) for k, v in options.items()}
    )


def at(formula: Any, law: Density, y: Any) -> Any:
    return READER.at(formula, law, np.atleast_1d(y), {}, {})[0]
