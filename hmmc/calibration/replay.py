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
    seed: int | None = None  # of its fit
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
        return asdict(self.outcome) | {
            "truth": truth,
            "seed": self.seed,
            "fit": self.fit and self.fit.to_json(),
        }

    def __repr__(self) -> str:
        outcome, table = self.outcome, self.summary()
        ending = "converged" if outcome.converged else "did not converge"
        ending += " on a second, longer try." if outcome.retried else "."
        parts = [table.to_string(na_rep="", float_format="{:.4g}".format)] if len(table) else []
        parts.append(f"Run {outcome.number} {f'failed: {outcome.failure}' if outcome.failure else ending}")
        return "\n\n".join(parts) + ("" if self.seed is None else f"\nThe seed of its fit is {self.seed}.")
