"""Running the printed program: its log-likelihood, its optimiser and its sampler."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.backends.sampling import Chains, Launch
from hmmc.backends.stan.data import program_data
from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.metric import inverse_metric, survives_adaptation
from hmmc.backends.stan.program import print_program
from hmmc.backends.stan.session import Session, open_session
from hmmc.backends.stan.variables import stan_variables, to_stan
from hmmc.compiler.data.bound import Data
from hmmc.compiler.ir import Model, Values
from hmmc.grammar.diagnostics import HmmcError

_LARGEST_SUBTRACTED_PRIOR = 1e5  # beyond it, the difference would be off by over 1e-11
_ORDINARY_WARMUP = 1000
_STATS = {
    "diverging": ("divergent__", bool),
    "energy": ("energy__", float),
    "lp": ("lp__", float),
    "n_steps": ("n_leapfrog__", int),
    "step_size": ("stepsize__", float),
}


def log_likelihood(model: Model, data: Data, values: Values) -> float:
    """Stan's own value, with every constant."""
    program = print_program(model)
    if not model.parameters:
        with open_session(program, program_data(model, data)) as session:
            once = {"iter_sampling": 1, "iter_warmup": 0, "adapt_engaged": False, "fixed_param": True}
            (fit,) = session.run([partial(session.sample, session.new_folder(), **once)])
            return float(fit.stan_variable("log_likelihood")[0])
    point = _points(model, {ident: np.asarray(value)[None] for ident, value in values.items()})

    def target(program: str, data: Data) -> float:
        with open_session(program, program_data(model, data)) as session:
            return float(session.log_densities(point, jacobian=False)[0][0])

    # With nothing observed the target is the prior alone. Subtracting that saves building a second program.
    prior = target(program, _nothing_observed(data))
    if abs(prior) < _LARGEST_SUBTRACTED_PRIOR:
        return target(program, data) - prior
    return target(print_program(model, priors=False), data)


def optimize(model: Model, data: Data, start: Values, priors: bool) -> Values:
    """The nearest mode on the natural scale, with no Jacobian. Without priors, their bounds still hold."""
    if not model.parameters:
        return {}
    point = _points(model, {ident: np.asarray(value)[None] for ident, value in start.items()})
    with open_session(print_program(model, priors=priors), program_data(model, data)) as session:
        (fit,) = session.run([partial(session.optimize, {name: batch[0] for name, batch in point.items()})])
        return _read_values(model, fit.stan_variable)


class StanSampler:
    """NUTS in CmdStan. `to_values` maps (n, size) free coordinates of the launches to batched values."""

    def __init__(self, model: Model, data: Data, to_values: Callable[[NDArray[Any]], Values]) -> None:
        self._model, self._data, self._to_values = model, data, to_values

    def sample(self, launches: Sequence[Launch], draws: int, advance: Callable[[int], object]) -> Chains:
        with open_session(print_program(self._model), program_data(self._model, self._data)) as session:
            metrics: dict[bytes, NDArray[Any] | None] = {}
            jobs, counters = [], []
            for launch in launches:
                shape = launch.centre.tobytes() + launch.scale.tobytes()
                if shape not in metrics:
                    metrics[shape] = self._metric(session, launch)
                options, folder = self._options(launch, metrics[shape]), session.new_folder()
                jobs.append(partial(session.sample, folder, iter_sampling=draws, save_warmup=True, **options))
                counters.append(_Progress(folder, options["iter_warmup"] + draws, launch.warmup + draws))
            fits = session.run(jobs, lambda: advance(sum(counter.newly_done() for counter in counters)))
            chains = [_read_values(self._model, fit.stan_variable) for fit in fits]
            stats = [fit.method_variables() for fit in fits]
        return Chains(
            {ident: np.stack([chain[ident] for chain in chains]) for ident in chains[0]},
            {
                name: np.stack([chain[column].ravel()[-draws:] for chain in stats]).astype(kind)
                for name, (column, kind) in _STATS.items()
            },
        )

    def _metric(self, session: Session, launch: Launch) -> NDArray[Any] | None:
        def gradients(points: NDArray[Any]) -> NDArray[Any]:
            values = dict(self._to_values(points))
            for parameter in self._model.parameters:
                if parameter.space == "circle":  # keep neighbours together across the seam at pi
                    values[parameter.ident] = np.unwrap(values[parameter.ident], axis=0)
            return session.log_densities(_points(self._model, values), jacobian=True)[1]

        try:
            return inverse_metric(launch.centre, launch.scale, gradients, launch.bends)
        except HmmcError:  # such as a point that rounding has put on a bound
            return None

    def _options(self, launch: Launch, metric: NDArray[Any] | None) -> dict[str, Any]:
        start = _points(self._model, self._to_values(launch.start[None]))
        options = {
            "inits": {name: batch[0] for name, batch in start.items()},
            "seed": int(launch.seed) % 2**32,
            "adapt_delta": launch.target_accept,
            "iter_warmup": launch.warmup,
            "adapt_engaged": launch.warmup > 0,
        }
        if metric is None:
            return options | {"iter_warmup": max(launch.warmup, _ORDINARY_WARMUP), "adapt_engaged": True}
        options |= {"metric": "dense_e" if metric.ndim == 2 else "diag_e", "inv_metric": metric}
        if launch.warmup == 0:
            del options["adapt_delta"]
        elif not (launch.adapt_metric and survives_adaptation(metric)):
            # All of warm-up is then Stan's last phase, which tunes the step size.
            options |= {"adapt_init_phase": 0, "adapt_metric_window": 0, "adapt_step_size": launch.warmup}
        return options


class _Progress:
    """Counts a chain's iterations by the lines of its output, as a share of those that were `promised`."""

    def __init__(self, folder: Path, iterations: int, promised: int) -> None:
        self._folder, self._iterations, self._promised = folder, iterations, promised
        self._offset = self._reported = 0
        self._done = -1  # the header is not an iteration

    def newly_done(self) -> int:
        for file in self._folder.glob("*.csv"):
            with file.open("rb") as output:
                output.seek(self._offset)
                lines = [line for line in output if line.endswith(b"\n")]
            self._offset += sum(map(len, lines))
            self._done += sum(not line.startswith(b"#") for line in lines)
        before, self._reported = self._reported, max(self._done, 0) * self._promised // self._iterations
        return self._reported - before


def _points(model: Model, batch: Values) -> dict[str, NDArray[Any]]:
    return to_stan(stan_variables(Interface(model)), batch)


def _read_values(model: Model, variable: Callable[[str], Any]) -> Values:
    names = Interface(model).scope.arrays
    return {p.ident: np.asarray(variable(names[p.ident]), dtype=float) for p in model.parameters}


def _nothing_observed(data: Data) -> Data:
    """One row, with all of its values missing."""
    arrays = {name: array[:1] for name, array in data.arrays.items()}
    scored = {name: np.zeros(1, dtype=bool) for name in data.scored}
    return replace(data, arrays=arrays, scored=scored, starts=np.array([0, 1]), possible=None)
