"""The law of a stay's length, packed into a vector by `compiler.stays`.

The vector lists the log probabilities of the first few lengths. From there on
p(n + 1) / p(n) = (u + a (n - 1)) / n, so any length can be reached with no special function. A
`gradient` is laid out like a law. Entry i of a table of probabilities is for length i + 1, and entry n of
a table of survival is the probability of a length above n.
"""

import math
from typing import Any, TypeAlias

from numpy.typing import NDArray

from hmmc.backends.numba.jit import inline, inner
from hmmc.compiler.stays import LISTED, LONGEST, MEAN, A, U

Array: TypeAlias = NDArray[Any]

NEGLIGIBLE = 45.0  # terms this far below a sum, in logs, cannot change it even if there are thousands
_SAFE_DIFFERENCE = 1e-3  # a smaller share of a whole has lost too many digits to the subtraction


@inline
def log_add(x: float, y: float) -> float:
    high, low = (x, y) if x > y else (y, x)
    if low <= high - NEGLIGIBLE:
        return high
    return high + math.log1p(math.exp(low - high))


@inline
def listed(law: Array) -> int:
    return len(law) - LISTED


@inline
def numerator(law: Array, n: int) -> float:
    """n p(n + 1) / p(n), for an n that is the last listed length or above."""
    return law[U] + law[A] * (n - 1) if n < law[LONGEST] else 0.0


@inline
def next_log_pmf(law: Array, n: int, log_pmf: float) -> float:
    """log p(n + 1), given log p(n)."""
    return law[LISTED + n] if n < listed(law) else log_pmf + math.log(numerator(law, n) / n)


@inline
def previous_log_pmf(law: Array, n: int, log_pmf: float) -> float:
    """Undoes `next_log_pmf`."""
    if n <= listed(law):
        return law[LISTED + n - 1]
    ratio = numerator(law, n) / n
    return log_pmf - math.log(ratio) if ratio > 0 else log_pmf_at(law, n)


@inner
def log_pmf_at(law: Array, length: int) -> float:
    log_pmf = 0.0
    for n in range(min(length, listed(law)) - 1, length):
        log_pmf = next_log_pmf(law, n, log_pmf)
    return log_pmf


@inline
def ratio_bound(law: Array, n: int) -> float:
    """At least p(m + 1) / p(m) for every m >= n. The ratios move steadily towards `a`."""
    if n >= law[LONGEST]:
        return 0.0
    return math.inf if n < listed(law) else max(numerator(law, n) / n, law[A])


@inline
def log_tail_bound(ratio: float) -> float:
    """At least log(P(length > n) / p(n)), given `ratio_bound` at n."""
    return math.log(ratio / (1 - ratio)) if ratio < 1 else math.inf


@inner
def tabulate(law: Array, log_pmf: Array) -> None:
    last = 0.0
    for n in range(len(log_pmf)):
        log_pmf[n] = last = next_log_pmf(law, n, last)


@inner
def tabulate_survival(law: Array, log_pmf: Array, log_survival: Array) -> None:
    """Adds up from the far end, since subtracting from 1 would lose the tail."""
    last = len(log_survival) - 1
    tabulate(law, log_pmf[:last])
    log_survival[last] = log_beyond(law, last, 0.0)
    for n in range(last - 1, -1, -1):
        log_survival[n] = log_add(log_survival[n + 1], log_pmf[n])


@inner
def log_beyond(law: Array, n: int, power: float) -> float:
    """log E[(length - n) ^ power; length > n], for a power of 0 or 1."""
    difference = _by_difference(law, n, power)
    if difference > 0:
        return math.log(difference)
    return _log_sum(law, n, power, n + 1, n + _patience(law, n), 0.0, 0.0, law)


@inner
def pull_pmf(law: Array, counts: Array, gradient: Array) -> None:
    """Adds the gradient of the sum of `counts` times a table of log probabilities."""
    longer = 0.0
    for n in range(len(counts) - 1, -1, -1):
        longer += counts[n]
        pull_step(law, n, counts[n], longer, gradient)


@inline
def pull_step(law: Array, n: int, count: float, longer: float, gradient: Array) -> None:
    """The part of `pull_pmf` for length n + 1: `count` stays have it, and `longer` have it or more."""
    if n < listed(law):
        gradient[LISTED + n] += longer if n == listed(law) - 1 else count
    elif longer > 0 and numerator(law, n) > 0:
        gradient[U] += longer / numerator(law, n)
        gradient[A] += longer / numerator(law, n) * (n - 1)


@inner
def pull_survival(law: Array, log_pmf: Array, log_survival: Array, counts: Array, gradient: Array) -> None:
    """As `pull_pmf`, for the tables of `tabulate_survival`. It uses `counts` up."""
    last = len(counts) - 1
    going = 0.0
    for n in range(last):
        going += counts[n]
        if going > 0:
            counts[n] = going * math.exp(log_pmf[n] - log_survival[n])
            going *= math.exp(log_survival[n + 1] - log_survival[n])
    pull_pmf(law, counts[:last], gradient)
    pull_beyond(law, last, 0.0, going + counts[last], gradient)


@inner
def pull_beyond(law: Array, n: int, power: float, count: float, gradient: Array) -> None:
    """Adds `count` times the gradient of `log_beyond`."""
    if count == 0:
        return
    difference = _by_difference(law, n, power)
    if difference > 0:
        gradient[MEAN] += power * count / difference
        _log_sum(law, n, power, 0, n, math.log(difference), count if power else -count, gradient)
    else:
        end = n + _patience(law, n)
        _log_sum(law, n, power, n + 1, end, log_beyond(law, n, power), count, gradient)


@inner
def _by_difference(law: Array, n: int, power: float) -> float:
    """exp(`log_beyond`) from the lengths up to n, or 0 where summing the tail is better."""
    below = math.exp(_log_sum(law, n, power, 0, n, 0.0, 0.0, law))
    difference = law[MEAN] - n + below if power else 1 - below
    slow_tail = (1 - law[A]) * _patience(law, n) < NEGLIGIBLE and law[LONGEST] > n + _patience(law, n)
    return difference if slow_tail or difference > _SAFE_DIFFERENCE * (n + 1) ** power else 0.0


@inline
def _patience(law: Array, n: int) -> int:
    """How many terms of a tail are worth summing. One that needs more has hardly begun to fall at n."""
    return 100_000 + 20 * n + listed(law)


@inner
def _log_sum(
    law: Array, n: int, power: float, first: int, last: int, log_whole: float, count: float, gradient: Array
) -> float:
    """The log sum of |m - n| ^ power p(m) for m from `first` to `last`.

    It also adds the sum's gradient, times `count` / exp(`log_whole`), unless `count` is 0.
    """
    total, log_pmf, by_u, by_a = -math.inf, 0.0, 0.0, 0.0
    for m in range(1, last + 1):
        log_pmf = next_log_pmf(law, m - 1, log_pmf)
        if m > listed(law):
            if not log_pmf > -math.inf:
                break
            by_u += 1 / numerator(law, m - 1)
            by_a += (m - 2) / numerator(law, m - 1)
        if m < first:
            continue
        term = log_pmf + math.log(abs(m - n)) if power else log_pmf
        total = log_add(total, term)
        if count != 0:
            share = count * math.exp(term - log_whole)
            gradient[LISTED + min(m, listed(law)) - 1] += share
            gradient[U] += share * by_u
            gradient[A] += share * by_a
        if m > n and term < total - NEGLIGIBLE and ratio_bound(law, m) < 1:
            break
    return total
