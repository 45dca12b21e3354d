"""Declaring arrays, and visiting their entries with the running indices bound."""

from collections.abc import Callable, Sequence

from hmmc.backends.stan.interface import Interface
from hmmc.backends.stan.layout import block
from hmmc.backends.stan.printer import Scope, int_array
from hmmc.compiler.ir import Axis
from hmmc.compiler.symbols import MOVE, STATE, Index

# Statements for one entry, given what its expressions see and its positions along the axes.
Body = Callable[[Scope, list[str]], list[str]]


def running_index(axis: Axis) -> Index | None:
    if axis.kind == "level":
        return axis.column
    return STATE if axis.kind in ("state", "from") else MOVE if axis.kind == "move" else None


def held(scope: Scope, axis: Axis, position: int) -> Scope:
    """The scope at one position of an axis."""
    running = running_index(axis)
    if running is None:
        return scope
    return scope.at(running, str(1 + (axis.states[position] if running == STATE else position)))


def array_type(sizes: Sequence[str], element: str) -> str:
    return f"array[{', '.join(sizes)}] {element}" if sizes else element


def real_type(sizes: Sequence[str], constraint: str = "") -> str:
    """A real, a vector or an array of vectors."""
    return array_type(sizes[:-1], f"vector{constraint}[{sizes[-1]}]") if sizes else f"real{constraint}"


def over(interface: Interface, axes: Sequence[Axis], scope: Scope, body: Body) -> list[str]:
    """The body inside one loop for each axis."""
    names = interface.names.inner()

    def nest(scope: Scope, positions: list[str]) -> list[str]:
        if len(positions) == len(axes):
            return body(scope, positions)
        axis = axes[len(positions)]
        running = running_index(axis)
        choices = "k" if running == STATE else "move" if running == MOVE else "i", "i", "j"
        counter = next((c for c in choices if c not in positions), None) or names.claim("index")
        if running is not None:
            some_states = running == STATE and len(axis.states) < interface.model.K
            scope = scope.at(running, f"{int_array(axis.states)}[{counter}]" if some_states else counter)
        return block(f"for ({counter} in 1:{interface.size(axis)})", nest(scope, [*positions, counter]))

    return nest(scope, [])
