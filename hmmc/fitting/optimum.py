"""The result of `optimize`."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self, TypeAlias

import pandas as pd

from hmmc.compiler.ir import Values
from hmmc.fitting.display import aligned, nulled

Status: TypeAlias = Literal["regular", "boundary", "unidentified"]

_SHOWN_OPTIMA = 8
_WORDS = (0, 3)  # each table has a name, two numbers and a note


@dataclass(frozen=True)
class Estimate:
    estimate: float
    se: float  # NaN unless the status is regular
    status: Status


@dataclass(frozen=True)
class LocalOptimum:
    objective: float  # the log-likelihood, plus the log prior for a posterior mode
    log_likelihood: float
    found: int  # how many starts reached it
    problem: str | None


@dataclass(frozen=True, eq=False)
class Optimum:
    """A posterior mode on the natural scale or, with `mle`, a maximum-likelihood estimate."""

    values: Values
    parameters: Mapping[str, Estimate]  # by shown name, derived quantities included
    log_likelihood: float
    aic: float  # NaN with random effects, which count as no whole number of parameters
    bic: float  # its sample size is the number of rows with an observation or a known state
    free_parameters: int
    optima: tuple[LocalOptimum, ...]  # the reported one first
    starts: int  # those that no optimum counts were given up, far below the best
    warnings: tuple[str, ...]
    mle: bool
    backend: str
    seed: int
    # Draws, along the first axis, from the Gaussian on the free coordinates that gave the standard errors.
    nearby: Values = field(default_factory=dict)

    def summary(self) -> pd.DataFrame:
        """The estimate, standard error and status of each parameter."""
        rows = [asdict(estimate) for estimate in self.parameters.values()]
        index = pd.Index(list(self.parameters), name="parameter")
        return pd.DataFrame(rows, index=index, columns=["estimate", "se", "status"])

    def optima_table(self) -> pd.DataFrame:
        index = pd.RangeIndex(1, len(self.optima) + 1, name="optimum")
        return pd.DataFrame([asdict(optimum) for optimum in self.optima], index=index)

    def to_json(self) -> dict[str, Any]:
        """Everything but the arrays, with None for a number that JSON cannot hold."""
        record = {name: value for name, value in vars(self).items() if name not in ("values", "nearby")}
        record["parameters"] = {name: nulled(asdict(each)) for name, each in self.parameters.items()}
        record["optima"] = [nulled(asdict(optimum)) for optimum in self.optima]
        return nulled(record | {"warnings": list(self.warnings)})

    @classmethod
    def from_json(cls, record: Mapping[str, Any], values: Values) -> Self:
        fields = _restored(record)
        fields |= {"values": values, "warnings": tuple(record["warnings"])}
        fields["parameters"] = {
            name: Estimate(**_restored(each)) for name, each in record["parameters"].items()
        }
        fields["optima"] = tuple(LocalOptimum(**_restored(each)) for each in record["optima"])
        return cls(**fields)

    def __str__(self) -> str:
        """Without the warnings, which the caller sends where they belong."""
        kind = "Maximum likelihood" if self.mle else "Posterior mode"
        fit = f"log-likelihood {self.log_likelihood:.3f}, {self.free_parameters} free parameters"
        if math.isfinite(self.aic):
            fit += f", AIC {self.aic:.2f}, BIC {self.bic:.2f}"
        return "\n\n".join(filter(None, [f"{kind}: {fit}", self._estimates_text(), self._optima_text()]))

    def __repr__(self) -> str:
        return "\n\n".join([str(self), *(f"warning: {warning}" for warning in self.warnings)])

    def _estimates_text(self) -> str:
        notes = {"regular": "", "boundary": "on a boundary", "unidentified": "not identified"}
        rows = [
            (
                name,
                _rounded(each.estimate, each.se),
                f"{each.se:.3g}" if each.se >= 0 else "-",
                notes[each.status],
            )
            for name, each in self.parameters.items()
        ]
        return aligned([("", "estimate", "se", ""), *rows], _WORDS) if rows else ""

    def _optima_text(self) -> str:
        if not self.starts:
            return ""
        rows = [
            (str(rank), f"{each.objective:.3f}", str(each.found), each.problem or "")
            for rank, each in enumerate(self.optima[:_SHOWN_OPTIMA], 1)
        ]
        header = ("", "log-likelihood" if self.mle else "log posterior", "found", "")
        more = [f"... and {len(self.optima) - len(rows)} more"] if len(self.optima) > len(rows) else []
        return "\n".join([f"Optima from {self.starts} starts:", aligned([header, *rows], _WORDS), *more])


def _rounded(estimate: float, se: float) -> str:
    """With enough digits to show the standard error's, however far from zero the estimate is."""
    ratio = abs(estimate) / se if se > 0 else 0
    digits = math.ceil(math.log10(ratio)) + 2 if 1 < ratio < 1e13 else 0
    return f"{estimate:.{max(digits, 4)}g}"


def _restored(record: Mapping[str, Any]) -> dict[str, Any]:
    return {k: math.nan if v is None and k != "problem" else v for k, v in record.items()}
