"""A calibration's result, as a table, as JSON and as text."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

import pandas as pd

from hmmc.calibration.design import Design
from hmmc.calibration.outcome import Outcome
from hmmc.calibration.uniformity import FALSE_ALARMS, Finding, detectable, examine
from hmmc.options import check_count

if TYPE_CHECKING:
    from hmmc.calibration.replay import Replay
    from hmmc.plots.style import Picture

TOLERATED_FAILURES: Final = 0.02  # as a share of the runs
_SHOWN = 8  # run numbers or names in a list
_FORMATS = {
    "coverage_50": "{:.0%}",
    "coverage_90": "{:.0%}",
    "bias": "{:+.2f}",
    "width": "{:.2f}",
    "p_value": "{:.2g}",
}


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """Runs count from 1. A failed run has no draws, and every other run is ranked."""

    design: Design
    outcomes: tuple[Outcome, ...]

    @property
    def calibrated(self) -> bool:
        return not self.misses and not self._too_many_failed

    @property
    def runs(self) -> int:
        return len(self.outcomes)

    @property
    def failures(self) -> dict[int, str]:
        """Why each failed run has no draws."""
        return {outcome.number: outcome.failure for outcome in self.outcomes if outcome.failure is not None}

    @property
    def retried(self) -> list[int]:
        """The runs whose first fit did not converge."""
        return [outcome.number for outcome in self.outcomes if outcome.retried]

    @property
    def unconverged(self) -> list[int]:
        """The runs whose longer second fit did not converge either."""
        return [outcome.number for outcome in self.outcomes if not outcome.converged]

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """A row for each ranked run and a column for each quantity: the truth's place, on (0, 1)."""
        ranked = [outcome for outcome in self.outcomes if outcome.failure is None]
        return pd.DataFrame(
            [each.ranks for each in ranked], pd.Index([each.number for each in ranked], name="run")
        )

    @cached_property
    def findings(self) -> dict[str, Finding]:
        count = len(self.ranks.columns)
        return {name: examine(self.ranks[name].to_numpy(), count) for name in self.ranks.columns}

    @property
    def misses(self) -> dict[str, str]:
        """The kind of miss of each quantity that has one, the clearest first."""
        clearest = sorted(self.findings.items(), key=lambda item: item[1].p_value)
        return {name: finding.miss for name, finding in clearest if finding.miss}

    def summary(self) -> pd.DataFrame:
        """A row for each quantity."""
        index, columns = pd.Index(list(self.findings), name="quantity"), [f.name for f in fields(Finding)]
        return pd.DataFrame(map(asdict, self.findings.values()), index, columns)

    def plot(self, quantities: str | Sequence[str] | None = None) -> "Picture":
        """How far the distribution of each quantity's ranks is from uniform, with a simultaneous band."""
        from hmmc.calibration.plots import plot_ranks

        return plot_ranks(self, [quantities] if isinstance(quantities, str) else quantities)

    def replay(self, run: int) -> "Replay":
        """That run again, in this process, with its `data`, `truth` and `fit`."""
        from hmmc.calibration.experiment import Experiment

        return Experiment(self.design).run(check_count(run, "run"))

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "calibrated": self.calibrated,
            "runs": self.runs,
            "failed_runs": len(self.failures),
            "unconverged_runs": len(self.unconverged),
            "retried_runs": len(self.retried),
            "quantities": {name: asdict(finding) for name, finding in self.findings.items()},
            "failures": {str(number): reason for number, reason in self.failures.items()},
            "unconverged": self.unconverged,
            "false_alarm_rate": FALSE_ALARMS,
            "seed": self.design.seed,
            "backend": self.design.backend,
        }

    def __repr__(self) -> str:
        formats = {column: pattern.format for column, pattern in _FORMATS.items()}
        table = self.summary().fillna({"miss": ""}).rename_axis(None).to_string(formatters=formats)
        lines = [*map(str.rstrip, table.splitlines()), ""] if self.findings else []
        return "\n".join(lines + [textwrap.fill(each, 100) for each in (*self._account(), self._verdict())])

    @property
    def _too_many_failed(self) -> bool:
        return len(self.failures) > TOLERATED_FAILURES * self.runs

    def _account(self) -> Iterator[str]:
        yield (
            f"{self.runs} run{'s' * (self.runs != 1)} by {self.design.backend}, seed {self.design.seed}: "
            f"{len(self.failures)} failed, {len(self.retried)} retried, {len(self.unconverged)} unconverged."
        )
        if self.unconverged:
            yield f"Unconverged, and ranked all the same: {_runs(self.unconverged)}."
        by_reason = defaultdict(list)
        for number, reason in self.failures.items():
            by_reason[reason].append(number)
        for reason in sorted(by_reason, key=lambda reason: -len(by_reason[reason]))[:_SHOWN]:
            yield f"Failed, {_runs(by_reason[reason])}: {reason}"
        if len(by_reason) > _SHOWN:
            yield f"The JSON has {len(by_reason) - _SHOWN} more reasons for failure."

    def _verdict(self) -> str:
        if self.calibrated:
            bias, narrowing = detectable(len(self.ranks), len(self.findings))
            return (
                f"Calibrated: no quantity misses, at a false-alarm rate of {FALSE_ALARMS:.0%} in all. "
                f"This many runs may overlook a bias under {bias:.2f} standard deviations, or intervals "
                f"under {narrowing:.0%} too narrow."
            )
        reasons = [f"{name} is {miss}" for name, miss in self.misses.items()]
        if self._too_many_failed:
            reasons.insert(0, f"more than {TOLERATED_FAILURES:.0%} of the runs failed")
        return f"Not calibrated: {_listed(reasons, '; ')}."


def _runs(numbers: Sequence[int]) -> str:
    return f"run{'s' * (len(numbers) > 1)} {_listed(list(map(str, numbers)), ', ')}"


def _listed(items: Sequence[str], separator: str) -> str:
    more = [f"and {len(items) - _SHOWN} more"] if len(items) > _SHOWN else []
    return separator.join([*items[:_SHOWN], *more])
