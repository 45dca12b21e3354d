"""The statements that fill `log_density`: the log density of each row in each state."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import sympy

from hmmc.backends.stan.interface import Interface, is_joint
from hmmc.backends.stan.joint import joint_statements
from hmmc.backends.stan.layout import block, paragraphs, render
from hmmc.backends.stan.names import inert
from hmmc.backends.stan.printer import branches, shared_parts
from hmmc.compiler import formula
from hmmc.compiler.ir import Density, Emission
from hmmc.compiler.split import Split, split
from hmmc.compiler.symbols import STATE, Column, Expr, Ref, columns_in


@dataclass(frozen=True)
class _Term:
    """One row's log density in one state, with the locals that it needs per state and per row."""

    text: str
    per_state: list[str] = field(default_factory=list)
    per_row: list[str] = field(default_factory=list)


class Emissions:
    """`statements` go in the model, and `prepared`, which needs only the data, in `transformed data`.

    `constants` name sums that no state or parameter changes, which the log-likelihood must gain once.
    """

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._scope = interface.scope.at(STATE, "k")
        self._hoisted: dict[Expr, str] = {}
        self._declarations: list[str] = []
        self._per_row: list[str] = []
        self._powers: list[str] = []
        self.constants: list[str] = []
        self.statements = paragraphs(self._paragraphs())
        loop = block("for (t in 1:T)", self._per_row) if self._per_row else []
        self.prepared = [*self._declarations, *loop, *self._powers]

    def _paragraphs(self) -> Iterator[list[str]]:
        """The first emission sets the entries of its matrix, and the others add to them."""
        model, tabulated = self._interface.model, self._interface.tabulated
        others = sorted((e for e in model.emissions if e not in tabulated), key=is_joint)
        if tabulated:
            yield ["matrix[K, U] log_table;"]
            yield from (self._scalar(emission, first=emission == tabulated[0]) for emission in tabulated)
            yield ["matrix[K, T] log_density = log_table[:, combination];"]
        else:
            yield [f"matrix[K, T] log_density{' = rep_matrix(0, K, T)' * is_joint(others[0])};"]
        for emission in others:
            if is_joint(emission):
                yield [_title(emission), *joint_statements(self._interface, emission)]
            else:
                yield self._scalar(emission, first=not tabulated and emission == others[0])
        if model.layout.known:
            yield render("known.stan.jinja")

    def _scalar(self, emission: Emission, first: bool) -> list[str]:
        lines = [_title(emission)]
        if len(emission.densities) == 1:
            if parabolas := self._parabolas(emission, first):
                return lines + parabolas
            term = self._term(emission, emission.densities[0])
            return lines + block("for (k in 1:K)", term.per_state + self._rows(emission, term, "k", first))
        for state, density in enumerate(emission.densities, 1):
            term = self._term(emission, density)
            rows = self._rows(emission, term, str(state), first)
            lines += block("", term.per_state + rows) if term.per_state else rows
        return lines

    def _rows(self, emission: Emission, term: _Term, state: str, first: bool) -> list[str]:
        matrix, count = ("log_table", "U") if emission in self._interface.tabulated else ("log_density", "T")
        entry, scored = f"{matrix}[{state}, t]", f"{self._interface.scored[emission.columns[0]]}[t]"
        if first:
            body = [*term.per_row, f"{entry} = !{scored} ? 0 : {term.text};"]
        else:
            body = block(f"if ({scored})", [*term.per_row, f"{entry} += {term.text};"])
        return block(f"for (t in 1:{count})", body)

    def _term(self, emission: Emission, density: Density) -> _Term:
        if self._interface.picks_entry(emission):
            return self._picked(density, emission.columns[0])
        parts = self._split(emission, density)
        term, symbols = parts.mixed, {}
        if emission in self._interface.tabulated:  # its rows are few
            term = term.xreplace(parts.data) + parts.data_only
        else:
            symbols = {column: f"{self._hoist(column.name, expr)}[t]" for column, expr in parts.data.items()}
            if len(emission.densities) == 1:
                self._add_constant(emission, parts.data_only)
            elif parts.data_only != 0:
                rest = sympy.Dummy(real=True)
                symbols[rest] = f"{self._hoist(f'{emission.columns[0].name}_term', parts.data_only)}[t]"
                term += rest
        names = self._interface.names.inner()
        symbols |= {ref: names.claim(ref.ident) for ref in parts.parameters}
        shared = [
            f"real {symbols[ref]} = {self._scope.scalar(expr)};" for ref, expr in parts.parameters.items()
        ]
        return _Term(self._scope.knowing(symbols).scalar(term), per_state=shared)

    def _picked(self, density: Density, column: Column) -> _Term:
        """The log of the entry that the observation names."""
        (shares,), scope = density.args, self._scope
        if isinstance(shares, Ref):
            return _Term(f"safe_log({scope.leaf(Ref(shares.ident, *shares.index, column))})")
        lines, entries = shared_parts(shares, scope, self._interface.names.inner(), in_branches=False)
        return _Term(f"safe_log({scope.row_vector(tuple(entries))}[{scope.leaf(column)}])", per_row=lines)

    def _split(self, emission: Emission, density: Density) -> Split:
        (column,) = emission.columns
        whole = formula.log_density(formula.spelled_out(density, self._interface.model), column)
        # Data terms are computed for every row, and Stan's functions refuse what a fence keeps out.
        if whole.is_Piecewise and not density.fenced:
            condition, then, otherwise = branches(whole)
            whole = sympy.Piecewise((then, condition), (otherwise, True))
        return split(whole, prefix=f"{column.name}_")

    def _hoist(self, wish: str, expr: Expr) -> str:
        if expr not in self._hoisted:
            name = self._hoisted[expr] = self._interface.names.claim(wish)
            self._declarations.append(f"vector[T] {name};")
            self._per_row.append(f"{name}[t] = {self._scope.scalar(expr)};")
        return self._hoisted[expr]

    def _add_constant(self, emission: Emission, term: Expr) -> None:
        if term == 0:
            return
        (column,) = emission.columns
        name = self._interface.names.claim(f"{column.name}_constant")
        self.constants.append(name)
        self._declarations.append(f"real {name} = 0;  // the terms that no state or parameter changes")
        addition = f"{name} += {self._scope.scalar(term)};"
        self._per_row += block(f"if ({self._interface.scored[column]}[t])", [addition])

    def _parabolas(self, emission: Emission, first: bool) -> list[str]:
        """A log density that is a parabola in some function of the data takes one matrix product."""
        interface = self._interface
        if interface.picks_entry(emission) or emission in interface.tabulated:
            return []
        parts = self._split(emission, emission.densities[0])
        if (shape := _parabola(parts.mixed)) is None:
            return []
        column, *coefficients = shape
        self._add_constant(emission, parts.data_only)
        values = (
            self._hoist(column.name, parts.data[column])
            if column in parts.data
            else self._scope.columns[column]
        )
        powers, scored = interface.names.claim(f"{values}_powers"), interface.scored[emission.columns[0]]
        self._powers.append(f"matrix[3, T] {powers} = centred_powers({values}, {scored});")
        names = map(interface.names.inner().claim, ("peak", "height", "curvature"))
        texts = (self._scope.scalar(expr.xreplace(parts.parameters)) for expr in coefficients)
        vectors = dict(zip(names, texts, strict=True))
        return render("parabolas.stan.jinja", vectors=vectors, values=values, powers=powers, first=first)


def _title(emission: Emission) -> str:
    families = dict.fromkeys(density.family.name for density in emission.densities)
    return f"// {inert(', '.join(column.source for column in emission.columns))}: {', '.join(families)}"


def _parabola(term: Expr) -> tuple[Column, Expr, Expr, Expr] | None:
    """The column, peak, height and curvature, if the term is height + curvature * (column - peak)^2."""
    columns = columns_in(term)
    if len(columns) != 1 or columns[0].factor:
        return None
    (column,) = columns
    height, rest = term.as_independent(column, as_Add=True)
    curvature, square = rest.as_independent(column, as_Add=False)
    if not square.is_Pow or square.exp != 2:
        return None
    shift, linear = square.base.as_independent(column, as_Add=True)
    return (column, -shift * linear / column, height, curvature) if linear in (column, -column) else None
