"""The statements for a density over several columns, which its family scores a group of rows at a time."""

from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.layout import block, render
from hmmc.backends.stan.library import joint_name
from hmmc.backends.stan.names import Names
from hmmc.compiler.ir import Density, Emission
from hmmc.compiler.symbols import STATE, columns_in


def joint_statements(interface: Interface, emission: Emission) -> list[str]:
    names, groups = interface.names.inner(), interface.groups[emission.columns]
    local = {name: names.claim(name) for name in ("group", "n", "members", "seen")}
    local["values"] = groups.values
    size = len(emission.columns)
    if len(emission.densities) == 1:
        body = block("for (k in 1:K)", _in_state(interface, emission.densities[0], "k", size, local, names))
    else:
        states = enumerate(emission.densities, 1)
        body = [line for k, d in states for line in _in_state(interface, d, str(k), size, local, names)]
    return render("joint.stan.jinja", groups=groups, body=body, **local)


def _in_state(
    interface: Interface, density: Density, state: str, size: int, local: dict[str, str], names: Names
) -> list[str]:
    """The family wants each vector argument by row, and one value of any other for all the rows."""
    assert density.family.joint is not None
    scope, function = interface.scope.at(STATE, state), joint_name(density.family.joint)
    n, members, seen, values = (local[name] for name in ("n", "members", "seen", "values"))
    slots = list(zip(density.family.arguments, density.args, strict=True))
    this_row = f"int t = {members}[i];"
    if any(columns_in(arg) for slot, arg in slots if slot.domain.rank != 1):
        arguments = [
            f"[{scope.row_vector(arg)}]" if slot.domain.rank == 1 else scope.of_rank(slot.domain.rank, arg)
            for slot, arg in slots
        ]
        call = f"{function}({values}[t:t], {seen}, {', '.join(arguments)})"
        return block(f"for (i in 1:{n})", [this_row, f"log_density[{state}, t] += {call}[1];"])
    declarations, fills, arguments = [], [], []
    for slot, arg in slots:
        if slot.domain.rank != 1:
            arguments.append(scope.of_rank(slot.domain.rank, arg))
        elif not columns_in(arg):
            arguments.append(f"rep_matrix({scope.row_vector(arg)}, {n})")
        else:
            arguments.append(names.claim(f"{slot.name}_by_row"))
            declarations.append(f"matrix[{n}, {size}] {arguments[-1]};")
            fills.append(f"{arguments[-1]}[i] = {scope.row_vector(arg)};")
    loop = block(f"for (i in 1:{n})", [this_row, *fills]) if fills else []
    call = f"{function}({values}[{members}], {seen}, {', '.join(arguments)})"
    return [*declarations, *loop, f"log_density[{state}, {members}] += {call}';"]
