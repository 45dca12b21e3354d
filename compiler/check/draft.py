"""The model while it is being checked: what has been declared so far, and the mistakes found."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from hmmc.compiler.check.limits import MAX_ENTRIES, MAX_WORK
from hmmc.compiler.check.values import Mistake, entries_of
from hmmc.compiler.intervals import Bounds
from hmmc.compiler.ir import Axis, Condition, Constant, Derived, Mask, Parameter, moves
from hmmc.compiler.symbols import Arg, Column, Expr, Ref
from hmmc.grammar.diagnostics import Diagnostic, Span

_T = TypeVar("_T")
_U = TypeVar("_U")


class Draft:
    def __init__(self) -> None:
        self.mistakes: list[Diagnostic] = []
        self.notes: list[str] = []
        self.states: tuple[str, ...] = ()
        self.allowed: Mask = ()
        self.covariates: list[str] = []
        self.observed: dict[str, Column] = {}  # by the name that expressions use
        self.arrays: dict[str, Parameter | Constant] = {}
        self.derived: list[Derived] = []
        self.conditions: list[Condition] = []
        self.named: set[str] = set()  # of the file's own parameters and derived quantities
        self.picked_levels: dict[Column, list[str]] = {}  # those named in the file, as in `b["M"]`
        self.uses: list[tuple[Expr, bool]] = []  # each expression in a slot, and whether that is an angle
        self.simplexes: set[frozenset[Expr]] = set()  # results of `softmax`
        self.bounds = Bounds(self.arrays.__getitem__)
        self._idents: dict[str, int] = {}  # each with the last number that was put after it
        self._columns: dict[tuple[Any, ...], Column] = {}
        self._work = 0

    @property
    def K(self) -> int:
        return len(self.states)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Record a mistake in the block, and go on after it."""
        try:
            yield
        except Mistake as mistake:
            if mistake.diagnostic:
                self.mistakes.append(mistake.diagnostic)

    def each(self, check: Callable[[_T], _U], items: Iterable[_T]) -> list[_U]:
        """Check all the items before failing, so that each one's mistake is reported."""
        results, count = [], 0
        for item in items:
            count += 1
            with self.reporting():
                results.append(check(item))
        if len(results) < count:
            raise Mistake()
        return results

    def spend(self, entries: int, span: Span | None, weight: int = 1) -> None:
        """Count work before doing it."""
        if entries > MAX_ENTRIES:
            raise Mistake(f"a vector, matrix or chain may have at most {MAX_ENTRIES:,} entries", span)
        if self._work > MAX_WORK:
            raise Mistake()
        self._work += entries * weight
        if self._work > MAX_WORK:
            hint = "Indexed parameters, as in `g[move]`, say the same with far fewer expressions."
            raise Mistake("this model needs more arithmetic than a model file may do", span, hint)

    def ident(self, name: str) -> str:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall("[A-Za-z0-9]+", plain[:60]))
        stem = stem if stem[:1].isalpha() else f"x{stem}"
        ident = stem
        while ident in self._idents:
            self._idents[stem] += 1
            ident = f"{stem}_{self._idents[stem]}"
        self._idents[ident] = 1
        return ident

    def column(
        self, source: str, lag: int = 0, scaled: bool = False, equals: str | None = None, factor: bool = False
    ) -> Column:
        key = (source, lag, scaled, equals, factor)
        if key not in self._columns:
            marks = {f"lag{lag}": lag, "scaled": scaled, f"is {equals}": equals is not None, "level": factor}
            name = " ".join([source, *(mark for mark, applies in marks.items() if applies)])
            self._columns[key] = Column(self.ident(name), *key)
        return self._columns[key]

    def level(self, factor: Column, label: str) -> int:
        """The position of a level that the file names. Such levels come before those of the data."""
        levels = self.picked_levels.setdefault(factor, [])
        if label not in levels:
            levels.append(label)
        return levels.index(label)

    def state_axis(self, states: Iterable[int] | None = None) -> Axis:
        states = tuple(range(self.K) if states is None else states)
        return Axis("state", tuple(self.states[k] for k in states), states)

    def matrix_axes(self) -> tuple[Axis, Axis]:
        return replace(self.state_axis(), kind="from"), replace(self.state_axis(), kind="to")

    def move_axis(self) -> Axis:
        return Axis("move", tuple(f"{self.states[i]}>{self.states[j]}" for i, j in moves(self.allowed)))

    def add(self, array: Parameter | Constant) -> Ref:
        self.arrays[array.ident] = array
        return Ref(array.ident)

    def constant(self, name: str, axes: tuple[Axis, ...], value: Any) -> Ref:
        return self.add(Constant(name, self.ident(name), axes, value))

    def entries(self, whole: Ref) -> Arg:
        """The entries of a parameter's vector or matrix, or a scalar itself."""
        array = self.arrays[whole.ident]
        event = array.event if isinstance(array, Parameter) else ()
        return entries_of(whole, tuple(len(axis.labels) for axis in event))

    def is_random(self, expr: Expr) -> bool:
        """Whether an expression depends on a parameter."""
        return any(
            isinstance(s, Ref) and isinstance(self.arrays[s.ident], Parameter) for s in expr.free_symbols
        )


def entry_axis(size: int) -> Axis:
    return Axis("entry", tuple(str(i + 1) for i in range(size)))
