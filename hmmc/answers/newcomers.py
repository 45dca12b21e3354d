"""Random effects of levels that the fit has not seen, given their own rows.

Each draw keeps its other parameters, takes the new effects from its population, and then moves them by
Metropolis steps towards their posterior. The draws move side by side, and shape each other's proposals.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hmmc.answers.ensemble import Array, Ensemble, portion
from hmmc.compiler.data.bound import Data, Encoding
from hmmc.compiler.ir import Density, Model, Parameter, Values
from hmmc.fitting.draws import take

_FEWEST_PAIRS, _MOST_PAIRS = 100, 2000  # of draws
_ROWS_OVER_PAIRS = 100_000
_MOST_ROUNDS = 30
_MOST_STEPS = 50  # in a round
_SHORTEST, _LONGEST = 0.03, 5  # of a step, in standard deviations of the draws
_FRESH = 0.4  # the share of proposals that do not set out from the draw
_ROUNDING = 1e-10  # a direction with this little of the spread is one that a constraint holds


@dataclass(frozen=True, eq=False)
class _Group:
    """New levels of one factor that share no sequence, so that each is judged apart from the others.

    Their effects are held as (draws, levels, entries).
    """

    axes: dict[Parameter, int]  # the position of the factor's axis, after that of the draws
    levels: Array
    sequences: Array  # those that have one of them
    owners: Array  # each such sequence's position in `levels`
    data: Data  # of those sequences

    def totals(self, by_sequence: Array) -> Array:
        """(draws, `sequences`) as (draws, levels)."""
        totals = np.zeros((len(by_sequence), len(self.levels)))
        np.add.at(totals.T, self.owners, by_sequence.T)
        return totals

    def by_level(self, parameter: Parameter, array: Array) -> Array:
        """As a batch of (draws, levels), each member of which has one level."""
        if parameter not in self.axes:
            return np.broadcast_to(array[:, None], (len(array), len(self.levels), *array.shape[1:]))
        axis = self.axes[parameter]
        return np.expand_dims(np.moveaxis(array.take(self.levels, axis), axis, 1), axis + 1)

    def effects(self, values: Values) -> Array:
        parts = [self.by_level(parameter, values[parameter.ident]) for parameter in self.axes]
        return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=-1)

    def with_effects(self, values: Values, effects: Array) -> Values:
        values = dict(values)
        for parameter, axis in self.axes.items():
            values[parameter.ident] = values[parameter.ident].copy()
            view = np.moveaxis(values[parameter.ident], axis, 1)
            own, effects = np.split(effects, [view[0, 0].size], axis=-1)
            view[:, self.levels] = own.reshape(*own.shape[:2], *view.shape[2:])
        return values


def informed(fitted: Ensemble, data: Data, rng: np.random.Generator) -> Ensemble:
    """The fit on other data. If those have new levels, a long table gets fewer draws."""
    groups = list(_groups(fitted.model, fitted.data.encoding, data))
    if not groups:
        return fitted.on(data, rng)
    pairs = np.clip(_ROWS_OVER_PAIRS // sum(group.data.T for group in groups), _FEWEST_PAIRS, _MOST_PAIRS)
    ensemble = _Walk(fitted.take(fitted.spaced(2 * pairs)).on(data, rng), groups, rng).settle()
    for group in groups:
        ensemble = replace(ensemble, best=_likeliest(ensemble, group))
    return ensemble


class _Walk:
    def __init__(self, ensemble: Ensemble, groups: list[_Group], rng: np.random.Generator) -> None:
        self._ensemble, self._groups, self._rng = ensemble, groups, rng
        self._log_likelihoods = ensemble.log_likelihoods()

    def settle(self) -> Ensemble:
        """Goes on until each level has had a round in which not clearly more of its draws rose than fell."""
        entries = max(group.effects(self._ensemble.values).shape[-1] for group in self._groups)
        after = np.hstack([self._log_density(group) for group in self._groups])
        settled = np.zeros(after.shape[1], bool)
        for _ in range(_MOST_ROUNDS):
            for group in self._groups * min(12 + 4 * entries, _MOST_STEPS):
                self._step(group)
            before, after = after, np.hstack([self._log_density(group) for group in self._groups])
            rose, fell = (after > before).sum(0), (after < before).sum(0)
            settled |= rose - fell <= 2 * np.sqrt(rose + fell)
            if settled.all():
                return self._ensemble
        logging.getLogger("hmmc").warning("warning: new levels' effects did not settle. Fit their rows too.")
        return self._ensemble

    def _log_density(self, group: _Group) -> Array:
        return _log_prior(self._ensemble, group) + group.totals(self._log_likelihoods[:, group.sequences])

    def _step(self, group: _Group) -> None:
        effects = group.effects(self._ensemble.values)
        proposed, log_odds = _propose(effects, self._rng)

        def moved(where: Array) -> Ensemble:
            values = group.with_effects(self._ensemble.values, np.where(where[..., None], proposed, effects))
            return replace(self._ensemble, values=values)

        prior = _log_prior(moved(np.array(True)), group)
        reached = replace(moved(prior > -np.inf), data=group.data).log_likelihoods()
        slack = log_odds + self._rng.standard_exponential(prior.shape)
        taken = prior + group.totals(reached) + slack > self._log_density(group)
        held = self._log_likelihoods[:, group.sequences]
        self._log_likelihoods[:, group.sequences] = np.where(taken[:, group.owners], reached, held)
        self._ensemble = moved(taken)


def _groups(model: Model, known: Encoding, data: Data) -> Iterator[_Group]:
    """A correlation matrix has no straight steps, so it stays as its population gave it."""
    lengths = np.diff(data.starts)
    for source, labels in data.encoding.levels.items():
        axes = {
            parameter: position
            for parameter in model.parameters
            for position, axis in enumerate(parameter.axes, 1)
            if axis.kind == "level" and axis.column and axis.column.source == source
            if parameter.space != "cholesky_corr"
        }
        if axes and len(labels) > len(known.levels.get(source, labels)):
            for owners in _apart(_sequences(model, data, source, len(known.levels[source])), len(lengths)):
                sequences, rows = np.flatnonzero(owners >= 0), np.flatnonzero(owners.repeat(lengths) >= 0)
                levels, positions = np.unique(owners[sequences], return_inverse=True)
                yield _Group(axes, levels, sequences, positions, portion(data, rows))


def _sequences(model: Model, data: Data, source: str, first: int) -> dict[int, list[int]]:
    """For each level from `first` on, the sequences that have it."""
    S, found = len(data.starts) - 1, dict[int, list[int]]()
    sequence = np.arange(S).repeat(np.diff(data.starts))
    for column in model.features:
        if column.factor and column.source == source:
            levels = data.arrays[column.name]
            for pair in np.unique((levels * S + sequence)[data.present[column.name] & (levels >= first)]):
                found.setdefault(pair // S, []).append(pair % S)
    return found


def _apart(sequences: dict[int, list[int]], count: int) -> list[Array]:
    """Groups of levels that share no sequence, as the level that each sequence has, or -1."""
    groups: list[Array] = []
    for level, own in sequences.items():
        owners = next((group for group in groups if (group[own] < 0).all()), None)
        if owners is None:
            groups.append(owners := np.full(count, -1))
        owners[own] = level
    return groups


def _propose(effects: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """New effects, and the log odds of proposing the way back.

    A Gaussian is fitted to the even draws for the odd ones, and the other way round. A proposal is a
    fresh draw from it, which can cross between modes, or else a step of its shape and of any length.
    """
    halves = effects.reshape(-1, 2, *effects.shape[1:]).transpose(1, 2, 0, 3)  # (2, levels, pairs, entries)
    centre = halves[::-1].mean(-2, keepdims=True)
    _, spreads, directions = np.linalg.svd(halves[::-1] - centre, full_matrices=False)
    spreads = spreads[..., None, :] / np.sqrt(halves.shape[-2])
    free = spreads > _ROUNDING * spreads[..., :1]
    before = (halves - centre) @ directions.mT / np.where(free, spreads, np.inf)
    noise, fresh = free * rng.normal(size=before.shape), rng.random(before.shape[:-1]) < _FRESH
    length = _SHORTEST * (_LONGEST / _SHORTEST) ** rng.random(fresh.shape)
    after = np.where(fresh[..., None], noise, before + length[..., None] * noise)
    proposed = halves + (after - before) * spreads @ directions
    log_odds = fresh * (after**2 - before**2).sum(-1) / 2
    return (
        proposed.transpose(2, 0, 1, 3).reshape(effects.shape),
        log_odds.transpose(2, 0, 1).reshape(effects.shape[:2]),
    )


def _log_prior(ensemble: Ensemble, group: _Group) -> Array:
    """(draws, levels), and -inf for effects that cannot be."""
    each = {p.ident: group.by_level(p, ensemble.values[p.ident]) for p in ensemble.model.parameters}
    total = np.sum([ensemble.evaluator.parameter_log_prior(_fenced(p), each) for p in group.axes], axis=0)
    inside = [_in_space(p, each[p.ident]).reshape(*total.shape, -1).all(-1) for p in group.axes]
    return np.where(np.all(inside, axis=0) & np.isfinite(total), total, -np.inf)


def _in_space(parameter: Parameter, value: Array) -> Array:
    """What a prior's density does not check."""
    if parameter.space == "covariance":
        return np.linalg.eigvalsh(value) > 0
    if parameter.space == "simplex":
        return value >= 0
    return np.abs(value) <= (np.pi if parameter.space == "circle" else np.inf)


def _fenced(parameter: Parameter) -> Parameter:
    """With priors whose log densities are -inf outside their supports."""
    if parameter.space != "real":
        return parameter
    priors = (replace(p, fenced=True) if isinstance(p, Density) else p for p in parameter.priors)
    return replace(parameter, priors=tuple(priors))


def _likeliest(ensemble: Ensemble, group: _Group) -> Values:
    """The best mode, with the drawn effects that suit it best."""
    effects, best = group.effects(ensemble.values), take(ensemble.best, None)
    values = group.with_effects(take(best, np.zeros(len(effects), int)), effects)
    tried = replace(ensemble, data=group.data, values=values)
    chosen = (_log_prior(tried, group) + group.totals(tried.log_likelihoods())).argmax(0)
    return take(group.with_effects(best, effects[None, chosen, np.arange(len(chosen))]), (0, ...))
