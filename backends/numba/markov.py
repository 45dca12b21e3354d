"""The recursions of a Markov `Chain`, from NumPy. `recursions` says what each gives."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmc.backends.numba import dense, log_space, paths, scaled
from hmmc.backends.numba.chain import Chain, Smoothing
from hmmc.backends.numba.jit import run
from hmmc.backends.numba.layout import LANES, PADDING, from_lanes, roles, sequence_numbers, to_lanes

_FILTER_TOLERANCE = 1e-12
_LEAST_MOVE, _LEAST_STATE = 1e-30, 1e-100  # probabilities above which a smoothed one has all its digits


class _Lanes(NamedTuple):
    """The arguments of `scaled.forward`."""

    initial: NDArray[Any]
    transition: NDArray[Any]
    log_density: NDArray[Any]
    role: NDArray[Any]
    which: NDArray[Any]


class _Filter(NamedTuple):
    """The results of `scaled.forward`."""

    density: NDArray[Any]
    filtered: NDArray[Any]
    scales: NDArray[Any]


class _LogFilter(NamedTuple):
    predicted: NDArray[Any]  # (K, T) log probabilities
    filtered: NDArray[Any]
    evidence: NDArray[Any]  # (T,): each row's log density given the earlier ones


def log_likelihood(chain: Chain) -> NDArray[Any]:
    lanes = _in_lanes(chain)
    weights = _scaled_filter(lanes, floor=1.0)
    if _scaled_smoothing(lanes, weights, into=lanes.log_density) is None:
        return _by_sequence(chain, _log_filter(chain).evidence)
    return _by_sequence(chain, _evidence(chain, weights))


def smooth(chain: Chain) -> Smoothing:
    return _dense_smoothing(chain) or _any_smoothing(chain)


def _dense_smoothing(chain: Chain) -> Smoothing | None:
    K, T = chain.log_density.shape
    if K > dense.MOST_STATES:
        return None
    filtered, smoothed, total = np.empty((K, T)), np.empty((K, T)), np.empty(len(chain.starts) - 1)
    initial, transition, log_density = map(_floats, (chain.initial, chain.transition, chain.log_density))
    scratch = np.zeros((K + 1) * dense.BLOCK).reshape(-1, LANES)
    run(dense.forward, initial, transition, log_density, chain.starts, scratch, filtered, total, sizes=(K,))
    if np.isnan(total[0]):
        return None
    run(dense.backward, transition, chain.starts, filtered, smoothed, sizes=(K,))
    return Smoothing(filtered, smoothed, total)


def _any_smoothing(chain: Chain) -> Smoothing:
    lanes, T = _in_lanes(chain), chain.starts[-1]
    weights = _scaled_filter(lanes, floor=1.0)
    smoothed = _scaled_smoothing(lanes, weights)
    if smoothed is None or not _filter_is_exact(lanes, weights):
        _, log_filtered, evidence = _log_filter(chain)
        smoothed = _log_smoothing(chain, log_filtered)
        return Smoothing(np.exp(log_filtered), smoothed, _by_sequence(chain, evidence))
    filtered = from_lanes(weights.filtered[1:], T)
    filtered /= scaled.SCALE
    return Smoothing(filtered, from_lanes(smoothed, T), _by_sequence(chain, _evidence(chain, weights)))


def smoothed(chain: Chain) -> NDArray[Any]:
    lanes = _in_lanes(chain)
    found = _scaled_smoothing(lanes, _scaled_filter(lanes, floor=1.0), into=lanes.log_density)
    if found is None:
        return _log_smoothing(chain, _log_filter(chain).filtered)
    return from_lanes(found, chain.starts[-1])


def predict(chain: Chain) -> NDArray[Any]:
    return np.exp(_log_filter(chain).predicted)


def leave_one_out(chain: Chain) -> NDArray[Any]:
    if chain.transition.min() > _LEAST_MOVE and (weights := smooth(chain).smoothed).min() > _LEAST_STATE:
        weights *= np.exp(chain.log_density.min(axis=0) - chain.log_density)  # spares a pass in logarithms
        return weights / weights.sum(axis=0)
    return _log_smoothing(chain, _log_filter(chain).predicted)


def viterbi(chain: Chain) -> NDArray[Any]:
    K, T = chain.log_density.shape
    logs = _log(chain.initial), _log(np.moveaxis(chain.transition, 2, 0)), _floats(chain.log_density)
    origin, path = np.empty((T, K), np.min_scalar_type(K)), np.empty(T, np.int64)
    run(paths.best_path, *logs, chain.starts, origin, path, sizes=(K,))
    return path


def sample_paths(chain: Chain, rng: np.random.Generator, n: int) -> NDArray[Any]:
    K, T = chain.log_density.shape
    lanes, drawn = _in_lanes(chain), np.empty((n, T), np.int64)
    weights = _scaled_filter(lanes, floor=1.0)
    if _scaled_smoothing(lanes, weights, into=lanes.log_density) is None:
        log_filtered = _log_filter(chain).filtered
    else:  # the paths on which the floor matters have no mass
        log_filtered = _log(from_lanes(weights.filtered[1:], T))
    uniforms = rng.random((n, T))
    run(
        paths.draw_paths,
        _log(chain.transition),
        log_filtered,
        chain.starts,
        uniforms,
        np.empty((2, K)),
        drawn,
    )
    return drawn


def first_impossible_row(chain: Chain) -> int | None:
    impossible = np.flatnonzero(~(_log_filter(chain).evidence > -np.inf))
    return int(impossible[0]) if impossible.size else None


def _in_lanes(chain: Chain) -> _Lanes:
    initial, transition = _initial_by_row(chain), _floats(chain.transition)
    role, varies = to_lanes(roles(chain.starts), PADDING), transition.shape[2] > 1
    return _Lanes(
        to_lanes(initial),
        to_lanes(transition) if varies else transition[None, :, :, 0],
        to_lanes(_floats(chain.log_density), 0.0),
        role,
        np.arange(len(role)) * varies,
    )


def _scaled_filter(lanes: _Lanes, floor: float) -> _Filter:
    N, K, _ = lanes.log_density.shape
    weights = _Filter(np.empty((N, K, LANES)), np.empty((N + 1, K, LANES)), np.empty((N, 2, LANES)))
    run(scaled.forward, *lanes, np.array([floor]), *weights, sizes=(K,))
    return weights


def _scaled_smoothing(
    lanes: _Lanes, weights: _Filter, into: NDArray[Any] | None = None
) -> NDArray[Any] | None:
    """None if scaling cannot give it."""
    smoothed, inexact = np.empty_like(lanes.log_density) if into is None else into, np.empty(1, bool)
    known, K = (lanes.transition, lanes.role, lanes.which, *weights), smoothed.shape[1]
    run(scaled.backward, *known, smoothed, sizes=(K,))
    unwanted = np.empty((1, K, LANES)), lanes.transition[:0], np.empty((2, K, scaled.BLOCK, LANES))
    run(scaled.expectations, *known, smoothed, np.empty(1), inexact, *unwanted, sizes=(K,))
    return None if inexact[0] else smoothed


def _filter_is_exact(lanes: _Lanes, upper: _Filter) -> bool:
    """The floor may have mattered on the way, though not in the end. Without it, the weights are too low."""
    if upper.filtered.min() > upper.scales[:, 1].max():
        return True
    lower = _scaled_filter(lanes, floor=0.0)
    gap = np.abs(upper.filtered - lower.filtered).max() / scaled.SCALE
    return bool(gap + np.abs(upper.scales[:, 1] / lower.scales[:, 1] - 1).max() < _FILTER_TOLERANCE)


def _evidence(chain: Chain, weights: _Filter) -> NDArray[Any]:
    return from_lanes(weights.scales[:, 0] - np.log(weights.scales[:, 1]), chain.starts[-1])


def _log_filter(chain: Chain) -> _LogFilter:
    K, T = chain.log_density.shape
    predicted, filtered, evidence = np.empty((1, K, T)), np.empty((1, K, T)), np.empty((1, 1, T))
    initial = _initial_by_row(chain)[None]
    run(log_space.forward, initial, *_as_one_step(chain), predicted, filtered, evidence, np.empty((2, K)))
    return _LogFilter(predicted[0], filtered[0], evidence[0, 0])


def _log_smoothing(chain: Chain, log_so_far: NDArray[Any]) -> NDArray[Any]:
    """State probabilities given the later rows too."""
    ahead = np.empty((1, *chain.log_density.shape))
    run(log_space.backward, *_as_one_step(chain), ahead, np.empty((2, ahead.shape[1])))
    return _normalised(log_so_far + ahead[0])


def _as_one_step(chain: Chain) -> tuple[NDArray[Any], ...]:
    by_row = _floats(chain.transition), _floats(chain.log_density), roles(chain.starts)
    return *(array[None] for array in by_row), np.zeros(1, np.int64)


def _initial_by_row(chain: Chain) -> NDArray[Any]:
    varies = chain.initial.shape[1] > 1
    return _floats(chain.initial[:, sequence_numbers(chain.starts)] if varies else chain.initial)


def _by_sequence(chain: Chain, rows: NDArray[Any]) -> NDArray[Any]:
    return np.add.reduceat(rows, chain.starts[:-1])


def _normalised(log_weight: NDArray[Any]) -> NDArray[Any]:
    weight = np.exp(log_weight - log_weight.max(axis=0, initial=-1e308))
    return weight / np.maximum(weight.sum(axis=0), 1.0)


def _log(probability: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(divide="ignore"):
        return np.log(_floats(probability))


def _floats(array: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(array, dtype=float)
