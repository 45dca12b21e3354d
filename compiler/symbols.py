"""The two kinds of leaf in the IR's sympy expressions: entries of arrays, and columns of data."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, Final, Literal, Self, TypeAlias

import sympy

STATE: Final = "state"
MOVE: Final = "move"
_NAME = attrgetter("name")

Expr: TypeAlias = Any  # a scalar sympy expression

# What fills an argument. A vector is a tuple of scalars and a matrix a tuple of rows. Either may
# instead be one `Ref` that leaves its last one or two axes unindexed.
Arg: TypeAlias = Any


class Column(sympy.Symbol):
    """One number per row, found in `Data.arrays` under the symbol's `name`.

    It is the table's column `source`, `lag` rows earlier. With `scaled` it is standardised, with
    `equals` it is 1 where the text is that and 0 elsewhere, and a `factor` is its level's position.
    """

    __slots__ = ("equals", "factor", "lag", "scaled", "source")
    source: str
    lag: int
    scaled: bool
    equals: str | None
    factor: bool

    def __new__(
        cls,
        name: str,
        source: str,
        lag: int = 0,
        scaled: bool = False,
        equals: str | None = None,
        factor: bool = False,
    ) -> Self:
        self = sympy.Symbol.__xnew__(cls, name, real=True)
        self.source, self.lag, self.scaled, self.equals, self.factor = source, lag, scaled, equals, factor
        return self

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.name, self.source, self.lag, self.scaled, self.equals, self.factor), {}

    def _hashable_content(self) -> tuple[Any, ...]:
        return (*super()._hashable_content(), repr(self.__getnewargs_ex__()))


Index: TypeAlias = int | Literal["state", "move"] | Column


class Ref(sympy.Symbol):
    """`ident[index]`, where `ident` is a parameter or a constant of the model.

    An integer is a position, from 0. `STATE` and `MOVE` run over all states and all moves. A factor
    picks each row's level or, in a prior or a derived quantity, runs over the levels.
    """

    __slots__ = ("ident", "index")
    ident: str
    index: tuple[Index, ...]

    def __new__(cls, ident: str, *index: Index) -> Self:
        name = f"{ident}[{','.join(map(str, index))}]" if index else ident
        self = sympy.Symbol.__xnew__(cls, name, real=True)
        self.ident, self.index = ident, index
        return self

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.ident, *self.index), {}

    def _hashable_content(self) -> tuple[Any, ...]:
        factors = [i.__getnewargs_ex__() for i in self.index if isinstance(i, Column)]
        return (*super()._hashable_content(), repr(factors))

    def at(self, running: Index, position: int) -> "Ref":
        """This entry with a running index held at one position."""
        return Ref(self.ident, *(position if i == running else i for i in self.index))


def entry(array: Arg, position: int) -> Arg:
    """An entry of a vector, or a row of a matrix."""
    return array[position] if isinstance(array, tuple) else Ref(array.ident, *array.index, position)


def scalars(arg: Arg) -> Iterator[Expr]:
    """The expressions in an argument, or in any nest of tuples of arguments."""
    if isinstance(arg, tuple):
        for part in arg:
            yield from scalars(part)
    elif arg is not None:
        yield arg


def map_scalars(function: Callable[[Expr], Expr], arg: Arg) -> Arg:
    if isinstance(arg, tuple):
        return tuple(map_scalars(function, part) for part in arg)
    return None if arg is None else function(arg)


def refs_in(arg: Arg) -> list[Ref]:
    return sorted(_symbols_in(arg, Ref), key=_NAME)


def columns_in(arg: Arg) -> list[Column]:
    """The columns that an argument reads, those that index an array included."""
    factors = {index for ref in _symbols_in(arg, Ref) for index in ref.index if isinstance(index, Column)}
    return sorted(_symbols_in(arg, Column) | factors, key=_NAME)


def _symbols_in(arg: Arg, kind: type) -> set[Any]:
    return {symbol for expr in set(scalars(arg)) for symbol in expr.free_symbols if isinstance(symbol, kind)}


def replace_refs(arg: Arg, replace: Callable[[Ref], Expr]) -> Arg:
    replacements = {ref: replace(ref) for ref in refs_in(arg)}
    return map_scalars(lambda e: e.xreplace(replacements), arg)


def at(arg: Arg, running: Index, position: int) -> Arg:
    """An argument with a running index held at one position."""
    return replace_refs(arg, lambda ref: ref.at(running, position))
