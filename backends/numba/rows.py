"""Prints the kernels that evaluate a formula at every row, for each of several states or moves.

The source names nothing of the model, so every model with the same formula shares its machine code.
Both kernels begin with the same arguments:

- `place`: the position in `rows` of the first state, and 1 to add to what is there or 0 to replace it;
- `terms` (states, terms or 1): what depends on parameters alone;
- `data` (N, 1 + columns, LANES): 1 where a row is scored, then what depends on data alone;
- for each table, its values (states, entries) and each row's entry (N, LANES).

`value` then fills `rows` (N, any, LANES). `pull_back` reads their cotangents, and fills those of `terms`
and of each table. Its last argument is scratch space: `terms` with an axis of lanes.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2

from hmmc.backends.numba.tape import Tape
from hmmc.compiler.symbols import Expr


def print_kernels(formula: Expr, terms: Sequence[Any], data: Sequence[Any], tables: Sequence[Any]) -> str:
    """`terms`, `data` and `tables` list the formula's symbols."""
    tape = Tape()
    reads = [f"spread(terms[i, {j}])" for j in range(len(terms))]
    reads += [f"gather(table{j}[i], index{j}[n])" for j in range(len(tables))]
    inputs = [tape.read(code, differentiable=True) for code in reads]
    known = dict(zip([*terms, *tables], inputs, strict=True))
    known |= {symbol: tape.read(f"data[n, {j}]") for j, symbol in enumerate(data, start=1)}
    result = tape.value(formula, known)
    adjoints = tape.adjoints(result, tape.read("weight"), inputs)
    done: set[str] = set()
    derivatives = [(list(tape.lines(name, done)), name) for name in adjoints]
    return _template().render(
        value=(list(tape.lines(result, set())), result),
        terms=derivatives[: len(terms)],
        tables=derivatives[len(terms) :],
        columns=len(data),
    )


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("hmmc.backends.numba")
    options: dict[str, Any] = {
        "trim_blocks": True,
        "lstrip_blocks": True,
        "undefined": jinja2.StrictUndefined,
    }
    return jinja2.Environment(loader=loader, **options).get_template("rows.py.jinja")
