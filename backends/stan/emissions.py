"""The statements that fill `log_density`: the log density of each row in each state."""

from collections.abc import Iterator

import sympy

from hmmc.backends.stan.interface import Interface, is_joint
from hmmc.backends.stan.joint import joint_statements
from hmmc.backends.stan.layout import block, paragraphs, render
from hmmc.backends.stan.names import Names, inert
from hmmc.backends.stan.printer import Scope, shared_parts
from hmmc.compiler import formula
from hmmc.compiler.ir import Density, Emission
from hmmc.compiler.split import Split, split
from hmmc.compiler.symbols import STATE, Column, Expr, Ref, columns_in


class Emissions:
    """`statements` go in the model. What they need of the data alone is in `prepared`, and `constants`
    name sums that are the same in every state, which the log-likelihood must gain once."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._hoisted: dict[Expr, str] = {}
        self._row_statements: dict[str, list[str]] = {"T": [], "U": []}
        self._declarations: list[str] = []
        self._powers: list[str] = []
        self.constants: list[str] = []
        self.statements = paragraphs(self._paragraphs())
        loops = [block(f"for (t in 1:{n})", body) for n, body in self._row_statements.items() if body]
        self.prepared = [*self._declarations, *(line for loop in loops for line in loop), *self._powers]

    def _paragraphs(self) -> Iterator[list[str]]:
        interface = self._interface
        others = [emission for emission in interface.model.emissions if emission not in interface.tabulated]
        others.sort(key=is_joint)
        if interface.tabulated:
            yield ["matrix[K, U] log_table;"]
            for position, emission in enumerate(interface.tabulated):
                yield self._scalar(emission, "log_table", "U", first=not position)
            yield ["matrix[K, T] log_density = log_table[:, combination];"]
        else:
            yield [f"matrix[K, T] log_density{' = rep_matrix(0, K, T)' * is_joint(others[0])};"]
        for position, emission in enumerate(others):
            if is_joint(emission):
                yield [_title(emission), *joint_statements(interface, emission)]
            else:
                yield self._scalar(
                    emission, "log_density", "T", first=not position and not interface.tabulated
                )
        if interface.model.layout.known:
            yield render("known.stan.jinja")

    def _scalar(self, emission: Emission, matrix: str, rows: str, first: bool) -> list[str]:
        """The first emission sets the entries of the matrix, and the others add to them."""
        lines = [_title(emission)]
        if len(emission.densities) > 1:
            for state, density in enumerate(emission.densities, 1):
                body = self._in_state(emission, density, f"{matrix}[{state}, t]", rows, first)
                lines += block("", body) if body[0].startswith("real ") else body
            return lines
        if parabolas := self._parabolas(emission, first):
            return lines + parabolas
        body = self._in_state(emission, emission.densities[0], f"{matrix}[k, t]", rows, first)
        return lines + block("for (k in 1:K)", body)

    def _in_state(
        self, emission: Emission, density: Density, entry: str, rows: str, first: bool
    ) -> list[str]:
        scope = self._interface.scope.at(STATE, "k")
        if self._interface.picks_entry(emission):
            before, inside, term = (
                [],
                *_picked(density, emission.columns[0], scope, self._interface.names.inner()),
            )
        else:
            before, term = self._formula(emission, density, rows, scope)
            inside = []
        seen = f"{self._interface.scored[emission.columns[0]]}[t]"
        if first:
            inside.append(f"{entry} = {seen} ? {term} : 0;")
        else:
            inside = block(f"if ({seen})", [*inside, f"{entry} += {term};"])
        return before + block(f"for (t in 1:{rows})", inside)

    def _formula(
        self, emission: Emission, density: Density, rows: str, scope: Scope
    ) -> tuple[list[str], str]:
        """The locals that one state's rows share, and the term of one row."""
        parts = self._split(emission, density)
        term, by_data = parts.mixed, dict(parts.data)
        if rows == "T" and len(emission.densities) == 1:
            self._add_constant(emission, parts.data_only)
        elif parts.data_only != 0:
            fixed = Column(f"{emission.columns[0].name}_term", "")
            term, by_data[fixed] = term + fixed, parts.data_only
        symbols = {column: f"{self._hoist(column, expr, rows)}[t]" for column, expr in by_data.items()}
        names, lines = self._interface.names.inner(), []
        for ref, expr in parts.parameters.items():
            symbols[ref] = names.claim(ref.ident)
            lines.append(f"real {symbols[ref]} = {scope.scalar(expr)};")
        text = scope.knowing(symbols).scalar(term)
        return lines, f"({text})" if term.is_Piecewise else text

    def _split(self, emission: Emission, density: Density) -> Split:
        (column,) = emission.columns
        whole = formula.log_density(formula.spelled_out(density, self._interface.model), column)
        return split(whole, prefix=f"{column.name}_", taken=[f"{column.name}_term"])

    def _hoist(self, column: Column, expr: Expr, rows: str) -> str:
        if expr not in self._hoisted:
            name = self._hoisted[expr] = self._interface.names.claim(column.name)
            self._declarations.append(f"vector[{rows}] {name};")
            self._row_statements[rows].append(f"{name}[t] = {self._interface.scope.scalar(expr)};")
        return self._hoisted[expr]

    def _add_constant(self, emission: Emission, term: Expr) -> None:
        if term == 0:
            return
        name = self._interface.names.claim(f"{emission.columns[0].name}_constant")
        self.constants.append(name)
        self._declarations.append(f"real {name} = 0;  // what no parameter or state changes")
        addition = [f"{name} += {self._interface.scope.scalar(term)};"]
        self._row_statements["T"] += block(f"if ({self._interface.scored[emission.columns[0]]}[t])", addition)

    def _parabolas(self, emission: Emission, first: bool) -> list[str]:
        """A density that is a parabola in some function of the data takes one matrix product."""
        if self._interface.picks_entry(emission) or emission in self._interface.tabulated:
            return []
        parts = self._split(emission, emission.densities[0])
        shape = _parabola(parts.mixed)
        if shape is None:
            return []
        column, *coefficients = shape
        interface, scope = self._interface, self._interface.scope.at(STATE, "k")
        self._add_constant(emission, parts.data_only)
        values = (
            self._hoist(column, parts.data[column], "T") if column in parts.data else scope.columns[column]
        )
        powers = interface.names.claim(f"{values}_powers")
        self._powers.append(
            f"matrix[3, T] {powers} = centred_powers({values}, {interface.scored[emission.columns[0]]});"
        )
        names = interface.names.inner()
        vectors = {
            names.claim(name): scope.scalar(expr.xreplace(parts.parameters))
            for name, expr in zip(("peak", "height", "curvature"), coefficients, strict=True)
        }
        return render("parabolas.stan.jinja", vectors=vectors, values=values, powers=powers, first=first)


