"""The arguments that size a model and tie it to a table: states, columns and layout."""

import math
from collections.abc import Callable

from hmmc.compiler.check.draft import Draft
from hmmc.compiler.check.limits import MAX_DENSITIES, MAX_DIMENSIONS, MAX_STATES
from hmmc.compiler.check.values import Given, Mistake, describe, texts, whole_number
from hmmc.compiler.ir import Layout
from hmmc.grammar.diagnostics import Span

Lookup = Callable[[str], Given | None]


def read_states(argument: Lookup, span: Span) -> tuple[str, ...]:
    count, given = argument("K"), argument("states")
    if given is None:
        if count is None:
            raise Mistake(
                "the model needs `K`, its number of states", span, "Add `K = 2`, or name the `states`."
            )
        return tuple(str(k + 1) for k in range(whole_number(count, "`K`", 1, MAX_STATES)))
    names = texts(given, "`states`")
    if len(names) != whole_number(count or Given(float(len(names)), given.span), "`K`", 1, MAX_STATES):
        raise Mistake(f"`states` has {len(names)} names, which is not `K`", given.span, "Leave `K` out.")
    for k, name in enumerate(names):
        if name != name.strip() or set(name) & set("|>,[]") or (name.isdecimal() and name != str(k + 1)):
            hint = "A name has none of | > , [ ] and no space at its ends, and is no other state's number."
            raise Mistake(f'"{name}" cannot name a state', given.span, hint)
    return names


def read_columns(draft: Draft, argument: Lookup, listed: tuple[str, ...], span: Span) -> bool:
    """Fill in `draft.observed`, and say whether the columns have only their default names.

    When an option renames the columns, expressions still know them by the names in the file.
    """
    given, count = argument("columns"), argument("R")
    sources = texts(given, "`columns`") if given else listed
    R = whole_number(count or Given(float(len(sources) or 1), span), "`R`", 1, MAX_DIMENSIONS)
    for names, what in ((sources, "`columns`" if given else "`observation`"), (listed, "`observation`")):
        if names and len(names) != R:
            raise Mistake(
                f"R is {R}, but {what} names {len(names)}", (count or given or Given(None, span)).span
            )
    if draft.K * R > MAX_DENSITIES:
        raise Mistake(f"K times R may be at most {MAX_DENSITIES:,}", span)
    defaults = ("y",) if R == 1 else tuple(f"y{r + 1}" for r in range(R))
    renamed = given is not None and given.span is None
    if given and listed and not renamed and set(listed) != set(sources):
        raise Mistake(
            "`columns` and `observation` name different columns", given.span, "Leave `columns` out."
        )
    names = sources or defaults
    if renamed:
        written = argument("written columns")
        in_file = listed or (texts(written, "`columns`") if written else defaults)
        names = in_file if len(in_file) == R and set(in_file) != set(sources) else sources
    draft.observed = {
        name: draft.column(source) for name, source in zip(names, sources or defaults, strict=True)
    }
    return not sources


def read_layout(draft: Draft, argument: Lookup, default_columns: bool) -> Layout:
    roles: dict[str, str] = {}
    for role in ("sequence", "time", "known"):
        with draft.reporting():
            if given := argument(role):
                name, *others = texts(given, f"`{role}`")
                if others:
                    raise Mistake(f"`{role}` names one column", given.span)
                if name in roles.values() or any(name == column.source for column in draft.observed.values()):
                    raise Mistake(f"the column `{name}` already has another role", given.span)
                roles[role] = name
    step = argument("step")
    if step and not argument("time"):
        raise Mistake(
            "`step` is the spacing of `time`, which is not given", step.span, "Name the `time` column."
        )
    if step and not (
        isinstance(step.value, str) or (isinstance(step.value, float) and 0 < step.value < math.inf)
    ):
        hint = 'Give a positive number, or text such as "1 hour" or "3 months".'
        raise Mistake(f"`step` cannot be {describe(step.value)}", step.span, hint)
    return Layout(
        roles.get("sequence"),
        roles.get("time"),
        step.value if step else None,
        roles.get("known"),
        default_columns,
    )
