"""Progress on standard error: a bar on a terminal or in a notebook, and one line a stage elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


def announce(title: str, shown: bool) -> None:
    if shown:
        print(f"{title} ...", file=sys.stderr, flush=True)


@contextmanager
def stage(title: str, total: int, shown: bool) -> Iterator[Callable[[int], object]]:
    """Yields the function to tell of each number of steps done."""
    if shown and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        with tqdm(desc=title, total=total, file=sys.stderr, dynamic_ncols=True) as bar:
            yield bar.update
    else:
        announce(title, shown)
        yield lambda _: None
