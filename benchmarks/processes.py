"""Measures the time on the clock and the peak memory of a process, and the memory of a call. For Linux."""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HMMC = [sys.executable, "-m", "hmmc"]


@dataclass(frozen=True)
class Finished:
    seconds: float
    megabytes: float  # of the largest single process
    output: str


def run(*words, **environment):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, words)), stdout=output, stderr=errors, env=os.environ | environment
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{words} failed:\n{errors.read()[-2000:]}")
        return Finished(seconds, usage.ru_maxrss / 1024, output.read())


def added_megabytes(call):
    """How far one call raises this process's memory."""

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse what earlier ones have freed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak()
    call()
    return peak() - before
