"""The model as users hold it. Each method imports what it needs, so that checking and printing stay light."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hmmc.compiler.check.driver import check_text
from hmmc.compiler.fix import fix
from hmmc.grammar.diagnostics import HmmcError
from hmmc.grammar.parse import MAX_CHARACTERS
from hmmc.options import check_backend, check_count, check_seed

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

    from hmmc.answers.ensemble import Ensemble
    from hmmc.backends.numpyro.density import LogDensity
    from hmmc.calibration.verdict import Calibration
    from hmmc.compiler.data.bound import Data, Encoding
    from hmmc.compiler.evaluate import Evaluator
    from hmmc.fit import Fit
    from hmmc.plots.style import Picture

_log = logging.getLogger("hmmc")


class Text(str):
    """Text that an interactive session shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def load(path: str | os.PathLike[str], **overrides: Any) -> "Model":
    """Read a `.hmm` file. A keyword replaces one of its arguments or abbreviations, as in `K=3`."""
    return Model(read_model_text(path), os.fspath(path), overrides)


def parse(text: str, **overrides: Any) -> "Model":
    """Read a model from the text of a `.hmm` file."""
    return Model(text, overrides=overrides)


def read_model_text(path: str | os.PathLike[str]) -> str:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise HmmcError(f"The model `{path}` cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise HmmcError(f"`{path}` is not UTF-8 text. If it is a model, save it again as UTF-8.") from None


class Model:
    """A checked model. `data` is everywhere a path, a DataFrame, an array or a list of arrays."""

    def __init__(
        self,
        text: str,
        origin: str = "model",
        overrides: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        *,
        saved: bool = False,
    ) -> None:
        self.text, self.origin = text, origin
        self._overrides, self._fixed = _plain(overrides or {}), _plain(fixed or {})
        self.ir = check_text(text, origin, self._overrides)
        if self._fixed:
            self.ir = fix(self.ir, self._fixed, saved=saved)

    @property
    def name(self) -> str:
        return self.ir.name

    @property
    def recipe(self) -> dict[str, Any]:
        """All that makes this model, as JSON holds it."""
        origin = Path(self.origin).name
        return {"text": self.text, "origin": origin, "overrides": self._overrides, "fixed": self._fixed}

    @classmethod
    def from_recipe(cls, recipe: Mapping[str, Any]) -> Self:
        return cls(**recipe, saved=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_recipe, (self.recipe,)

    def __repr__(self) -> str:
        return str(self.explain())

    def explain(self) -> Text:
        """The model as it was read."""
        from hmmc.compiler.explain import explain

        return Text(explain(self.ir))

    def compile(self, to: str = "numpyro") -> Text:
        """The source of a Stan program or a NumPyro module that runs without hmmc."""
        return Text(import_module(f"hmmc.backends.{check_backend(to)}.program").print_program(self.ir))

    def compile_data(self, data: Any, to: str = "numpyro") -> dict[str, Any]:
        """The data that the compiled source takes, as JSON holds them."""
        return import_module(f"hmmc.backends.{check_backend(to)}.data").program_data(self.ir, self.bind(data))

    def fix(self, values: Mapping[str, Any]) -> Self:
        """This model with parameters held at values, given as `{"mu[1]": 0}` or as `{"mu": [0, 3]}`."""
        return type(self)(self.text, self.origin, self._overrides, self._fixed | dict(values))

    def bind(self, data: Any, encoding: "Encoding | None" = None, *, observed: bool = True) -> "Data":
        """The table as this model reads it. What was left out or added is logged as a warning."""
        from hmmc.compiler.data.bind import bind

        bound = bind(self.ir, data, encoding, observed=observed)
        for note in bound.notes:
            _log.warning("note: %s", note)
        return bound

    def template(self, T: int | None, like: Any, encoding: "Encoding | None" = None) -> "Data":
        """The rows to simulate into: `T` of them, or those of `like`, of which `T` keeps the first."""
        from hmmc.compiler.data.bind import blank

        if like is None:
            if T is None:
                raise HmmcError(
                    "Say how many rows to simulate with `-T N`, or give a table with `--like DATA`. "
                    "In Python, those are `T=` and `like=`."
                )
            return blank(self.ir, check_count(T, "T"))
        data = self.bind(like, encoding, observed=False)
        if T is None or len(data.table) == T:
            return data
        if check_count(T, "T") > len(data.table):
            raise HmmcError(f"`T` is {T}, but the table has only {len(data.table)} rows. Leave `T` out.")
        return self.bind(data.table.iloc[:T], encoding, observed=False)

    def simulate(
        self,
        T: int | None = None,
        *,
        like: Any = None,
        seed: int | None = None,
        lag_start: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """Draw the parameters from their priors, and then the states and observations.

        `like` lends its sequences, covariates and gaps. `lag_start` gives, by column, the values of the rows
        that are too early for their lags. The parameters drawn are in the result's `attrs["parameters"]`.
        """
        from hmmc.compiler.naming import by_name
        from hmmc.compiler.simulate.priors import draw_prior
        from hmmc.compiler.simulate.series import as_table, simulate

        data, rng = self.template(T, like), np.random.default_rng(check_seed(seed))
        values = draw_prior(self.ir, data.encoding, rng)
        table = as_table(self.ir, data, simulate(self.ir, values, data, rng, lag_start=lag_start))
        table.attrs["parameters"] = {k: float(v) for k, v in by_name(self.ir, data.encoding, values).items()}
        return table

    def log_likelihood(self, data: Any, backend: str = "numpyro") -> float:
        """For a model with no free parameter. It includes every constant."""
        from hmmc.fitting.likelihood import log_likelihood

        self.require_fixed("a log-likelihood")
        return log_likelihood(self.ir, self.bind(data), {}, check_backend(backend))

    def decode(
        self, data: Any, *, parts: str | Sequence[str] = ("state", "filtered", "smoothed")
    ) -> "pd.DataFrame":
        """As `Fit.decode`, for a model with no free parameter."""
        from hmmc.answers.decoding import decode

        return decode(self._ensemble(data, "decoding"), parts=parts)

    def forecast(
        self, horizon: int, data: Any, *, future: Any = None, interval: float = 0.9, seed: int | None = 1
    ) -> "pd.DataFrame":
        """As `Fit.forecast`, for a model with no free parameter."""
        from hmmc.answers.forecasting.forecast import forecast

        rng = np.random.default_rng(check_seed(seed))
        return forecast(self._ensemble(data, "a forecast"), horizon, future, interval, rng)

    def _ensemble(self, data: Any, purpose: str) -> "Ensemble":
        from hmmc.answers.ensemble import Ensemble

        self.require_fixed(purpose)
        return Ensemble(self._evaluator, self.bind(data), {}, {})

    @cached_property
    def _evaluator(self) -> "Evaluator":
        from hmmc.compiler.evaluate import Evaluator

        return Evaluator(self.ir)

    def require_fixed(self, purpose: str) -> None:
        if self.ir.parameters:
            names = ", ".join(dict.fromkeys(f"`{parameter.name}`" for parameter in self.ir.parameters))
            raise HmmcError(
                f"For {purpose} every parameter needs a value, and these have none: {names}. "
                "Fit the model, as in `hmmc fit MODEL DATA -o FIT`, or write numbers in their place, "
                "with `InitialFixed` and `TransitionFixed` for the chain."
            )

    def log_density(self, data: Any) -> "LogDensity":
        """What `fit` samples, Jacobian included, on unconstrained coordinates."""
        from hmmc.backends.numpyro.density import LogDensity

        return LogDensity(self.ir, self.bind(data))

    def fit(
        self,
        data: Any,
        *,
        backend: str = "numpyro",
        chains: int = 4,
        draws: int = 1000,
        seed: int | None = None,
        progress: bool = True,
    ) -> "Fit":
        """Sample the posterior. It needs no starting values and no tuning."""
        backend, seed, bound = check_backend(backend), check_seed(seed), self.bind(data)
        from hmmc.backends.numba.ahead import compiling_ahead

        with compiling_ahead(self.ir):
            from hmmc.fit import Fit
            from hmmc.fitting.sample import sample_posterior

            posterior = sample_posterior(
                self.ir, bound, backend=backend, chains=chains, draws=draws, seed=seed, progress=progress
            )
        return _announced(Fit(self, bound, posterior))

    def optimize(self, data: Any, *, mle: bool = False, backend: str = "numpyro", seed: int = 1) -> "Fit":
        """The posterior mode on the natural scale or, with `mle`, the maximum-likelihood estimate."""
        backend, seed, bound = check_backend(backend), check_seed(seed), self.bind(data)
        from hmmc.backends.numba.ahead import compiling_ahead

        with compiling_ahead(self.ir):
            from hmmc.fit import Fit
            from hmmc.fitting.optimize import optimize

            optimum = optimize(self.ir, bound, mle=mle, backend=backend, seed=seed)
        return _announced(Fit(self, bound, optimum))

    def plot_prior(
        self, T: int | None = None, *, like: Any = None, n: int = 50, seed: int | None = 1
    ) -> "Picture":
        """`n` data sets drawn as `simulate` draws them, beside the observations of `like`."""
        from hmmc.calibration.prior import plot_prior

        rng = np.random.default_rng(check_seed(seed))
        return plot_prior(self.ir, self.template(T, like), check_count(n, "n"), rng)

    def calibrate(
        self,
        T: int | None = None,
        runs: int = 200,
        *,
        like: Any = None,
        truth: "Model | None" = None,
        backend: str = "numpyro",
        chains: int = 4,
        draws: int = 1000,
        seed: int | None = 1,
        executor: "Executor | None" = None,
        scheduler: str | None = None,
        store: str | os.PathLike[str] | None = None,
        resume: bool = True,
        progress: bool = True,
    ) -> "Calibration":
        """Fit `runs` simulated data sets as `fit` would, and test that the truth ranks uniformly in them.

        The data come from this model, or from `truth`. Runs go to every core, to an `executor`, or to a Dask
        `scheduler`'s address. Finished ones are kept in the folder `store`, or the cache, to `resume` from.
        """
        from hmmc.calibration.calibrate import calibrate
        from hmmc.calibration.design import design

        chosen = design(self, T, like, truth, backend=backend, chains=chains, draws=draws, seed=seed)
        return calibrate(
            chosen,
            runs,
            executor=executor,
            scheduler=scheduler,
            store=store,
            resume=resume,
            progress=progress,
        )


def _announced(fit: "Fit") -> "Fit":
    for warning in fit.warnings:
        _log.warning("warning: %s", warning)
    return fit


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        str(name): value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()
    }
