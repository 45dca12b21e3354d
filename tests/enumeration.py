"""The oracle for every recursion: a sum over each of the K^T paths of a short sequence."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp


@dataclass(frozen=True)
class Paths:
    """Every path of one sequence, with the two parts of its joint log probability."""

    states: np.ndarray  # (K^T, T)
    log_prior: np.ndarray  # (K^T,)
    log_density: np.ndarray  # (K^T, T): of each row, in the path's state
    K: int

    @property
    def log_joint(self):
        return self.log_prior + self.log_density.sum(axis=1)

    @property
    def log_likelihood(self):
        return logsumexp(self.log_joint)

    @property
    def posterior(self):
        return np.exp(self.log_joint - self.log_likelihood)

    @property
    def best(self):
        return self.states[np.argmax(self.log_joint)]

    def marginals(self, sees):
        """(K, T): the probabilities of row t's state given the rows u for which `sees(u, t)`."""
        rows = np.arange(self.states.shape[1])
        columns = []
        for t in rows:
            log_weight = self.log_prior + self.log_density[:, sees(rows, t)].sum(axis=1)
            weight = np.exp(log_weight - logsumexp(log_weight))
            columns.append(np.bincount(self.states[:, t], weight, self.K))
        return np.stack(columns, axis=1)


def all_paths(log_density, log_prior):
    """The paths under any law: `log_prior` maps (paths, T) states to their log probabilities."""
    K, T = log_density.shape
    states = np.array(list(itertools.product(range(K), repeat=T)))
    with np.errstate(divide="ignore"):
        return Paths(states, log_prior(states), log_density[states, np.arange(T)], K)


def markov_paths(chain):
    """The `Paths` of each sequence of a Markov `Chain`."""
    K, T = chain.log_density.shape
    initial = np.broadcast_to(chain.initial, (K, len(chain.starts) - 1))
    transition = np.broadcast_to(chain.transition, (K, K, T))

    def sequence(number, begin, end):
        def log_prior(states):
            moves = transition[states[:, :-1], states[:, 1:], np.arange(begin + 1, end)]
            return np.log(initial[states[:, 0], number]) + np.log(moves).sum(axis=1)

        return all_paths(chain.log_density[:, begin:end], log_prior)

    return [sequence(number, *ends) for number, ends in enumerate(itertools.pairwise(chain.starts))]


def log_likelihood(sequences):
    return np.array([paths.log_likelihood for paths in sequences])


def predicted(sequences):
    return np.hstack([paths.marginals(np.less) for paths in sequences])


def filtered(sequences):
    return np.hstack([paths.marginals(np.less_equal) for paths in sequences])


def smoothed(sequences):
    return np.hstack([paths.marginals(lambda rows, t: rows >= 0) for paths in sequences])


def left_out(sequences):
    return np.hstack([paths.marginals(np.not_equal) for paths in sequences])


def best_path(sequences):
    return np.concatenate([paths.best for paths in sequences])
