"""exp, log and their kin on lanes, to within a few units in the last place.

The C library's versions take one number at a time. These treat subnormal numbers as zero, as XLA does.
"""

import math
import sys
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial

from hmmc.backends.numba.jit import inline
from hmmc.backends.numba.lanes import (
    exponent_to_low_bits,
    low_bits_to_exponent,
    maximum,
    minimum,
    spread,
    where,
)

# ln 2 in two parts, the first with so few bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E, _SQRT_2 = 1 / math.log(2), math.sqrt(2)
_ROUNDER = 2.0**52 + 1023  # adding it rounds to a whole number, and leaves a float's exponent in the low bits
_SMALLEST, _LARGEST = sys.float_info.min, sys.float_info.max
# (exp(x) - 1 - x) / x^2. Cut as a Chebyshev series, ten terms do the work of twelve of Taylor's.
_TAYLOR = Polynomial([1 / math.factorial(n) for n in range(2, 16)])
_EXP_SERIES = tuple(
    _TAYLOR.convert([-0.35, 0.35], Chebyshev).truncate(10).convert(kind=Polynomial).coef.tolist()
)
_ATANH_SERIES = tuple(2 / n for n in range(3, 23, 2))


@inline
def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    """Horner's rule on an even number of coefficients, in two halves that do not wait for each other."""
    even, odd, square = spread(coefficients[-2]), spread(coefficients[-1]), x * x
    for n in range(len(coefficients) - 4, -1, -2):
        even, odd = even * square + coefficients[n], odd * square + coefficients[n + 1]
    return even + odd * x


@inline
def _reduced_exp(x: Any) -> tuple[Any, Any]:
    """A power of two p and a small q, with exp(x) = p (1 + q)."""
    rounded = x * _LOG2_E + _ROUNDER
    n = rounded - _ROUNDER
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    return low_bits_to_exponent(rounded), rest + rest * rest * _polynomial(rest, _EXP_SERIES)


@inline
def exp_of_negative(x: Any) -> Any:
    power, excess = _reduced_exp(x)
    return where(x < -708.0, 0.0, power + power * excess)


@inline
def exp(x: Any) -> Any:
    return where(x > 709.4, math.inf, exp_of_negative(x))


@inline
def expm1(x: Any) -> Any:
    power, excess = _reduced_exp(x)
    return where(x > 709.4, math.inf, where(x < -708.0, -1.0, (power - 1.0) + power * excess))


@inline
def frexp(x: Any) -> tuple[Any, Any]:
    """A number near 1 and the power of two that it takes to make the positive `x`."""
    n = minimum(exponent_to_low_bits(x * _SQRT_2) - _ROUNDER, 1022.0)
    return x * low_bits_to_exponent(_ROUNDER - n), n


@inline
def log(x: Any) -> Any:
    near_one, n = frexp(x)
    s = (near_one - 1.0) / (near_one + 1.0)
    value = n * _LN2_HIGH + (2.0 * s + (s * (s * s) * _polynomial(s * s, _ATANH_SERIES) + n * _LN2_LOW))
    at_edge = where(x > 1.0, x, where(x >= 0.0, -math.inf, math.nan))
    return where((x >= _SMALLEST) & (x <= _LARGEST), value, at_edge)


@inline
def log1p(x: Any) -> Any:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return log(rounded) + where(abs(x) < 1.0, lost, 0.0)


@inline
def inv_logit(x: Any) -> Any:
    small = exp_of_negative(-abs(x))
    return where(x < 0.0, small, 1.0) / (1.0 + small)


@inline
def log_sum_exp(x: Any, y: Any) -> Any:
    return maximum(x, y) + log1p(exp_of_negative(where(x == y, 0.0, -abs(x - y))))
