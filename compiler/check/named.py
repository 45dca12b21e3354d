"""The file's own parameters (`~`) and derived quantities (`:=`)."""

import math
from collections import defaultdict
from dataclasses import replace

import sympy

from hmmc.compiler.check import priors
from hmmc.compiler.check.arithmetic import numbers
from hmmc.compiler.check.densities import add_parameter, read_priors, shared_option
from hmmc.compiler.check.draft import Draft, entry_axis
from hmmc.compiler.check.forms import size_of
from hmmc.compiler.check.limits import ENTRY_WORK
from hmmc.compiler.check.slots import Place, Slot, check_reach, require
from hmmc.compiler.check.values import Array, Given, Matrix, Mistake, Value, describe, specs_of, to_arg
from hmmc.compiler.families.catalogue import FAMILIES
from hmmc.compiler.families.record import REAL
from hmmc.compiler.ir import Axis, Density, Derived, Parameter, Prior, prior_at
from hmmc.compiler.symbols import MOVE, STATE, Column, Expr, Index, Ref, refs_in, scalars
from hmmc.grammar import tree
from hmmc.grammar.diagnostics import Span


def declare_parameter(draft: Draft, target: tree.Node, name: str, given: Given) -> Value:
    running = _indices(draft, target)
    axes = tuple(_axis(draft, index, target.span) for index in running)
    specs = specs_of(given.value)
    if not specs:
        hint = f"For a fixed value or an abbreviation, write `{name} <- ...`."
        raise Mistake(f"`~` takes a density, not {describe(given.value)}", given.span, hint)
    if len(specs) > 1 and not (axes and len(specs) == len(axes[0].labels)):
        hint = "Give one, or one for each state or move of its first index."
        raise Mistake(f"`{name}` cannot take {len(specs)} priors", given.span, hint)
    if shared_option(specs, "equal"):
        raise Mistake(
            "`equal` is not for a named parameter", given.span, "Without `[state]` it has one value."
        )
    support = FAMILIES[specs[0].name].support if specs[0].name in FAMILIES else REAL
    domain = support if support.rank and support.space != "integer" else REAL
    # Nothing in `LKJCor` shows a size, and a correlation matrix is that of the observed columns.
    size = len(draft.observed) if domain.space == "cholesky_corr" else size_of(specs[0])
    if domain.rank and not size:
        hint = "Write it where it is used, or give it a vector or matrix that shows its size."
        raise Mistake(f"the size of `{name}` is not known", given.span, hint)
    slot = Slot(name, "", domain, (entry_axis(size or 0),) * domain.rank)
    place = Place(f"the prior of `{name}`", running, reads_data=False)
    read = draft.each(
        lambda spec: read_priors(draft, place, name, {None: (slot, Given(spec, given.span))})[None], specs
    )
    if len({space for _, space in read}) > 1:
        raise Mistake(f"the priors of `{name}` do not describe the same kind of value", given.span)
    chosen: list[Prior] = [
        prior_at(p, running[0], i) if len(read) > 1 else p for i, (p, _) in enumerate(read)
    ]
    ordered = given.span if shared_option(specs, "ordered") else None
    ref = add_parameter(draft, name, axes, slot.event, read[0][1], chosen, ordered)
    draft.spend(math.prod(slot.shape), given.span, ENTRY_WORK)
    entries = draft.entries(Ref(ref.ident, *running))
    return _indexed(name, axes, running, Matrix(entries) if domain.rank == 2 else entries)


def declare_derived(draft: Draft, target: tree.Node, name: str, given: Given) -> Value:
    """Without indices of its own, it runs over those that its expression uses."""
    numbers(given)
    arg = to_arg(given.value)
    used = dict.fromkeys(index for ref in refs_in(arg) for index in ref.index if not isinstance(index, int))
    declared = _indices(draft, target)
    running = declared or tuple(used)
    place = Place("a derived quantity", running, reads_data=False)
    check_reach(draft, place, arg, given.span)
    for entry in scalars(arg):
        require(draft, place, entry, REAL, f"`{name}`", given.span)
    axes = tuple(_axis(draft, index, target.span) for index in running)
    rows = arg if isinstance(arg, tuple) else ()
    event = tuple(entry_axis(len(level)) for level in (rows, *rows[:1]) if level and isinstance(level, tuple))
    draft.derived.append(Derived(name, draft.ident(name), axes, event, arg))
    return _indexed(name, axes, running, given.value)


def wrap_angles(draft: Draft) -> None:
    """Put on the circle each named parameter whose prior spans it and that is used only as an angle."""
    uses = defaultdict(list)
    for expr, is_angle in dict.fromkeys(draft.uses):
        for ref in refs_in(expr):
            uses[ref.ident].append((expr, is_angle, ref))
    for array in list(draft.arrays.values()):
        if not isinstance(array, Parameter) or array.name not in draft.named or array.space != "real":
            continue
        if array.event or array.ordered or not uses[array.ident]:
            continue
        periodic = [priors.on_circle(prior) for prior in array.priors if isinstance(prior, Density)]
        # A prior on the whole line keeps it: `m ~ Gaussian(3, 1)` is then a wrapped normal.
        bounded = all(prior and not prior.is_cut for prior in periodic)
        if bounded and all(_is_periodic(*use) for use in uses[array.ident]):
            draft.add(replace(array, space="circle", priors=tuple(filter(None, periodic))))


def _is_periodic(expr: Expr, is_angle: bool, ref: Ref) -> bool:
    turns = (expr.xreplace({ref: ref + 2 * sympy.pi}) - expr) / (2 * sympy.pi)
    return bool(turns == 0 or (is_angle and turns.is_Integer))


def _indexed(name: str, axes: tuple[Axis, ...], running: tuple[Index, ...], body: Value) -> Value:
    return Array(name, axes, running, body) if axes else body


def _indices(draft: Draft, target: tree.Node) -> tuple[Index, ...]:
    found: list[Index] = []
    for node in target.indices if isinstance(target, tree.Subscript) else ():
        if not isinstance(node, tree.Name):
            hint = "Write `a[state]`, `g[move]` or `b[sex]`. Priors that differ are chained with `+`."
            raise Mistake("a declaration is indexed by `state`, `move` or a column", node.span, hint)
        name = node.text
        found.append(STATE if name == STATE else MOVE if name == MOVE else draft.column(name, factor=True))
        if found[-1] in found[:-1]:
            raise Mistake(
                f"`{name}` indexes this twice", node.span, "For one value per transition, use `[move]`."
            )
    return tuple(found)


def _axis(draft: Draft, index: Index, span: Span) -> Axis:
    if isinstance(index, Column):
        return Axis("level", column=index)
    axis = draft.state_axis() if index == STATE else draft.move_axis()
    if not axis.labels:
        raise Mistake("this model has no moves: every row of its matrix has one destination at most", span)
    return axis
