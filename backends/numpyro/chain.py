"""One chain's warm-up and draws, steered from NumPy in batches of compiled transitions."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmc.backends.numpyro.whitening import Whitening
from hmmc.backends.sampling import Launch
from hmmc.grammar.diagnostics import HmmcError

MAX_TREE_DEPTH: Final = 10
STATS: Final = {
    "acceptance_rate": float,
    "diverging": bool,
    "energy": float,
    "lp": float,
    "n_steps": int,
    "step_size": float,
}

_BATCH_CAPACITY = 125
_BATCH_SECONDS = 0.2  # how long Ctrl-C and the progress bar may have to wait
# A whitened posterior has one period in every direction. A fixed step can fit it so that each
# doubling of the path just misses the U-turn, and a step that varies a little cannot.
_JITTER = 0.15


class Position(NamedTuple):
    z: Any
    potential: Any
    gradient: Any


class Tuning(NamedTuple):
    """The state of dual averaging, in NumPyro's order."""

    log_step: Any
    mean_log_step: Any
    mean_shortfall: Any
    iterations: Any
    guess: Any

    @classmethod
    def around(cls, log_step: float) -> "Tuning":
        guess = np.float64(log_step)
        return cls(guess, guess, np.float64(0), np.int64(0), guess)


class Batch(NamedTuple):
    """Everything that differs between batches. The last three have a row for each transition."""

    iterations: Any
    adapting: Any
    target: Any
    centre: Any
    scale: Any
    turn_weights: Any
    momenta: Any
    jitters: Any
    keys: Any


Transitions = Callable[[Batch, Position, Tuning], tuple[Position, Tuning, NDArray[Any]]]


def blank_arguments(size: int, dense: bool) -> tuple[Batch, Position, Tuning]:
    """Arguments with the shapes and types that `Transitions` will be given."""
    whitening = Whitening(np.zeros(size), np.eye(size) if dense else np.ones(size), np.zeros(size, bool))
    position = Position(np.zeros(size), np.float64(0), np.zeros(size))
    return _batch(0, False, 0.8, whitening, np.random.default_rng(0).spawn(3)), position, Tuning.around(0)


@dataclass(frozen=True)
class Window:
    length: int
    learns_metric: bool = False


def warmup_windows(warmup: int, adapt_metric: bool) -> list[Window]:
    """Stan's plan: settle, learn the metric in windows that double, then tune the step for the last one."""
    settling = min(75, warmup // 5)
    windows = [Window(settling)]
    left = warmup - settling - min(75, warmup // 4) if adapt_metric else 0
    length = 25
    while left >= 20:
        length = left if left < 3 * length else length
        windows.append(Window(length, learns_metric=True))
        left, length = left - length, 2 * length
    windows.append(Window(warmup - sum(window.length for window in windows)))
    return [window for window in windows if window.length]


class Chain:
    """`run` yields the number of iterations in each batch, and then `free` and `stats` hold the draws."""

    def __init__(
        self,
        transitions: Transitions,
        value_and_grad: Callable[[NDArray[Any]], tuple[float, NDArray[Any]]],
        whitening: Whitening,
        launch: Launch,
    ) -> None:
        self._transitions, self._value_and_grad = transitions, value_and_grad
        self._whitening, self._launch = whitening, launch
        # A stream for each use, so that no draw depends on where the batches end.
        self._streams = np.random.default_rng(launch.seed).spawn(3)
        self._position = self._start()
        self._tuning = Tuning.around(-np.log(len(launch.start)) / 4)
        self._pace = 1
        self._record = np.empty((0, 0))

    @property
    def free(self) -> NDArray[Any]:
        return self._whitening.colour(self._record[:, : -len(STATS)])

    @property
    def stats(self) -> dict[str, NDArray[Any]]:
        columns = self._record[:, -len(STATS) :].T
        return {
            name: column.astype(kind) for (name, kind), column in zip(STATS.items(), columns, strict=True)
        }

    def run(self, draws: int) -> Iterator[int]:
        for window in warmup_windows(self._launch.warmup, self._launch.adapt_metric):
            self._tuning = Tuning.around(float(self._tuning.mean_log_step))
            yield from self._iterate(window.length, adapting=True)
            if window.learns_metric:
                free = self.free
                self._whitening = self._whitening.refitted(free)
                self._position = self._at(free[-1])
        yield from self._iterate(draws, adapting=False)

    def _iterate(self, iterations: int, adapting: bool) -> Iterator[int]:
        self._record = np.empty((iterations, len(self._launch.start) + len(STATS)))
        done = 0
        while done < iterations:
            count = min(self._pace, iterations - done)
            batch = _batch(count, adapting, self._launch.target_accept, self._whitening, self._streams)
            began = time.perf_counter()
            self._position, self._tuning, record = self._transitions(batch, self._position, self._tuning)
            self._record[done : done + count] = record[:count]
            affordable = int(count * _BATCH_SECONDS / max(time.perf_counter() - began, 1e-6))
            self._pace = max(1, min(affordable, 4 * self._pace, _BATCH_CAPACITY))
            done += count
            yield count

    def _start(self) -> Position:
        """The launch's start or, if that is impossible, the first possible point toward its centre."""
        launch = self._launch
        for share in (1, 0.5, 0.25, 0.1, 0):
            position = self._at(launch.centre + share * (launch.start - launch.centre))
            if np.isfinite(position.potential):
                return position
        raise HmmcError("A chain cannot start, because the data are impossible at its starting values.")

    def _at(self, x: NDArray[Any]) -> Position:
        value, gradient = self._value_and_grad(x)
        return Position(self._whitening.whiten(x), np.float64(-value), -self._whitening.pull_back(gradient))


def _batch(
    count: int, adapting: bool, target: float, whitening: Whitening, streams: list[np.random.Generator]
) -> Batch:
    momenta = np.zeros((_BATCH_CAPACITY, len(whitening.centre)))
    jitters = np.zeros(_BATCH_CAPACITY)
    keys = np.zeros((_BATCH_CAPACITY, 2), np.uint32)
    streams[0].standard_normal(out=momenta[:count])
    jitters[:count] = streams[1].uniform(1 - _JITTER, 1 + _JITTER, count)
    keys[:count] = streams[2].integers(2**32, size=(count, 2))
    settings = np.int64(count), np.bool_(adapting), np.float64(target)
    return Batch(*settings, whitening.centre, whitening.scale, whitening.turn_weights, momenta, jitters, keys)
