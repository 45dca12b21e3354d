"""A Numba type that holds `LANES` floats, on which every operation acts at once.

Kernels written with it read as scalar code and compile to SIMD instructions, which Numba's own
vectoriser finds only by luck. LLVM splits the vectors to fit whatever registers the CPU has.
"""

import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from hmmc.backends.numba.layout import LANES

_FLOATS, _BITS, _FLAGS = (ir.VectorType(t, LANES) for t in (ir.DoubleType(), ir.IntType(64), ir.IntType(1)))
_POSITIONS = ir.VectorType(ir.IntType(32), LANES)
_CONTRACT = ("contract",)


class _Vector(types.Type):
    pass


VECTOR, _MASK = _Vector(f"lanes{LANES}"), _Vector(f"mask{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Any) -> None:
        super().__init__(manager, vector, _FLOATS if vector == VECTOR else _FLAGS)


@lower_cast(types.Number, VECTOR)
def _broadcast(context: Any, builder: Any, source: Any, _: Any, value: Any) -> Any:
    value = context.cast(builder, value, source, types.float64)
    single = builder.insert_element(_FLOATS(ir.Undefined), value, _POSITIONS.element(0))
    return builder.shuffle_vector(single, single, _POSITIONS(0))


def _define(function: Any, operands: tuple[Any, ...], result: Any, emit: Callable[..., Any]) -> None:
    """Gives `function` a meaning on vectors. A plain number stands for itself in every lane."""

    def fits(given: Any, wanted: Any) -> bool:
        return given == wanted or (wanted == VECTOR and isinstance(given, types.Number))

    def typer(*given: Any) -> Any:
        native = function.__module__ != __name__ and not any(isinstance(t, _Vector) for t in given)
        return result if all(map(fits, given, operands)) and not native else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        triples = zip(values, signature.args, operands, strict=True)
        return emit(builder, *(context.cast(builder, *triple) for triple in triples))

    by_count = [lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)]
    type_callable(function)(lambda _: by_count[len(operands) - 1])
    for kinds in product(*((_Vector, types.Number) if t == VECTOR else (_Vector,) for t in operands)):
        if function.__module__ == __name__ or _Vector in kinds:
            lower_builtin(function, *kinds)(lower)


def _operation(operands: tuple[Any, ...], result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function of an LLVM builder and vectors into one that kernels call on the vectors alone."""

    def define(emit: Callable[..., Any]) -> Any:
        _define(emit, operands, result, emit)
        return emit

    return define


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(values))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, values)

    return emit


def _define_operators() -> None:
    pair = (VECTOR, VECTOR)
    for name, instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        emit = partial(getattr(ir.IRBuilder, instruction), flags=_CONTRACT)
        _define(getattr(operator, name), pair, VECTOR, emit)
        _define(getattr(operator, f"i{name}"), pair, VECTOR, emit)
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        _define(getattr(operator, name), pair, _MASK, lambda b, x, y, sign=sign: b.fcmp_ordered(sign, x, y))
    _define(operator.ne, pair, _MASK, lambda builder, x, y: builder.fcmp_unordered("!=", x, y))
    _define(operator.neg, (VECTOR,), VECTOR, ir.IRBuilder.fneg)
    _define(abs, (VECTOR,), VECTOR, _llvm_function("fabs"))
    _define(operator.and_, (_MASK, _MASK), _MASK, ir.IRBuilder.and_)
    _define(operator.or_, (_MASK, _MASK), _MASK, ir.IRBuilder.or_)
    _define(operator.invert, (_MASK,), _MASK, ir.IRBuilder.not_)


_define_operators()
sqrt = _operation((VECTOR,), VECTOR)(_llvm_function("sqrt"))


@_operation((VECTOR,), VECTOR)
def spread(builder: Any, x: Any) -> Any:
    """One number in every lane."""
    return x


@_operation((_MASK, VECTOR, VECTOR), VECTOR)
def where(builder: Any, condition: Any, yes: Any, no: Any) -> Any:
    return builder.select(condition, yes, no)


@_operation((VECTOR, VECTOR), VECTOR)
def maximum(builder: Any, x: Any, y: Any) -> Any:
    """The larger, or `y` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@_operation((VECTOR, VECTOR), VECTOR)
def minimum(builder: Any, x: Any, y: Any) -> Any:
    """The smaller, or `y` if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


@_operation((VECTOR,), types.float64)
def total(builder: Any, x: Any) -> Any:
    """The sum over the lanes, in pairs."""
    for level in range(LANES.bit_length() - 1):
        partners = _POSITIONS([lane ^ (LANES >> level + 1) for lane in range(LANES)])
        x = builder.fadd(x, builder.shuffle_vector(x, x, partners))
    return builder.extract_element(x, _POSITIONS.element(0))


@_operation((_MASK,), types.boolean)
def in_any_lane(builder: Any, condition: Any) -> Any:
    bits = builder.bitcast(condition, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@_operation((VECTOR, VECTOR), VECTOR)
def from_previous_lane(builder: Any, x: Any, first: Any) -> Any:
    return builder.shuffle_vector(x, first, _POSITIONS([LANES, *range(LANES - 1)]))


@_operation((VECTOR, VECTOR), VECTOR)
def from_next_lane(builder: Any, x: Any, last: Any) -> Any:
    return builder.shuffle_vector(x, last, _POSITIONS([*range(1, LANES), LANES]))


@_operation((VECTOR,), VECTOR)
def low_bits_to_exponent(builder: Any, x: Any) -> Any:
    """2^(n - 1023), where x is 2^52 + n."""
    return builder.bitcast(builder.shl(builder.bitcast(x, _BITS), _BITS(52)), _FLOATS)


@_operation((VECTOR,), VECTOR)
def exponent_to_low_bits(builder: Any, x: Any) -> Any:
    """2^52 + n, where the positive x lies in [2^(n - 1023), 2^(n - 1022))."""
    exponent = builder.lshr(builder.bitcast(x, _BITS), _BITS(52))
    return builder.bitcast(builder.or_(exponent, builder.bitcast(_FLOATS(2.0**52), _BITS)), _FLOATS)
