"""The `functions` block: every function that a program may call, and which of them it does."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from importlib.resources import files

from hmmc.backends.stan.layout import block, mentioned
from hmmc.backends.stan.names import Names, legal
from hmmc.backends.stan.printer import Scope, branches, function_name, shared_parts
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import Joint
from hmmc.compiler.functions import Composite
from hmmc.compiler.symbols import Expr


def library() -> dict[str, Callable[[], str]]:
    """How to get each function's source, by its name.

    They are the files of `templates/functions`, the families' own snippets and the composites.
    """
    written = (files(__package__) / "templates" / "functions").iterdir()
    sources: dict[str, Callable[[], str]] = {f.name.removesuffix(".stan"): f.read_text for f in written}
    joints = (family.joint for family in FAMILIES.values() if family.joint and family.joint.stan)
    sources |= {joint_name(joint): partial(str, joint.stan) for joint in joints}
    return sources | {function_name(c): partial(_composite, c) for c in Composite.__subclasses__()}


def joint_name(joint: Joint) -> str:
    return f"{joint.log_density.__name__}_rows"


def link(code: str, sources: Mapping[str, Callable[[], str]]) -> list[str]:
    """The functions that the code needs, each after those that it calls."""
    found: dict[str, str] = {}

    def visit(text: str, caller: str) -> None:
        for name in mentioned(text, sources, called=True):
            if name != caller and name not in found:
                source = sources[name]().strip()
                visit(source, name)
                found[name] = source

    visit(code, "")
    return list(found.values())


def _composite(composite: type[Composite]) -> str:
    scope = Scope(symbols={symbol: legal(symbol.name) for symbol in composite.parameters()})
    arguments = ", ".join(f"real {scope.leaf(symbol)}" for symbol in composite.parameters())
    summary = re.sub(r"\s+", " ", (composite.__doc__ or "").partition("\n\n")[0]).strip()
    body = _returning(composite.body(), scope)
    return "\n".join([f"// {summary}", *block(f"real {function_name(composite)}({arguments})", body)])


def _returning(expr: Expr, scope: Scope) -> list[str]:
    """Statements that return the expression, and compute its repeated parts once."""
    if not expr.is_Piecewise:
        lines, (result,) = shared_parts([expr], scope, Names(()))
        return [*lines, f"return {scope.scalar(result)};"]
    condition, then, otherwise = branches(expr)
    return block(f"if ({scope.scalar(condition)})", _returning(then, scope)) + _returning(otherwise, scope)
