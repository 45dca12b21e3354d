"""All of one run, to look into."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from hmmc.calibration.outcome import Outcome
from hmmc.fit import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """A run done again. A failed one has whatever came before its `failure`."""

    outcome: Outcome
    data: pd.DataFrame | None = None
    truth: dict[str, float] | None = None  # by shown name, labelled as it was ranked
    fit: Fit | None = None

    def summary(self) -> pd.DataFrame:
        """The fit's summary beside the truth and its rank."""
        truth = pd.DataFrame({"truth": self.truth or {}, "rank": self.outcome.ranks})
        if self.fit is None:
            return truth[["truth"]]
        return pd.concat([self.fit.summary(), truth], axis=1)

    def to_json(self) -> dict[str, Any]:
        """What `--replay --json` prints. A true value that is not finite is None."""
        truth = {name: value if math.isfinite(value) else None for name, value in (self.truth or {}).items()}
        return asdict(self.outcome) | {"truth": truth, "fit": self.fit and self.fit.to_json()}

    def __repr__(self) -> str:
        outcome, table = self.outcome, self.summary()
        if self.fit is None:
            ending = f"failed: {outcome.failure}"
        else:
            ending = "converged" if outcome.converged else "did not converge"
            ending += " on a second, longer try." if outcome.retried else "."
            ending += f" Its fit's seed is {self.fit.to_json()['seed']}."
        shown = table.to_string(na_rep="", float_format="{:.4g}".format) + "\n\n" if len(table) else ""
        return f"{shown}Run {outcome.number} {ending}"
