"""Model text to statements, with R's rules for line ends."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from hmmc.grammar import tree
from hmmc.grammar.diagnostics import Diagnostic, Span

MAX_CHARACTERS = 1_000_000
MAX_NESTING = 40

_CLOSERS = {"(": ")", "[": "]"}
_VALUE_STARTS = {"NAME", "NUMBER", "STRING"}
_VALUE_ENDS = _VALUE_STARTS | {"CLOSE", "CLOSE_SQUARE"}
_NAMES_AN_ARGUMENT = re.compile(r"\s*=(?!=)")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_STRAY_HINTS = {
    "\u201c\u201d\u201e\u2018\u2019\u201a": "This is a curly quote. Type a straight one.",
    "\u2212\u2013\u2014": "This is a typographic dash. Type a plain `-`.",
    "\"'`": "This quote is never closed on its line.",
    "&|!": 'Multiply comparisons for "and", and write `1 - (a == b)` for "not".',
    "%${}@": "A model file holds only a small part of R. Of a script, keep the model and what it uses.",
}


class _Stop(Exception):
    """A mistake after which the rest of the text cannot be read."""

    def __init__(self, message: str, span: Span, hint: str = "") -> None:
        self.diagnostic = Diagnostic(message, span, hint)


def normalise(text: str) -> str:
    """The text that spans refer to: no byte-order mark, one kind of line end, composed accents."""
    return unicodedata.normalize("NFC", re.sub("\r\n?", "\n", text.removeprefix("\ufeff")))


def parse(text: str) -> tuple[list[tree.Statement] | None, list[Diagnostic]]:
    """The statements, if the text can be read to its end, and its syntax errors."""
    mistakes: list[Diagnostic] = []
    try:
        return _statements(text, mistakes), mistakes
    except _Stop as stop:
        return None, [*mistakes, stop.diagnostic]


def _statements(text: str, mistakes: list[Diagnostic]) -> list[tree.Statement]:
    if len(text) > MAX_CHARACTERS:
        raise _Stop(f"a model may have at most {MAX_CHARACTERS:,} characters", Span(0, 1))
    if opening := re.match(r"(?:\s|#[^\n]*\n)*+(DATA)[ \t]*\n", text):
        hint = "hmmTMB uses the same extension for another language. `hmmc init DATA` drafts a model."
        raise _Stop("this is a model file for hmmTMB, not for hmmc", Span(*opening.span(1)), hint)
    parser = _parser().parse_interactive()
    try:
        for token in _joined_lines(text, mistakes):
            parser.feed_token(token)
        return parser.feed_eof()
    except UnexpectedCharacters as error:
        hint = next((hint for marks, hint in _STRAY_HINTS.items() if error.char in marks), "")
        start = error.pos_in_stream or 0
        raise _Stop(f"{error.char!r} cannot stand here", Span(start, start + 1), hint) from None
    except UnexpectedToken as error:
        raise _unexpected(error.token, text) from None


def _unexpected(token: Token, text: str) -> _Stop:
    if token.type == "$END":
        end = len(text.rstrip())
        return _Stop("the file ends in the middle of a statement", Span(end - 1, end), "A value must follow.")
    hints = {
        ",": "Commas separate the values inside a call. Elsewhere, give each statement its own line.",
        "~": "Declare a named parameter on its own line, outside `hmm(...)`.",
        "<-": "Inside a call, name an argument with `=`.",
    }
    hint = hints.get(token, "A value, an operator or a line end may be missing before it.")
    return _Stop(f"`{token[:40]}` is not expected here", _span(token), hint)


def _joined_lines(text: str, mistakes: list[Diagnostic]) -> Iterator[Token]:
    """The tokens, less the line ends that continue a statement. A plainly missing comma is supplied."""
    open_brackets: list[Token] = []
    previous = Token("_END", "\n")
    for token in _parser().lex(text):
        if token == "\n" and (open_brackets or previous.type not in _VALUE_ENDS):
            continue
        if open_brackets and previous.type in _VALUE_ENDS and token.type in _VALUE_STARTS:
            missing = f"a comma is missing before `{token[:40]}`"
            if not _NAMES_AN_ARGUMENT.match(text, _span(token).end):
                hint = "Or an operator is: densities are chained with `+`, and a product needs `*`."
                raise _Stop(missing, _span(token), hint)
            mistakes.append(Diagnostic(missing, _span(token), "Put `,` after the argument before it."))
            yield Token("_COMMA", ",")
        _match_brackets(token, open_brackets)
        previous = token
        yield token
    if open_brackets:
        last = open_brackets[-1]
        raise _Stop(f"this `{last}` is never closed", _span(last), f"Add `{_CLOSERS[last]}` where it ends.")


def _match_brackets(token: Token, open_brackets: list[Token]) -> None:
    if token in _CLOSERS:
        open_brackets.append(token)
        if len(open_brackets) > MAX_NESTING:
            raise _Stop(f"brackets may be nested at most {MAX_NESTING} deep", _span(token))
    elif token in _CLOSERS.values() and (not open_brackets or _CLOSERS[open_brackets.pop()] != token):
        raise _Stop(f"this `{token}` closes nothing", _span(token), "Count the brackets before it.")


def _span(token: Token) -> Span:
    return Span(token.start_pos or 0, token.end_pos or 0)


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return {"n": "\n", "t": "\t"}.get(code, code)
    return chr(int(code[1:], 16)).encode(errors="replace").decode()


def _unquote(token: Token) -> str:
    if token.type == "STRING":
        return _ESCAPE.sub(_unescape, token[1:-1])
    return token[1:-1] if token[0] == "`" else str(token).removeprefix("BayesHMM::")


@v_args(inline=True)
class _Builder(Transformer[Token, Any]):
    def start(self, *statements: tree.Statement) -> list[tree.Statement]:
        return list(statements)

    def statement(self, *parts: Any) -> tree.Statement:
        if len(parts) == 1:
            return tree.Statement(None, "", parts[0])
        return tree.Statement(parts[0], str(parts[1]), parts[2])

    def operation(self, first: tree.Node, *rest: Any) -> tree.Node:
        if not rest:
            return first
        pairs = tuple(zip((op.replace("**", "^") for op in rest[::2]), rest[1::2], strict=True))
        return tree.Operation(first, pairs, Span(first.span.start, rest[-1].span.end))

    def signed(self, sign: Token, operand: tree.Node) -> tree.Node:
        return tree.Signed(str(sign), operand, Span(_span(sign).start, operand.span.end))

    def subscript(self, target: tree.Node, _: Token, indices: Any, close: Token) -> tree.Node:
        span = Span(target.span.start, _span(close).end)
        if any(index.name for index in indices):
            raise _Stop("an index has no name", span, "Write it as in `a[state]` or `e[1]`.")
        return tree.Subscript(target, tuple(index.value for index in indices), span)

    def number(self, token: Token) -> tree.Node:
        return tree.Literal(float(token.removesuffix("L")), _span(token))

    def string(self, token: Token) -> tree.Node:
        return tree.Literal(_unquote(token), _span(token))

    def name(self, token: Token) -> tree.Name:
        return tree.Name(_unquote(token), _span(token))

    def call(self, function: Token, _: Token, arguments: Any, close: Token) -> tree.Node:
        return tree.Call(self.name(function), arguments, Span(_span(function).start, _span(close).end))

    def group(self, opening: Token, inner: tree.Node, close: Token) -> tree.Node:
        return replace(inner, span=Span(_span(opening).start, _span(close).end))

    def arguments(self, *arguments: tree.Argument) -> tuple[tree.Argument, ...]:
        return arguments

    def argument(self, *parts: Any) -> tree.Argument:
        return tree.Argument(self.name(parts[0]) if len(parts) > 1 else None, parts[-1])


@cache
def _parser() -> Lark:
    return Lark.open("hmm.lark", rel_to=__file__, parser="lalr", lexer="basic", transformer=_Builder())
