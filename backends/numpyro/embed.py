"""Copies the source of hmmc's own functions into a generated module, without importing them."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from pathlib import Path


@dataclass(frozen=True)
class _Module:
    """What each top-level name of a module stands for."""

    lines: list[str]
    definitions: dict[str, ast.stmt] = field(default_factory=dict)
    borrowed: dict[str, str] = field(default_factory=dict)  # from this other module of hmmc
    imports: dict[str, tuple[str, str]] = field(default_factory=dict)  # `from` (or nothing), and the rest


@dataclass(frozen=True)
class Embedded:
    imports: list[tuple[str, str]]
    definitions: list[str]  # each after those that it needs


def names_in(module: str) -> set[str]:
    """The names that a module defines or imports."""
    parsed = _parse(module)
    return {*parsed.definitions, *parsed.borrowed, *parsed.imports}


def embed(code: str, modules: Iterable[str]) -> Embedded:
    """All that `code` needs in order to use the top-level names of `modules`."""
    imports: set[tuple[str, str]] = set()
    definitions: list[str] = []
    visited = set()

    def visit(module: str, name: str) -> None:
        if (module, name) in visited:
            return
        visited.add((module, name))
        parsed = _parse(module)
        if name in parsed.imports:
            imports.add(parsed.imports[name])
        elif name in parsed.borrowed:
            visit(parsed.borrowed[name], name)
        elif name in parsed.definitions:
            source = _source(parsed.definitions[name], parsed.lines)
            for used in names_read(source):
                visit(module, used)
            definitions.append(source)

    wanted = names_read(code)
    for module in modules:
        for name in wanted:
            visit(module, name)
    return Embedded(sorted(imports), definitions)


@cache
def _parse(module: str) -> _Module:
    _, package, *path = module.split(".")
    file = Path(str(resources.files(f"hmmc.{package}")), *path).with_suffix(".py")
    source = file.read_text("utf-8")
    parsed = _Module(source.splitlines())
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", "")
            for alias in node.names:
                if origin.startswith("hmmc."):
                    parsed.borrowed[alias.name] = origin
                else:
                    parsed.imports[alias.asname or alias.name] = origin, ast.unparse(alias)
        elif name := _defined_name(node):
            parsed.definitions[name] = node
    return parsed


def _defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    return node.name if isinstance(node, ast.FunctionDef | ast.ClassDef) else None


def names_read(code: str) -> tuple[str, ...]:
    """The names that code reads and does not bind itself."""
    nodes = list(ast.walk(ast.parse(code)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return tuple(dict.fromkeys(name.id for name in names if name.id not in bound))


def _source(definition: ast.stmt, lines: list[str]) -> str:
    """Signatures lose their annotations, and everything else keeps its layout and comments."""
    first = min(part.lineno for part in (definition, *getattr(definition, "decorator_list", ())))
    lines = lines[: definition.end_lineno]
    functions = [node for node in ast.walk(definition) if isinstance(node, ast.FunctionDef)]
    for function in sorted(functions, key=lambda node: -node.lineno):
        last = (function.returns and function.returns.end_lineno) or function.lineno
        for node in ast.walk(function.args):
            if isinstance(node, ast.arg):
                node.annotation = None
        signature = f"def {function.name}({ast.unparse(function.args)}):"
        lines[function.lineno - 1 : last] = [" " * function.col_offset + signature]
    return "\n".join(lines[first - 1 :])
