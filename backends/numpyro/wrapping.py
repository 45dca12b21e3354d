"""Breaks long lines of generated Python."""

import re
from collections.abc import Mapping

_WIDTH = 110
_INDENT = " " * 4
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|, | [-+&|] |.""")
_OPERATORS = (" + ", " - ", " & ", " | ")


def fitted(value: str, head: str, indent: int) -> str:
    """The statement `head + value`, without its first line's indent."""
    width = _WIDTH - indent
    if len(head + value) > width and len(_pieces(value, (", ", *_OPERATORS))) > 1:
        value = f"({value})"
    return f"\n{' ' * indent}".join(_opened(head + value, width))


def mapping(entries: Mapping[str, str]) -> str:
    """A function's `return` of a dict with plain names for keys, on one line or with a line for each."""
    items = [f'"{key}": {value}' for key, value in entries.items()]
    if len(line := f"return {{{', '.join(items)}}}") <= _WIDTH - len(_INDENT):
        return line
    return "return {\n" + "".join(f"{_INDENT * 2}{item},\n" for item in items) + _INDENT + "}"


def _opened(code: str, width: int) -> list[str]:
    """If the code is too long, the contents of its longest outer brackets go on lines of their own."""
    marks = [token for token in _outermost(code) if token[0] in ("(", "[", ")", "]")]
    if len(code) <= width or not marks or width < _WIDTH // 2:
        return [code]
    spans = [
        (opening.end(), closing.start()) for opening, closing in zip(marks[::2], marks[1::2], strict=True)
    ]
    start, end = max(spans, key=lambda span: span[1] - span[0])
    inner = _packed(code[start:end], width - len(_INDENT))
    return [code[:start], *(_INDENT + line for line in inner), code[end:]]


def _packed(code: str, width: int) -> list[str]:
    """The contents of brackets, in lines that end after a comma or, failing those, before an operator."""
    pieces = _pieces(code, (", ",))
    pieces = pieces if len(pieces) > 1 else _pieces(code, _OPERATORS)
    if len(pieces) == 1:
        return _opened(code, width)
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + 1 + len(piece) <= width:
            lines[-1] += " " + piece
        else:
            lines.append(piece)
    return [part for line in lines for part in ([line] if len(line) <= width else _packed(line, width))]


def _pieces(code: str, separators: tuple[str, ...]) -> list[str]:
    cuts = [token.start() + (token[0] == ", ") for token in _outermost(code) if token[0] in separators]
    return [code[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, None], strict=True)]


def _outermost(code: str) -> list[re.Match[str]]:
    """The tokens that no bracket encloses."""
    depth, found = 0, []
    for token in _TOKEN.finditer(code):
        depth -= token[0] in (")", "]")
        if depth == 0:
            found.append(token)
        depth += token[0] in ("(", "[")
    return found
