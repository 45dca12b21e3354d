"""The table of a posterior, as a DataFrame, as JSON and as text."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmmc.compiler.data.bound import Encoding
from hmmc.compiler.evaluate import Evaluator
from hmmc.compiler.families.circular import wrap
from hmmc.compiler.ir import Model, Parameter, Values
from hmmc.compiler.naming import Shown, entries, shape_of
from hmmc.fitting.display import aligned, nulled
from hmmc.fitting.posterior import Posterior, WeightedMode
from hmmc.grammar.diagnostics import HmmcError

_MODE_ROWS = 12  # of the means shown for each mode


def summarise(
    model: Model,
    encoding: Encoding | None,
    values: Values,
    interval: float = 0.9,
    modes: NDArray[Any] | None = None,
) -> pd.DataFrame:
    """A row for each entry of the parameters and derived quantities, whose draws are (chain, draw, ...).

    `modes` is `Posterior.stats["mode"]`. An angle has its mean direction, its circular standard deviation,
    and quantiles and diagnostics of its turn from that mean, so its interval may wrap past pi. A constant
    has no diagnostics.
    """
    from hmmc.fitting.convergence import diagnose  # ArviZ is slow to import, and decoding needs none of it

    columns = ["mean", "sd", *quantile_names(interval), "ess_bulk", "ess_tail", "r_hat"]
    names, blocks = [], []
    for shown, draws, angle in quantities(model, encoding, values):
        names += shown
        mean = _mean(draws, angle)
        offsets = draws - mean[:, None, None]
        if angle:
            offsets = wrap(offsets)
            sd = np.sqrt(2 * np.abs(np.log(np.cos(offsets).mean(axis=(1, 2)))))
        else:
            sd = offsets.std(axis=(1, 2), ddof=int(offsets[0].size > 1))
        ends = mean + np.quantile(offsets, [(1 - interval) / 2, (1 + interval) / 2], axis=(1, 2))
        figures = diagnose(offsets if angle else draws, modes)
        blocks.append(np.column_stack([mean, sd, *(wrap(ends) if angle else ends), figures]))
    return pd.DataFrame(np.vstack(blocks), index=pd.Index(names, name="parameter"), columns=columns)


def quantile_names(interval: float) -> tuple[str, str]:
    """The columns for the ends of a central interval: q05 and q95 for 0.9, q025 and q975 for 0.95."""
    if not 1e-6 <= interval <= 1 - 1e-6:
        raise HmmcError(f"The interval must be a probability between 0 and 1, such as 0.95, not {interval}.")
    low, high = (
        f"{end:.8f}"[2:].rstrip("0").ljust(2, "0") for end in (0.5 - interval / 2, 0.5 + interval / 2)
    )
    return f"q{low}", f"q{high}"


def means(model: Model, encoding: Encoding | None, values: Values) -> dict[str, float]:
    """The summary's first column alone."""
    return {
        name: float(mean)
        for shown, draws, angle in quantities(model, encoding, values)
        for name, mean in zip(shown, _mean(draws, angle), strict=True)
    }


def as_json(posterior: Posterior, table: pd.DataFrame) -> dict[str, Any]:
    """What `hmmc fit --json` prints. A figure that is not finite is None."""
    chains, draws = posterior.stats["diverging"].shape
    return {
        "parameters": {name: nulled(row) for name, row in table.to_dict("index").items()},
        "divergences": posterior.divergences,
        "warnings": list(posterior.warnings),
        "converged": posterior.converged,
        "modes": [{"weight": m.weight, "error": m.error, "means": nulled(m.means)} for m in posterior.modes],
        "chains": chains,
        "draws": draws,
        "seed": posterior.seed,
        "backend": posterior.backend,
    }


def as_text(posterior: Posterior, table: pd.DataFrame) -> str:
    """What `hmmc fit` prints. The warnings are not part of it, since they go to standard error."""
    chains, draws = posterior.stats["diverging"].shape
    rows = [["", *table.columns]]
    for name, (mean, sd, low, high, bulk, tail, r_hat) in zip(table.index, table.to_numpy(), strict=True):
        estimates = [_rounded(value, sd, high - low) for value in (mean, sd, low, high)]
        diagnostics = ["-"] * 3 if np.isnan(r_hat) else [f"{bulk:.0f}", f"{tail:.0f}", f"{r_hat:.3f}"]
        rows.append([name, *estimates, *diagnostics])
    run = (
        f"{chains} chain{'s' * (chains != 1)} of {draws:,} draw{'s' * (draws != 1)} by {posterior.backend}, "
        f"seed {posterior.seed}; {posterior.divergences} divergent."
    )
    parts = [aligned(rows), run]
    if len(posterior.modes) > 1:
        parts.append(_modes_text(posterior.modes, table))
    return "\n\n".join(parts)


def quantities(
    model: Model, encoding: Encoding | None, values: Values
) -> Iterator[tuple[list[str], NDArray[Any], bool]]:
    """For each array: its entries' names, their (entry, chain, draw) draws, and whether they are angles."""
    evaluator = Evaluator(model)
    batch = evaluator.batch_shape(values)
    with np.errstate(all="ignore"):
        everything = values | evaluator.derived(values)
    arrays: list[Shown] = [*model.parameters, *model.derived]
    for array in arrays:
        draws = np.broadcast_to(everything[array.ident], (*batch, *shape_of(array, encoding)))
        if found := entries(array, encoding):
            angle = isinstance(array, Parameter) and array.space == "circle"
            yield (
                [name for name, _ in found],
                np.stack([draws[(slice(None),) * len(batch) + index] for _, index in found]),
                angle,
            )


def _mean(draws: NDArray[Any], angle: bool) -> NDArray[Any]:
    flat = draws.reshape(len(draws), -1)
    if angle:
        return np.angle(np.exp(1j * flat).sum(axis=1))
    return np.where((flat == flat[:, :1]).all(axis=1), flat[:, 0], flat.mean(axis=1))


def _rounded(value: float, sd: float, width: float) -> str:
    """To the place of the spread's second digit. Heavy tails inflate an sd, and not an interval."""
    spread = min(sd, abs(width)) or sd
    if not (0 < spread < math.inf and math.isfinite(value)):
        return f"{value:.6g}"
    places = 1 - math.floor(math.log10(spread))
    return f"{value:.{max(places, 0)}f}" if places < 8 and abs(value) < 1e10 else f"{value:.3e}"


def _modes_text(modes: Sequence[WeightedMode], table: pd.DataFrame) -> str:
    """The modes side by side, with the means in which they differ most."""
    by_mode = pd.DataFrame([mode.means for mode in modes])
    differing = ((by_mode.max() - by_mode.min()) / table["sd"]).nlargest(_MODE_ROWS).index
    rows = [["Means by mode", *(str(number + 1) for number in range(len(modes)))]]
    rows.append(["weight", *(f"{mode.weight:.1%}" for mode in modes)])
    rows += [[name, *(f"{mean:.4g}" for mean in by_mode[name])] for name in table.index if name in differing]
    return aligned(rows)
