"""Writes a model in Python. The calls are printed as a model file, so both meet the same checks."""

import json
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hmmc.compiler.check.signatures import SPECS
from hmmc.grammar.diagnostics import HmmcError
from hmmc.model import Model


@dataclass(frozen=True)
class Densities:
    """One density or link, or several chained with `+`."""

    calls: tuple[str, ...]

    def __add__(self, other: "Densities") -> "Densities":
        if not isinstance(other, Densities):
            raise HmmcError(
                "`+` chains densities. For arithmetic on parameters, write the model for `hmmc.parse`."
            )
        return Densities(self.calls + other.calls)

    def __radd__(self, other: Any) -> "Densities":
        """So that `sum` chains a list."""
        return self if other == 0 else self + other

    def __repr__(self) -> str:
        return " +\n    ".join(self.calls)


@dataclass(frozen=True)
class _Column:
    name: str


def builder(name: str) -> Callable[..., Densities]:
    def build(*args: Any, **named: Any) -> Densities:
        arguments = _arguments(tuple(map(_as_columns, args)), {k: _as_columns(v) for k, v in named.items()})
        return Densities((f"{name}({', '.join(arguments)})",))

    build.__name__ = build.__qualname__ = name
    build.__doc__ = (
        f"`{name}({', '.join(SPECS[name])})`, as in a model file. "
        "Text names a covariate. Write `lambda_` for `lambda`."
    )
    return build


def hmm(*args: Any, **named: Any) -> Model:
    """`hmm(K, R, observation, initial, transition, name, ...)`, with the arguments of a model file.

    Lists and arrays are vectors and matrices, None is NULL, and a dict is a named list.
    """
    return Model("hmm(\n  {}\n)\n".format(",\n  ".join(_arguments(args, named))))


def _as_columns(value: Any) -> Any:
    """No density or link takes text, so text in one names a column."""
    if isinstance(value, list | tuple):
        return list(map(_as_columns, value))
    if not isinstance(value, str):
        return value
    if "`" in value or not value.isprintable():
        raise HmmcError(f"A covariate cannot be called {value!r}. Rename the column.")
    return _Column(value)


def _arguments(args: tuple[Any, ...], named: Mapping[str, Any]) -> list[str]:
    return [
        *map(_written, args),
        *(f"{_name(key.removesuffix('_'))} = {_written(v)}" for key, v in named.items()),
    ]


def _name(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _written(name)


def _written(value: Any) -> str:
    value = value.to_numpy() if hasattr(value, "to_numpy") else value
    value = value.tolist() if hasattr(value, "tolist") else value
    match value:
        case Densities():
            return repr(value)
        case _Column(name):
            return f"`{name}`"
        case None:
            return "NULL"
        case bool():
            return str(value).upper()
        case str():
            return json.dumps(value.translate({8: " ", 12: " ", 13: " "}), ensure_ascii=False)
        case numbers.Real() if not math.isnan(value):
            return repr(value if isinstance(value, int) else float(value)).replace("inf", "Inf")
        case Mapping():
            return f"list({', '.join(f'{_name(str(key))} = {_written(v)}' for key, v in value.items())})"
        case list() | tuple() | range():
            return _sequence(list(value))
    raise HmmcError(f"A model takes numbers, text, lists, arrays, dicts and densities, not {value!r}.")


def _sequence(entries: list[Any]) -> str:
    if entries and all(isinstance(entry, Densities) for entry in entries):
        return repr(sum(entries))
    written = list(map(_written, entries))
    function = "list" if "NULL" in written else "rbind" if any(w.startswith("c(") for w in written) else "c"
    return f"{function}({', '.join(written)})"
