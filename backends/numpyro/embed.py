"""Copies the source of hmmc's own functions into a generated module, without importing them."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from pathlib import Path


@dataclass(frozen=True)
class _Definition:
    source: str
    uses: tuple[str, ...]


@dataclass(frozen=True)
class _Module:
    """What each top-level name of a module stands for."""

    definitions: dict[str, _Definition] = field(default_factory=dict)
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
    definitions: dict[tuple[str, str], str] = {}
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
            for used in parsed.definitions[name].uses:
                visit(module, used)
            definitions[module, name] = parsed.definitions[name].source

    wanted = _names_read(ast.parse(code))
    for module in modules:
        for name in wanted:
            visit(module, name)
    return Embedded(sorted(imports), list(definitions.values()))


@cache
def _parse(module: str) -> _Module:
    _, package, *path = module.split(".")
    file = Path(str(resources.files(f"hmmc.{package}")), *path).with_suffix(".py")
    source = _without_annotations(file.read_text("utf-8"))
    lines, parsed = source.splitlines(), _Module()
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", "")
            for alias in node.names:
                if origin.startswith("hmmc."):
                    parsed.borrowed[alias.name] = origin
                else:
                    parsed.imports[alias.asname or alias.name] = origin, ast.unparse(alias)
        elif name := _defined_name(node):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            text = "\n".join(lines[first - 1 : node.end_lineno])
            parsed.definitions[name] = _Definition(text, _names_read(node))
    return parsed


def _defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    return node.name if isinstance(node, ast.FunctionDef | ast.ClassDef) else None


def _names_read(tree: ast.AST) -> tuple[str, ...]:
    """The names that code reads and does not bind itself."""
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return tuple(dict.fromkeys(name.id for name in names if name.id not in bound))


def _without_annotations(source: str) -> str:
    """Signatures are rewritten, and everything else keeps its layout and comments."""
    lines = source.splitlines()
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    for function in sorted(functions, key=lambda node: -node.lineno):
        last = (function.returns and function.returns.end_lineno) or function.lineno
        for node in ast.walk(function.args):
            if isinstance(node, ast.arg):
                node.annotation = None
        signature = f"def {function.name}({ast.unparse(function.args)}):"
        lines[function.lineno - 1 : last] = [" " * function.col_offset + signature]
    return "\n".join(lines)
