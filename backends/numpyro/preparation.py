"""The body of a generated `prepare`, which reads a table as `compiler.data` does."""

from hmmc.backends.numpyro.printer import Block
from hmmc.compiler.ir import Emission, Model
from hmmc.compiler.symbols import Column, columns_in


def write_preparation(block: Block) -> dict[str, str]:
    """Adds the lines to `block`, and gives the code for each array that the model takes."""
    model, scope = block.model, block.scope
    _arrange(block)
    block.comment("Each column in that order, with NaN where it is missing.")
    features = [column for column in model.features if column not in model.observed]
    for column in (*model.observed, *features):
        block.assign(scope.columns[column.name], _read(block, column))
    arrays = {"starts": "starts"}
    for emission in model.emissions:
        arrays |= _scored(block, emission)
    if model.transition_features or model.initial_features:
        block.assign("first", "first_rows(starts)")
    arrays |= {scope.columns[column.name]: _feature(block, column) for column in features}
    arrays |= {name: name for name in scope.levels.values()}
    if model.durations:
        arrays["lengths"] = "stay_lengths(starts)"
    if model.layout.known:
        arrays["possible"] = f"possible_states(table[{model.layout.known!r}], {model.states!r}, rows)"
    return arrays


def _arrange(block: Block) -> None:
    model, layout = block.model, block.model.layout
    named = dict.fromkeys(filter(None, [layout.sequence, *(c.source for c in model.features if c.factor)]))
    table = f"as_table({', '.join(['table', *map(repr, named)])})"
    table += '.dropna(how="all")' if layout.sequence or layout.time else ""
    if layout.default_columns:
        claimed = [name for name in (layout.sequence, layout.time, layout.known, *model.covariates) if name]
        table = f"with_observed({table}, {[column.source for column in model.observed]}, {claimed})"
    block.assign("table", table)
    block.comment("The table's rows in time order, sequence after sequence, and where each sequence starts.")
    codes = f"sequence_codes(table[{layout.sequence!r}])" if layout.sequence else "np.zeros(len(table), int)"
    if layout.time:
        block.assign("rows, starts", f"time_grid(table[{layout.time!r}], {codes}, {layout.step!r})")
    elif layout.sequence:
        block.assign("rows, starts", f"group_rows({codes})")
    else:
        block.assign("rows, starts", "np.arange(len(table)), np.array([0, len(table)])")


def _read(block: Block, column: Column) -> str:
    model, cells = block.model, f"table[{column.source!r}]"
    emission = _emission_of(model, column.source)
    is_category = emission and all(density.family.name == "Categorical" for density in emission.densities)
    code = f"categories({cells})" if is_category else f"numbers({cells})"
    if column.equals is not None:
        code = f"equals({cells}, {column.equals!r})"
    elif column.factor:
        code = _positions(block, column)
    elif column.scaled:
        code = f"standardised({code}, *centre_and_scale({code}, {column.source!r}))"
    if model.layout.sequence or model.layout.time:
        code = f"take_rows({code}, rows)"
    if model.layout.time and emission is None:
        code = f"carry_over({code}, rows, starts)"
    return f"lagged({code}, starts, {column.lag})" if column.lag else code


def _positions(block: Block, column: Column) -> str:
    """A factor's positions, among levels that begin with any that the model lists."""
    axes = [axis for p in block.model.parameters for axis in p.axes]
    axes += [axis for c in block.model.constants for axis in c.axes]
    listed = next((axis.labels for axis in axes if axis.column == column and axis.labels), ())
    name, levels = block.scope.columns[column.name], block.scope.levels.get(column.source, "_")
    block.assign(
        f"{name}, {levels}", f"level_positions(table[{column.source!r}]{f', {listed!r}' * bool(listed)})"
    )
    return name


def _scored(block: Block, emission: Emission) -> dict[str, str]:
    """The observed columns, and the rows in which each counts."""
    scope, support = block.scope, emission.densities[0].family.support
    lags = [_has_lag(block, column) for column in emission.features if column.lag]
    lowest = emission.densities[0].range[0]
    stand_in = f", {lowest if lowest.is_number else support.lower}" if support.space == "integer" else ""
    arrays = {}
    for column in emission.columns:
        name = scope.columns[column.name]
        block.assign(scope.scored[column.name], " & ".join([f"~np.isnan({name})", *dict.fromkeys(lags)]))
        arrays[name] = f"filled({name}{stand_in})"
    scored = [scope.scored[column.name] for column in emission.columns]
    if not support.rank:
        return arrays | {scored[0]: scored[0]}
    block.assign("patterns, pattern", f"gap_patterns({', '.join(scored)})")
    return arrays | {"patterns": "patterns", "pattern": "pattern"}


def _has_lag(block: Block, column: Column) -> str:
    """A lag may fall before its sequence, or on a missing observation; a missing covariate is an error."""
    if _emission_of(block.model, column.source):
        return f"~np.isnan({block.scope.columns[column.name]})"
    return f"~np.isnan(lagged(np.zeros(len(rows)), starts, {column.lag}))"


def _feature(block: Block, column: Column) -> str:
    model, name = block.model, block.scope.columns[column.name]
    uses = [block.scope.scored[c.name] for e in model.emissions if column in e.features for c in e.columns]
    uses += ["~first"] * (column in model.transition_features) + ["first"] * (
        column in model.initial_features
    )
    needed = "True" if column in model.duration_features else " | ".join(uses) or "False"
    if any(column in columns_in(condition.expression) for condition in model.conditions):
        name = f"np.where({needed}, {name}, np.nan)"  # elsewhere it may be outside an expression's domain
    return f"required({name}, {needed}, rows, {column.source!r})" + ".astype(int)" * column.factor


def _emission_of(model: Model, source: str) -> Emission | None:
    return next((e for e in model.emissions if any(column.source == source for column in e.columns)), None)
