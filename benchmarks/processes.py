"""Runs a process, and measures its time on the clock and its peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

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
