"""The errors that users see, and how a mistake in a model file is shown."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_SHOWN_MISTAKES = 25
_SHOWN_WIDTH = 100


class HmmcError(ValueError):
    """A mistake in a model, a table or an option, described well enough to mend it."""


class DataError(HmmcError):
    """A table that cannot be read, or that the model cannot describe."""


@dataclass(frozen=True)
class Span:
    """Character offsets into the model text."""

    start: int
    end: int


@dataclass(frozen=True)
class Diagnostic:
    """One mistake. It has no span when it comes from an option and not from the text."""

    message: str
    span: Span | None = None
    hint: str = ""

    def render(self, text: str, origin: str) -> str:
        if self.span is None:
            lines = [f"{origin}: error: {self.message}"]
        else:
            line_start = text.rfind("\n", 0, self.span.start) + 1
            number = text.count("\n", 0, line_start) + 1
            column = self.span.start - line_start
            skipped = max(0, column - _SHOWN_WIDTH + 20)
            line = text[line_start + skipped :][:_SHOWN_WIDTH].partition("\n")[0]
            line = "".join(c if c.isprintable() else " " for c in line)
            indent = column - skipped
            carets = "^" * max(1, min(self.span.end - self.span.start, len(line) - indent))
            lines = [
                f"{origin}:{number}:{column + 1}: error: {self.message}",
                f"{number:>5} | {line}".rstrip(),
                f"      | {' ' * indent}{carets}",
            ]
        return "\n".join([*lines, f"  hint: {self.hint}"] if self.hint else lines)


class ModelError(HmmcError):
    """Every mistake found in one model."""

    def __init__(self, diagnostics: Sequence[Diagnostic], text: str, origin: str) -> None:
        self.diagnostics = sorted(dict.fromkeys(diagnostics), key=lambda d: d.span.start if d.span else -1)
        super().__init__(self.diagnostics, text, origin)

    def __str__(self) -> str:
        _, text, origin = self.args
        parts = [d.render(text, origin) for d in self.diagnostics[:_SHOWN_MISTAKES]]
        if len(self.diagnostics) > _SHOWN_MISTAKES:
            parts.append(f"... and {len(self.diagnostics) - _SHOWN_MISTAKES} more.")
        return "\n\n".join(parts)


def near_spelling(word: str, choices: Iterable[str]) -> str:
    """A hint that names the closest of `choices`, or nothing when none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold()[:200], by_folded, n=1, cutoff=0.65)
    return f"Did you mean `{by_folded[close[0]]}`?" if close else ""
