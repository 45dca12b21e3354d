"""What the text and the JSON of a posterior and of an optimum share."""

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


def nulled(record: Mapping[Any, Any]) -> dict[str, Any]:
    """With None for each number that JSON cannot hold."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
