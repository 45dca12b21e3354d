"""Interruptions, rival processes and bad caches lose nothing."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from command import EXAMPLES, HMMC, ROOT, run

FIT = ["fit", EXAMPLES / "gdp.hmm", EXAMPLES / "gdp.csv", "--seed", "1", "--json"]


def test_ctrl_c_stops_a_long_fit_and_keeps_the_old_file(tmp_path):
    (tmp_path / "fit.nc").write_text("old")
    words = [*HMMC, *FIT, "--draws", "1000000", "-o", tmp_path / "fit.nc"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        next(line for line in process.stderr if line.startswith("Sampling"))
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == "Interrupted."
    assert process.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("fit.nc", "old")]


def test_an_interrupt_during_garbage_collection_is_not_lost():
    script = """
import gc, signal, time
from hmmc.process import take_over_process

take_over_process()
gc.callbacks.append(lambda phase, _: phase == "stop" and (gc.callbacks.clear(), signal.raise_signal(2)))
try:
    gc.collect()
    for _ in range(3000):
        time.sleep(0.01)
except KeyboardInterrupt:
    print("stopped")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("stopped\n", "")


def test_a_full_disk_keeps_the_old_file_and_still_gives_the_summary(tmp_path):
    """A limit on the size of files stands in for it. Python itself would leave half-written bytecode."""
    (tmp_path / "fit.nc").write_text("old")
    words = ["sh", "-c", 'ulimit -f 16 && exec "$@"', "sh", *HMMC, *FIT, "-o", tmp_path / "fit.nc"]
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "HMMC_CACHE": str(tmp_path / "cache")}
    done = subprocess.run(words, env=settings, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert json.loads(done.stdout)["converged"]
    assert "cannot be written" in done.stderr
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir() if p.is_file()] == [("fit.nc", "old")]


@pytest.mark.slow
def test_a_shared_damaged_or_unusable_cache_changes_no_result(tmp_path):
    def fit(cache):
        return run(*FIT, env=os.environ | {"HMMC_CACHE": str(cache)}).stdout

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(fit, [tmp_path] * 2)
    kept = [path for path in tmp_path.rglob("*") if path.is_file()]
    for path in kept:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert first == second == fit(tmp_path) == fit(kept[0] / "under a file")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_fits_from_outside_the_checkout(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    pip, wanted = [tmp_path / "bin" / "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, wanted], check=True)
        (wanted,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", wanted], check=True)
    for words in ([*FIT, "-o", "fit.nc"], ["report", "fit.nc", "-o", "report.html"]):
        subprocess.run([tmp_path / "bin" / "hmmc", *words], cwd=tmp_path, check=True)
    assert "can be trusted" in (tmp_path / "report.html").read_text(encoding="utf-8")
