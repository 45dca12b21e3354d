"""SciPy's modules, loaded at first use so that checking and compiling a model never load them."""

import importlib
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _LazyModule:
    module: str

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.module), name)


special = _LazyModule("scipy.special")
stats = _LazyModule("scipy.stats")
