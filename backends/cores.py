"""How many cores a job may use."""

import os


def available_cores() -> int:
    """`HMMC_CORES` if it is a positive whole number, or else the cores that this process may run on."""
    chosen = os.environ.get("HMMC_CORES", "")
    if chosen.isdecimal() and int(chosen) > 0:
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
