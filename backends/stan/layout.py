"""Arranging lines of Stan code."""

import re
import textwrap
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2

_WIDTH = 100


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


def wrapped(line: str) -> str:
    """A long statement broken before an operator or after a comma, or a long comment between words."""
    code = line.lstrip()
    indent = line[: len(line) - len(code)]
    if len(line) <= _WIDTH or "//" in code[1:]:
        return line
    if code.startswith("//"):
        indent += "// "
    else:
        line, indent = indent + re.sub(r"(?<!,) (?![-+?:] )", "\0", code), f"{indent}    "
    lines = textwrap.wrap(
        line, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(lines).replace("\0", " ")


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("hmmc.backends.stan"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
