"""Which of a table's columns each name in a model means."""

import re
from collections.abc import Sequence

from hmmc.compiler.data.bound import Encoding
from hmmc.compiler.data.cells import folded
from hmmc.compiler.data.read import SEQUENCE
from hmmc.compiler.ir import Model
from hmmc.grammar.diagnostics import DataError, near_spelling

ROW_NAMES = re.compile(r"|Unnamed: \d+|\.\.\.1|rownames")  # as R, pandas and readr head them
_SHOWN_HEADERS = 15


def observed_names(model: Model) -> list[str]:
    return [column.source for column in model.observed]


def other_names(model: Model) -> list[str]:
    """The columns that the model reads and does not describe."""
    layout, observed = model.layout, observed_names(model)
    names = [layout.sequence, layout.time, layout.known, *(column.source for column in model.features)]
    return [name for name in dict.fromkeys(names) if name is not None and name not in observed]


def match_headers(
    model: Model, headers: Sequence[str], encoding: Encoding | None, observed: bool
) -> dict[str, str]:
    """The header for each name that the table has.

    A template may lack the observed columns. It and any table after the fitted one may lack `known`.
    """
    names = {
        name: header
        for name in observed_names(model) + other_names(model)
        if (header := find_header(name, headers)) is not None
    }
    optional = set() if observed else set(observed_names(model))
    if model.layout.known and (encoding is not None or not observed):
        optional.add(model.layout.known)
    if model.layout.sequence and SEQUENCE in headers:
        names.setdefault(model.layout.sequence, SEQUENCE)
    for name in other_names(model):
        if name not in names and name not in optional:
            raise _absent(name, headers, "")
    if model.layout.default_columns and not names.keys() & set(observed_names(model)):
        names |= _default_columns(model, headers, names, encoding, observed)
    for name in observed_names(model):
        if name not in names and name not in optional:
            raise _absent(name, headers, " Say which to use with `columns = c(...)` or `--columns`.")
    return names


def require_header(name: str, headers: Sequence[str]) -> str:
    if (header := find_header(name, headers)) is None:
        raise _absent(name, headers, "")
    return header


def find_header(name: str, headers: Sequence[str]) -> str | None:
    found = [h for h in headers if h == name] or [h for h in headers if folded(h) == folded(name) != ""]
    if len(found) > 1:
        raise DataError(f"{len(found)} columns of the table are headed `{name}`. Rename all but one.")
    return found[0] if found else None


def _default_columns(
    model: Model, headers: Sequence[str], names: dict[str, str], encoding: Encoding | None, observed: bool
) -> dict[str, str]:
    """The columns that were fitted, or else the only ones that nothing else claims.

    A template's spare columns are as likely to be times or notes, so it gets none by that rule.
    """
    wanted = observed_names(model)
    if encoding is not None and encoding.headers:
        fitted = {name: find_header(header, headers) for name, header in encoding.headers.items()}
        if all(fitted.values()):
            return {name: header for name, header in fitted.items() if header}
    claimed = {*names.values(), SEQUENCE, *(find_header(name, headers) for name in model.covariates)}
    spare = [h for h in headers if h not in claimed and not ROW_NAMES.fullmatch(h)]
    if len(spare) > len(wanted):
        spare = [h for h in spare if h not in ("state", "remaining")]  # as `simulate` adds them
    if observed and len(spare) == len(set(spare)) == len(wanted):
        return dict(zip(wanted, spare, strict=True))
    return {}


def _absent(name: str, headers: Sequence[str], advice: str) -> DataError:
    shown = [f"`{header[:40]}`" for header in headers if header and header != SEQUENCE]
    listed = ", ".join(shown[:_SHOWN_HEADERS]) + (", ..." if len(shown) > _SHOWN_HEADERS else "")
    hint = near_spelling(name, headers)
    return DataError(f"the table has no column `{name}`. It has {listed}.{' ' + hint if hint else advice}")
