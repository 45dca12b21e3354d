"""What a `Chain` says about its data and its states. States and rows count from 0."""

from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmc.backends.numba import markov
from hmmc.backends.numba.chain import Chain, Smoothing
from hmmc.backends.numba.semi_markov import recursions as semi_markov


def log_likelihood(chain: Chain) -> NDArray[Any]:
    """(S,): of each sequence; -inf for one that cannot happen."""
    return _recursions(chain).log_likelihood(chain)


def smooth(chain: Chain) -> Smoothing:
    return _recursions(chain).smooth(chain)


def smoothed(chain: Chain) -> NDArray[Any]:
    """That part of `smooth`, by the kernels that a gradient uses, so that a fit compiles no others."""
    return markov.smoothed(chain) if chain.stays is None else smooth(chain).smoothed


def predict(chain: Chain) -> NDArray[Any]:
    """(K, T): each row's state probabilities given the earlier rows of its sequence."""
    return _recursions(chain).predict(chain)


def leave_one_out(chain: Chain) -> NDArray[Any]:
    """(K, T): each row's state probabilities given all the other rows."""
    return _recursions(chain).leave_one_out(chain)


def viterbi(chain: Chain) -> NDArray[Any]:
    """(T,): the most likely path."""
    return _recursions(chain).viterbi(chain)


def sample_paths(chain: Chain, rng: np.random.Generator, n: int) -> NDArray[Any]:
    """(n, T): independent paths from their joint posterior."""
    return _recursions(chain).sample_paths(chain, rng, n)


def first_impossible_row(chain: Chain) -> int | None:
    """The first row that no path can explain together with the earlier rows of its sequence."""
    return _recursions(chain).first_impossible_row(chain)


def _recursions(chain: Chain) -> ModuleType:
    return markov if chain.stays is None else semi_markov
