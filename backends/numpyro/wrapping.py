"""Breaks long lines of generated Python."""

import re
from collections.abc import Mapping

_WIDTH = 110
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|, | [-+&|] |.""")


def fitted(value: str, head: str, indent: int) -> str:
    """The statement `head + value`, without its first line's indent."""
    margin = " " * indent
    if indent + len(head + value) <= _WIDTH:
        return head + value
    call = re.fullmatch(r"([\w.]+\()(.*)\)", value)
    if call and all(depth >= 0 for _, depth in _depths(call[2])):
        head, value = head + call[1], call[2]
    else:
        head += "("
    lines = "".join(f"{margin}    {line}\n" for line in _broken(value, _WIDTH - indent - 4))
    return f"{head}\n{lines}{margin})"


def mapping(entries: Mapping[str, str]) -> str:
    """A function's `return` of a dict with plain names for keys, on one line or with a line for each."""
    items = [f'"{key}": {value}' for key, value in entries.items()]
    if len(line := f"return {{{', '.join(items)}}}") <= _WIDTH - 4:
        return line
    return "return {\n" + "".join(f"        {item},\n" for item in items) + "    }"


def _depths(code: str) -> list[tuple[re.Match[str], int]]:
    """Each token, and how many brackets are open after it."""
    depth, found = 0, []
    for token in _TOKEN.finditer(code):
        depth += (token[0] in ("(", "[")) - (token[0] in (")", "]"))
        found.append((token, depth))
    return found


def _broken(code: str, width: int) -> list[str]:
    """Lines that end after a comma or before an operator, as far outside brackets as will fit."""
    breaks = [(t.start() + (t[0] == ", "), depth) for t, depth in _depths(code) if t[0][-1] == " " != t[0]]
    lines, start, inside = [], 0, 0
    while len(code) - start > width - 4 * bool(inside):
        later = [(at, depth) for at, depth in breaks if at > start]
        fitting = [(at, depth) for at, depth in later if at - start <= width - 4 * bool(inside)] or later[:1]
        if not fitting:
            break
        end, depth = min(fitting, key=lambda place: (place[1], -place[0]))
        lines.append("    " * bool(inside) + code[start:end])
        start, inside = end + 1, depth
    return [*lines, "    " * bool(inside) + code[start:]]
