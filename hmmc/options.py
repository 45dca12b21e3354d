"""Checks of the options that several commands and methods share."""

import secrets
from numbers import Integral

from hmmc.grammar.diagnostics import HmmcError

BACKENDS = ("numpyro", "stan")
MAX_COUNT = 100_000_000


def check_backend(name: str) -> str:
    if str(name).lower() not in BACKENDS:
        raise HmmcError(f"There is no back end called `{name}`. Choose `numpyro` or `stan`.")
    return name.lower()


def check_count(count: object, name: str) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= int(count) <= MAX_COUNT:
        raise HmmcError(f"`{name}` must be a whole number from 1 to {MAX_COUNT:,}, not {count!r}.")
    return int(count)


def check_seed(seed: object) -> int:
    """The seed, or a fresh one for None."""
    if seed is None:
        return secrets.randbelow(2**31)
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise HmmcError(f"The seed must be a whole number from 0 to 2^63 - 1, not {seed!r}.")
    return int(seed)
