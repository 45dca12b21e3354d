"""A fitted model as users hold it. Each method imports what it needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hmmc.compiler.data.bound import Data
from hmmc.files import PathLike, check_writable, write_text
from hmmc.fitting import summary
from hmmc.fitting.optimum import Optimum
from hmmc.fitting.posterior import Posterior
from hmmc.model import Model
from hmmc.options import check_count, check_seed

if TYPE_CHECKING:
    import xarray as xr

    from hmmc.answers.ensemble import Ensemble
    from hmmc.answers.replicates import Replicate
    from hmmc.plots.style import Picture


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A posterior or an optimum, with its model and data.

    A method's `data` is a new table, which is read as the fitted one was; without it, the fitted one is used.
    In column names, `k` is a state's number or name, and `q05` and `q95` follow `interval`. Whatever has a
    default `seed` gives the same result every time.
    """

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

    def bind(self, data: Any, *, columns: Sequence[str] | None = None, sequence: str | None = None) -> Data:
        """A new table for any method's `data`, whose `columns` or `sequence` may have other names."""
        from hmmc.answers.newdata import bind_renamed

        if columns is None and sequence is None:
            return data if isinstance(data, Data) else self.model.bind(data, self.data.encoding)
        return bind_renamed(self.model, self.data, data, columns, sequence)

    def ensemble(self, data: Any = None, rng: np.random.Generator | None = None) -> "Ensemble":
        """The draws, or the one optimum, on a table: what the functions of `hmmc.answers` take."""
        from hmmc.answers.ensemble import Ensemble
        from hmmc.answers.newcomers import informed

        best = self.result.values if isinstance(self.result, Optimum) else self.result.mode
        fitted = Ensemble.of(self.model.ir, self.data, self.result.values, best)
        return fitted if data is None else informed(fitted, self.bind(data), rng or random_stream(1))

    def decode(
        self,
        data: Any = None,
        *,
        interval: float | None = None,
        parts: str | Sequence[str] = ("state", "filtered", "smoothed"),
        seed: int | None = 1,
    ) -> pd.DataFrame:
        """The table, in its own order, with `state`, `filtered_k` and `smoothed_k`.

        `state` is the most likely path at the best mode, and the probabilities are averaged over the draws.
        `interval` adds bands, such as `smoothed_k_q05`. `parts` picks among the three, to save time.
        """
        from hmmc.answers.decoding import decode

        return decode(self.ensemble(data, random_stream(seed)), interval, parts)

    def paths(self, n: int = 100, data: Any = None, *, seed: int | None = 1) -> pd.DataFrame:
        """Joint draws of the states, `path_1` to `path_n`, beside the sequence and time of each row."""
        from hmmc.answers.paths import path_table

        rng = random_stream(seed)
        return path_table(self.ensemble(data, rng), check_count(n, "n"), rng)

    def stays(self, n: int = 100, data: Any = None, *, seed: int | None = 1) -> pd.DataFrame:
        """The stays of n drawn paths: each one's sequence, `path`, `state`, `start`, `length`, `censored`."""
        from hmmc.answers.paths import draw_paths, stay_table

        rng = random_stream(seed)
        ensemble = self.ensemble(data, rng)
        return stay_table(ensemble.model, ensemble.data, draw_paths(ensemble, check_count(n, "n"), rng))

    def occupancy(
        self, data: Any = None, *, n: int = 400, interval: float = 0.9, seed: int | None = 1
    ) -> pd.DataFrame:
        """A row for each state, from n drawn paths: its `share` of the steps, its number of `stays` and their
        mean `length`, each with the endings `_mean`, `_q05` and `_q95`."""
        from hmmc.answers.intervals import Interval
        from hmmc.answers.paths import occupancy

        rng = random_stream(seed)
        return occupancy(self.ensemble(data, rng), check_count(n, "n"), Interval.of(interval), rng)

    def forecast(
        self,
        horizon: int,
        data: Any = None,
        *,
        future: Any = None,
        interval: float = 0.9,
        seed: int | None = 1,
    ) -> pd.DataFrame:
        """For each sequence and later step `h`: `prob_k`, `COLUMN_mean`, `COLUMN_q05` and `COLUMN_q95`.

        The sequence and the time are carried on. A categorical column also has `COLUMN_prob_CATEGORY` and
        `COLUMN_mode`, and only those if it holds text. `future` is a table of the covariates to come.
        """
        from hmmc.answers.forecasting.forecast import forecast

        rng = random_stream(seed)
        return forecast(self.ensemble(data, rng), horizon, future, interval, rng)

    def predict(
        self, what: str = "transition", at: Any = None, *, interval: float = 0.9, seed: int | None = 1
    ) -> pd.DataFrame:
        """The "transition", "stationary" or "initial" probabilities, or such as "step.mu" or "y.mean".

        `at` maps covariates to values, of which every combination is taken, or is a table of cases. Any other
        covariate is held at its mean or commonest label, and a random effect at its population's centre;
        `attrs["held"]` says where. The columns are those of `at`, then `from` and `to` or `state`
        (and `entry` for a vector), then `mean`, `q05` and `q95`. For an optimum, `mean` is the estimate,
        and what depends on a parameter with no standard error has no interval.
        """
        from hmmc.answers.effects import predict

        optimum = self.result if isinstance(self.result, Optimum) else None
        return predict(self.ensemble(), what, at, interval, random_stream(seed), optimum)

    def residuals(self, data: Any = None, *, seed: int | None = 1) -> pd.DataFrame:
        """Forecast pseudo-residuals under each observed column's name, beside each row's sequence and time.

        They are independent standard normals if the model is right.
        """
        from hmmc.answers.residuals import residual_table

        rng = random_stream(seed)
        return residual_table(self.ensemble(data, rng), rng)

    def replicates(
        self, n: int = 100, *, like: Any = None, T: int | None = None, seed: int | None = 1
    ) -> Iterator["Replicate"]:
        """Posterior predictive data sets, one at a time, each with `observed`, `states` and `table()`.

        They have the sequences, covariates and gaps of `like`, or of the fitted table, and `T` keeps its
        first rows. For a model with no covariate, `T` alone gives one sequence of that length.
        """
        from hmmc.answers import replicates

        data, rng = self.data, random_stream(seed)
        if like is None and T is not None and not replicates.reads_covariates(self.model.ir):
            data = replicates.template(self.model.ir, data, check_count(T, "T"))
        elif like is not None or T is not None:
            data = self.model.template(T, data.table if like is None else like, data.encoding)
        return replicates.replicates(self.ensemble().on(data, rng), check_count(n, "n"), rng)

    def simulate(self, T: int | None = None, *, like: Any = None, seed: int | None = None) -> pd.DataFrame:
        """One of `replicates` as a table, with the parameters drawn in `attrs["parameters"]`."""
        return next(self.replicates(1, like=like, T=T, seed=seed)).table()

    def statistics(
        self, functions: Mapping[str, Callable[..., Any]] | None = None, *, n: int = 200, seed: int | None = 1
    ) -> pd.DataFrame:
        """Functions of one column's values, on the data and on n replicates.

        The columns are `column`, `statistic`, `replicate`, `observed` and `replicated`. The default functions
        are the mean, sd, min, max and autocorrelation.
        """
        from hmmc.answers.replicates import USUAL_STATISTICS, statistic_table

        return statistic_table(
            self.ensemble(), functions or USUAL_STATISTICS, check_count(n, "n"), random_stream(seed)
        )

    def plot(self, kind: str = "states", **options: Any) -> "Picture":
        """A matplotlib figure: "states", "probabilities", "densities", "transitions", "stays", "effects",
        "forecast", "residuals", "predictive", "statistics", "predictive_stays" or "traces"."""
        from hmmc.plots.catalogue import plot

        return plot(self, kind, **options)

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        from hmmc.report.page import report

        check_writable(path)
        write_text(path, report(self))

    def _repr_html_(self) -> str:
        from hmmc.report.page import fragment

        return fragment(self)

    @cached_property
    def datatree(self) -> "xr.DataTree":
        """For ArviZ: `posterior`, `sample_stats` and `observed_data`, and the best `mode`.

        It has no `log_likelihood`, since rows depend on each other: `hmmc.compare` cross-validates.
        """
        from hmmc.saving.datatree import build_tree

        return build_tree(self.model.ir, self.data, self.result)

    def save(self, path: PathLike) -> None:
        """Write one NetCDF file, which ArviZ and `hmmc.load_fit` open."""
        from hmmc.saving.netcdf import save_fit

        save_fit(self, path)


def random_stream(seed: int | None) -> np.random.Generator:
    """A stream of its own: residuals must not reuse the uniforms that simulated data from the same seed."""
    return np.random.default_rng(check_seed(seed)).spawn(1)[0]
