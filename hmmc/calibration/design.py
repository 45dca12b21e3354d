"""All that decides what a calibration's runs give."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from hmmc.backends.cache import content_key
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Density, Parameter
from hmmc.compiler.naming import entries
from hmmc.grammar.diagnostics import HmmcError
from hmmc.model import Model
from hmmc.options import check_backend, check_count, check_seed

_LIBRARIES = ("arviz-stats", "jax", "jaxlib", "numba", "numpy", "numpyro", "scipy", "sympy")


@dataclass(frozen=True, eq=False)
class Side:
    """A model, and the rows that it is simulated into or fitted to."""

    model: Model
    template: Data

    @property
    def names(self) -> set[str]:
        """Of its parameters, as they are shown."""
        return {name for p in self.model.ir.parameters for name, _ in entries(p, self.template.encoding)}

    @property
    def headers(self) -> set[str]:
        return {self.template.names[column.source] for column in self.model.ir.observed}

    @property
    def key(self) -> str:
        data = self.template
        arrays = [
            *data.arrays.values(),
            *data.scored.values(),
            *data.present.values(),
            data.starts,
            data.rows,
        ]
        arrays += [] if data.possible is None else [data.possible]
        digests = (hashlib.sha256(array.tobytes()).hexdigest() for array in arrays)
        return content_key(json.dumps(self.model.recipe | {"origin": ""}), repr(data.encoding), *digests)


@dataclass(frozen=True, eq=False)
class Design:
    fitted: Side
    truth: Side  # is `fitted` unless the data come from another model
    backend: str
    chains: int
    draws: int
    seed: int

    @property
    def key(self) -> str:
        """It leaves out the number of runs, so a longer calibration reuses a shorter one."""
        sides = [self.fitted.key] + [self.truth.key] * (self.truth is not self.fitted)
        options = repr((self.backend, self.chains, self.draws, self.seed))
        return content_key(*sides, options, code_key(), *map(metadata.version, _LIBRARIES))


def design(
    model: Model,
    T: int | None,
    like: Any,
    truth: Model | None,
    *,
    backend: str,
    chains: int,
    draws: int,
    seed: int | None,
) -> Design:
    """Refuses what cannot be calibrated, before any work."""
    options = check_backend(backend), check_count(chains, "chains"), check_count(draws, "draws")
    if not model.ir.parameters:
        raise HmmcError("This model has no free parameter, so there is nothing to calibrate.")
    fitted = source = _side(model, T, like)
    if truth is not None:
        if not isinstance(truth, Model):
            raise HmmcError(f"`truth` must be a model, as `hmmc.load` gives, not {truth!r}.")
        source = _side(truth, T, None if like is None else fitted.template.table)
        _check_comparable(fitted, source)
    return Design(fitted, source, *options, check_seed(seed))


def _side(model: Model, T: int | None, like: Any) -> Side:
    if improper := dict.fromkeys(f"`{p.name}`" for p in model.ir.parameters if _is_improper(p)):
        raise HmmcError(
            f"Calibration needs proper priors, and {model.origin} gives an improper one to "
            f"{', '.join(improper)}. Add both `bounds`, or use a proper density such as `Gaussian(0, 100)`."
        )
    return Side(model, model.template(T, like))


def _is_improper(parameter: Parameter) -> bool:
    """The checker has made a flat prior on a bounded range into a uniform one."""
    densities = (prior for prior in parameter.priors if isinstance(prior, Density))
    return parameter.space == "real" and not all(d.family.proper for d in densities)


def _check_comparable(fitted: Side, truth: Side) -> None:
    if absent := sorted(fitted.headers - truth.headers):
        raise HmmcError(
            f"The model describes `{absent[0]}`, which the truth does not simulate. "
            "Give both the same `columns`."
        )
    if fitted.model.ir.layout.known not in (None, truth.model.ir.layout.known):
        raise HmmcError(
            "The model has a `known` column that the truth does not fill. Give both the same one."
        )
    if fitted.names.isdisjoint(truth.names):
        raise HmmcError(
            "The model and the truth share no free parameter's name, so there is nothing to rank. "
            "`hmmc explain` lists each one's."
        )


@cache
def code_key() -> str:
    """Changes with any of hmmc's source."""
    packages = ("hmmc", "hmmc.backends", "hmmc.compiler", "hmmc.grammar")
    files = {
        path
        for package in packages
        for path in Path(str(resources.files(package))).rglob("*")
        if path.is_file() and (path.suffix in (".py", ".lark") or "templates" in path.parts[-3:])
    }
    return content_key(*sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files))