def _title(emission: Emission) -> str:
    families = dict.fromkeys(density.family.name for density in emission.densities)
    return f"// {inert(', '.join(column.source for column in emission.columns))}: {', '.join(families)}"


def _picked(density: Density, column: Column, scope: Scope, names: Names) -> tuple[list[str], str]:
    """The log of the entry that the observation names, and the locals that it needs."""
    (shares,) = density.args
    if isinstance(shares, Ref):
        return [], f"safe_log({scope.leaf(Ref(shares.ident, *shares.index, column))})"
    lines, entries = shared_parts(shares, scope, names, branches=False)
    return lines, f"safe_log({scope.row_vector(tuple(entries))}[{scope.leaf(column)}])"


def _parabola(term: Expr) -> tuple[Column, Expr, Expr, Expr] | None:
    """The column, peak, height and curvature, if the term is height + curvature * (column - peak)^2."""
    columns = columns_in(term)
    if len(columns) != 1 or columns[0].factor:
        return None
    height, rest = term.as_independent(columns[0], as_Add=True)
    curvature, square = rest.as_independent(columns[0], as_Add=False)
    if not square.is_Pow or square.exp != 2:
        return None
    shift, linear = square.base.as_independent(columns[0], as_Add=True)
    slope = sympy.cancel(linear / columns[0])
    return (columns[0], -shift * slope, height, curvature) if slope in (1, -1) else None
