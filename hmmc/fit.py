"""A fitted model as users hold it."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from hmmc.compiler.data.bound import Data
from hmmc.fitting import summary
from hmmc.fitting.optimum import Optimum
from hmmc.fitting.posterior import Posterior
from hmmc.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    model: Model
    data: Data
    result: Posterior | Optimum

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.result.warnings

    def summary(self, interval: float = 0.9) -> pd.DataFrame:
        """A row for each parameter and derived quantity."""
        if isinstance(self.result, Optimum):
            return self.result.summary()
        modes = self.result.stats["mode"]
        return summary.summarise(self.model.ir, self.data.encoding, self.result.values, interval, modes)

    def to_json(self, interval: float = 0.9) -> dict[str, Any]:
        """What `--json` prints."""
        if isinstance(self.result, Optimum):
            return self.result.to_json()
        return summary.as_json(self.result, self.summary(interval))

    def to_text(self, interval: float = 0.9) -> str:
        if isinstance(self.result, Optimum):
            return str(self.result)
        return summary.as_text(self.result, self.summary(interval))

    def __repr__(self) -> str:
        return self.to_text()
