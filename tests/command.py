"""Runs the installed command as users do."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
HMMC = [sys.executable, "-m", "hmmc"]


def run(*words, status=0, **options):
    done = subprocess.run([*HMMC, *map(str, words)], capture_output=True, encoding="utf-8", **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done
