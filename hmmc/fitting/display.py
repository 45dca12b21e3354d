"""What the text, the warnings and the JSON of a posterior and of an optimum share."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any


def aligned(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> str:
    """The columns at the positions in `left` hold words, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        [cell.ljust(widths[i]) if i in left else cell.rjust(widths[i]) for i, cell in enumerate(row)]
        for row in rows
    )
    return "\n".join("  ".join(line).rstrip() for line in lines)


def listed(names: Sequence[str], quote: str = "`", most: int = 4) -> str:
    """As a phrase of at most so many parts, the last of which may count the rest."""
    parts = [f"{quote}{name}{quote}" for name in names]
    if len(parts) > most:
        parts[most - 1 :] = [f"{len(parts) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def nulled(record: Mapping[Any, Any]) -> dict[str, Any]:
    """With None for each number that JSON cannot hold."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
