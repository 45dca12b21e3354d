"""How arrays and their entries are shown to users."""

from itertools import product
from typing import Any, TypeAlias

from hmmc.compiler.data.bound import Encoding
from hmmc.compiler.ir import Axis, Derived, Model, Parameter, Values

Shown: TypeAlias = Parameter | Derived


def axis_labels(axis: Axis, encoding: Encoding | None) -> tuple[str, ...]:
    if axis.column is None or encoding is None:
        return axis.labels
    if axis.kind == "level":
        return encoding.levels.get(axis.column.source, axis.labels)
    # A category axis is labelled by number until its column turns out to hold text.
    texts = encoding.categories.get(axis.column.source, ())
    return tuple(texts[int(label) - 1] if int(label) <= len(texts) else label for label in axis.labels)


def shape_of(array: Shown, encoding: Encoding | None) -> tuple[int, ...]:
    return tuple(len(axis_labels(axis, encoding)) for axis in array.axes + array.event)


def entry_name(name: str, labels: tuple[str, ...]) -> str:
    return f"{name}[{','.join(labels)}]" if labels else name


def entries(array: Shown, encoding: Encoding | None) -> list[tuple[str, tuple[int, ...]]]:
    """The name and index of each entry that can vary, with a symmetric matrix's once."""
    labels = [axis_labels(axis, encoding) for axis in array.axes + array.event]
    return [
        (entry_name(array.name, tuple(names[i] for names, i in zip(labels, index, strict=True))), index)
        for index in product(*(range(len(names)) for names in labels))
        if isinstance(array, Derived) or _varies(array, index)
    ]


def _varies(parameter: Parameter, index: tuple[int, ...]) -> bool:
    if parameter.mask is not None:
        row = parameter.mask[index[0]]
        return row[index[1]] and sum(row) > 1
    if parameter.space == "covariance":
        return index[-2] >= index[-1]
    if parameter.space == "cholesky_corr":
        return index[-2] >= index[-1] and index[-2] > 0
    return True


def by_name(model: Model, encoding: Encoding | None, values: Values) -> dict[str, Any]:
    """The parameters' entries by the names that users see, each with any leading axes of `values`."""
    arrays: dict[str, Any] = values
    return {
        name: arrays[parameter.ident][..., *index][()]
        for parameter in model.parameters
        for name, index in entries(parameter, encoding)
    }
