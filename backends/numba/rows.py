"""Prints the kernels that evaluate a formula at every row, for each of several states or moves.

The source names nothing of the model, so every model with the same formula shares its machine code.
Both kernels begin with the same arguments:

- `place`: the position in `rows` of the first state, and 1 to add to what is there or 0 to replace it;
- `terms` (states, terms or 1): what depends on parameters alone;
- `data` (N, 1 + columns, LANES): 1 where a row is scored, then what depends on data alone;
- for each table, its values (states, entries) and each row's entry (N, LANES).

`value` then fills `rows` (N, any, LANES). `pull_back` reads their cotangents, and fills those of `terms`
and of each table.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2

from hmmc.backends.numba.tape import Tape
from hmmc.compiler.symbols import Expr


def print_kernels(formula: Expr, terms: Sequence[Any], data: Sequence[Any], tables: Sequence[Any]) -> str:
    """`terms`, `data` and `tables` list the formula's symbols."""
    groups = {"terms": terms, "data": data, "tables": tables}
    names = {kind: [f"{kind[:2]}{i}" for i in range(len(symbols))] for kind, symbols in groups.items()}
    known = {symbol: name for kind in groups for symbol, name in zip(groups[kind], names[kind], strict=True)}
    inputs = names["terms"] + names["tables"]
    tape = Tape(inputs)
    result = tape.value(formula, known)
    value_lines = list(tape.lines)
    adjoints = dict(zip(inputs, tape.adjoints(result, "weight"), strict=True))
    return _template().render(
        **names, result=result, value_lines=value_lines, gradient_lines=tape.lines, adjoints=adjoints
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
