"""Bayesian hidden Markov and semi-Markov models, compiled to Stan or NumPyro.

Every density and link of the language is a function here too: `hmmc.Poisson(lambda_=hmmc.Gamma(2, 0.1))`.
Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hmmc.grammar.diagnostics import DataError, HmmcError, ModelError

if TYPE_CHECKING:
    from hmmc.answers.comparison.compare import compare
    from hmmc.builders import hmm
    from hmmc.builders import hmm as specify
    from hmmc.model import Model, load, parse
    from hmmc.saving.netcdf import load_fit
    from hmmc.starter import draft

__all__ = [
    "DataError",
    "HmmcError",
    "Model",
    "ModelError",
    "compare",
    "draft",
    "hmm",
    "load",
    "load_fit",
    "parse",
    "specify",
]

_HOMES = {
    "Model": "hmmc.model",
    "compare": "hmmc.answers.comparison.compare",
    "draft": "hmmc.starter",
    "hmm": "hmmc.builders",
    "load": "hmmc.model",
    "load_fit": "hmmc.saving.netcdf",
    "parse": "hmmc.model",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("hmmc")
    name = "hmm" if name == "specify" else name
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name[:1].isupper() and name in _densities():
        return import_module("hmmc.builders").builder(name)
    raise AttributeError(f"module 'hmmc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_densities()]


def _densities() -> list[str]:
    return list(import_module("hmmc.compiler.check.signatures").SPECS)
