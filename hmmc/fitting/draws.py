"""Reshaping and indexing the leading axes of a batch of parameter values."""

from typing import Any

from hmmc.compiler.ir import Model, Values


def leading_shape(model: Model, values: Values) -> tuple[int, ...]:
    """The shape of the batch, such as (chain, draw); empty for one point."""
    for parameter in model.parameters:
        array = values[parameter.ident]
        return array.shape[: array.ndim - len(parameter.axes + parameter.event)]
    return ()


def flatten(model: Model, values: Values) -> Values:
    """The batch along one axis, chain after chain. One point becomes a batch of one."""
    lead = len(leading_shape(model, values))
    return {ident: array.reshape(-1, *array.shape[lead:]) for ident, array in values.items()}


def take(values: Values, index: Any) -> Values:
    return {ident: array[index] for ident, array in values.items()}
