"""The Python names in a generated module."""

import builtins
import copy
import keyword

from hmmc.backends.numpyro.embed import names_in
from hmmc.compiler.functions import Composite
from hmmc.compiler.ir import Model
from hmmc.compiler.symbols import Column

_RUNTIME = "hmmc.backends.numpyro.runtime"
_MODULES = (
    *(
        f"{_RUNTIME}.{name}"
        for name in ("markov", "semi_markov", "lengths", "supports", "functions", "gaps", "table")
    ),
    "hmmc.compiler.data.layout",
    "hmmc.compiler.equilibrium",
)
_TEMPLATE_NAMES = {
    *("K", "T", "allowed", "data", "first", "gaps", "likelihood", "log_density", "log_likelihood"),
    *("model", "numpyro", "observed", "parameters", "pattern", "patterns", "possible", "prepare"),
    *("prior", "rows", "starts", "table", "length", "lengths", "row"),
}


class Scope:
    """Gives out names that hide nothing which the module needs. A name in use gains an underscore."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.modules = list(dict.fromkeys([*_MODULES, *_joint_modules(model)]))  # whose names code may use
        self.composites: dict[type[Composite], None] = {}  # those called so far
        self._taken = {*keyword.kwlist, *dir(builtins), *_TEMPLATE_NAMES}
        self._taken.update(composite.snake_name() for composite in Composite.__subclasses__())
        self._taken.update(*map(names_in, self.modules))
        columns = dict.fromkeys(model.observed + model.features)
        self.columns = {column.name: self.fresh(column.name) for column in columns}
        idents = [p.ident for p in model.parameters] + [c.ident for c in model.constants]
        self.arrays = {ident: self.fresh(ident) for ident in idents}
        self.scored = {column.name: self.fresh(f"{column.name}_scored") for column in model.observed}
        self.levels = {column.source: self.fresh(_plural(column)) for column in _factors(model)}

    def local(self) -> "Scope":
        """For a function that reads none of the model's arrays, and may reuse the names given out so far."""
        inner = copy.copy(self)
        inner._taken = set()
        return inner

    def fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def numbered(self, stem: str) -> str:
        """The first of stem, stem_2, stem_3, ... that is free."""
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        return self.fresh(name)


def _factors(model: Model) -> list[Column]:
    """One column for each source of levels."""
    columns = (axis.column for p in model.parameters for axis in p.axes if axis.kind == "level")
    return list({column.source: column for column in columns if column}.values())


def _plural(factor: Column) -> str:
    return f"{factor.name.removesuffix('_level')}_levels"


def _joint_modules(model: Model) -> list[str]:
    densities = [density for emission in model.emissions for density in emission.densities]
    densities += [prior for p in model.parameters for prior in p.priors if not isinstance(prior, tuple)]
    return [density.family.joint.log_density.__module__ for density in densities if density.family.joint]
