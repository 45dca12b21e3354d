"""Arranging lines of Stan code."""

import re
import textwrap
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2

_WIDTH = 100
_GAP = re.compile(r"(?<=,) | (?=(?:[-+*/?:]|&&|\|\|) )")


def block(header: str, body: Iterable[str]) -> list[str]:
    return [f"{header} {{".lstrip(), *(f"  {line}" if line else "" for line in body), "}"]


def paragraphs(groups: Iterable[list[str]]) -> list[str]:
    """The groups that hold anything, with an empty line between them."""
    return [line for group in groups if group for line in ["", *group]][1:]


def render(template: str, **fields: Any) -> list[str]:
    return _environment().get_template(template).render(**fields).splitlines()


def mentioned(code: str, names: Iterable[str], *, called: bool = False) -> list[str]:
    """Those of `names` that the code uses outside its comments, in order of their first use."""
    words = re.findall(r"\w+(?=\()" if called else r"\w+", re.sub(r"//.*", "", code))
    wanted = set(names)
    return [word for word in dict.fromkeys(words) if word in wanted]


def wrapped(line: str) -> list[str]:
    """A long comment broken between words, or a long statement at its outermost operators and commas."""
    code = line.lstrip()
    indent = line[: len(line) - len(code)]
    if code.startswith("//"):
        return textwrap.wrap(line, _WIDTH, subsequent_indent=f"{indent}// ", break_on_hyphens=False)
    lines = []
    while len(line) > _WIDTH and "//" not in line:
        gaps = [
            gap.start() for gap in _GAP.finditer(line, len(indent) + 20, _WIDTH + 5) if gap.start() <= _WIDTH
        ]
        if not gaps:
            break
        cut = min(gaps, key=lambda gap: (_depth(line[:gap]), line[gap + 1] in "*/", -gap))
        lines.append(line[:cut])
        line = f"{indent}    {line[cut + 1 :]}"
    return [*lines, line]


def _depth(code: str) -> int:
    return sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("hmmc.backends.stan"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
