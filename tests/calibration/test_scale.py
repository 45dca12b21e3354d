"""The command and its workers: the same result from any of them, whatever is killed on the way."""

import json
import operator
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from calibration_cases import ROWS, SHORT, SMALL, calibrate_here
from command import HMMC, run

import hmmc
from hmmc.calibration import dispatch
from hmmc.calibration.workers import Workers

RUNS = 12
PATIENCE = 300  # seconds
DASK = sys.executable, "-m", "dask"
LOCAL = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return calibrate_here(hmmc.parse(SMALL), tmp_path_factory.mktemp("runs"), RUNS)


@pytest.fixture
def words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HMMC_CORES", "2")
    (tmp_path / "small.hmm").write_text(SMALL)
    return ["calibrate", "small.hmm", f"-T{ROWS}", "--store=runs", *(f"--{k}={v}" for k, v in SHORT.items())]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def kept(folder):
    return len(list(folder.glob("runs/*/[0-9]*.run")))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def started(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_script_with_no_main_guard_gets_the_same_result_from_two_processes(expected, words, tmp_path):
    call = f"hmmc.load('small.hmm').calibrate({ROWS}, {RUNS}, store='runs', **{SHORT})"
    (tmp_path / "script.py").write_text(f"import hmmc\nprint('once')\nprint({call})")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    assert done.stdout == f"once\n{expected}\n"
    assert f"{RUNS}/{RUNS}" in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_a_stopped_job_leaves_no_process_and_resumes_with_no_seed(ending, expected, words, tmp_path):
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with started(*HMMC, *words, "--runs", 5000, **options) as job:
        wait_until(lambda: kept(tmp_path) >= 3 or job.poll() is not None)
        children = psutil.Process(job.pid).children(recursive=True)
        os.killpg(job.pid, ending)
        assert "Traceback" not in job.communicate(timeout=PATIENCE)[1]
    assert len(children) == 2
    assert job.returncode == (130 if ending == signal.SIGINT else -ending)
    wait_until(lambda: all(map(has_ended, children)))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/*.run")}
    assert calibrate_here(hmmc.load("small.hmm"), "runs", RUNS).outcomes == expected.outcomes
    assert before == {path: path.stat().st_mtime_ns for path in before}


def test_a_worker_that_dies_is_replaced_and_costs_only_its_own_task():
    with Workers(1, 1, preload="os") as workers:
        first = workers.submit(os.getpid).result()
        os.kill(first, signal.SIGKILL)
        assert workers.submit(os.getpid).result() != first
        with pytest.raises(ChildProcessError, match="status 3"):
            workers.submit(os._exit, 3).result()
        with pytest.raises(ZeroDivisionError):
            workers.submit(operator.truediv, 1, 0).result()
        assert workers.submit(print, "not a result").result() is None
        assert workers.submit(os.getenv, "HMMC_CORES").result() == "1"


@pytest.fixture
def scheduler(words, tmp_path):
    """Its process and its address."""
    pytest.importorskip("distributed")
    file = tmp_path / "at.json"
    with started(*DASK, "scheduler", *LOCAL, "--port", 0, "--scheduler-file", file) as process:
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield process, json.loads(file.read_text())["address"]


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_result(expected, words, scheduler, tmp_path):
    distributed, address = pytest.importorskip("distributed"), scheduler[1]
    worker = *DASK, "worker", address, *LOCAL, "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path
    with ExitStack() as stack:
        victim, _ = (stack.enter_context(started(*worker)) for _ in range(2))
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, PATIENCE)
        thread = stack.enter_context(ThreadPoolExecutor(1))
        job = thread.submit(run, *words, "--runs", RUNS, "--scheduler", address, "--json", timeout=PATIENCE)
        wait_until(lambda: kept(tmp_path) or job.done())
        victim.kill()
        assert kept(tmp_path) < RUNS
        assert json.loads(job.result().stdout) == expected.to_json()
        assert len(client.nthreads()) == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_scheduler_that_dies_ends_the_job_with_a_message(ending, words, scheduler):
    process, address = scheduler
    with started(*HMMC, *words, "--scheduler", address, stderr=subprocess.PIPE, text=True) as job:
        assert "no worker yet" in job.stderr.readline()
        process.send_signal(ending)
        said = job.communicate(timeout=PATIENCE)[1]
    assert job.returncode == 2 and "scheduler were lost" in said and "Traceback" not in said, said


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(dispatch, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf, pytest.raises(hmmc.HmmcError, match="No Dask scheduler answers"):
        deaf.bind(("127.0.0.1", 0))
        hmmc.parse(SMALL).calibrate(ROWS, scheduler=f"127.0.0.1:{deaf.getsockname()[1]}", store=tmp_path)


def test_the_command_exits_with_1_if_not_calibrated_and_draws_the_ranks(words, tmp_path):
    (tmp_path / "noisy.hmm").write_text(SMALL.replace("0.5", "4"))
    calibrate_here(hmmc.load("small.hmm"), "runs", 8, truth=hmmc.load("noisy.hmm"))
    done = run(*words, "--runs", 8, "--truth", "noisy.hmm", "--json", "--plot", "ranks.png", status=1)
    record = json.loads(done.stdout)
    assert (record["calibrated"], record["runs"], record["failed_runs"]) == (False, 8, 0)
    assert any(quantity["miss"] for quantity in record["quantities"].values())
    assert "Reusing 8 of 8 runs" in done.stderr
    assert (tmp_path / "ranks.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_replays_a_run_into_a_folder(expected, words, tmp_path):
    record = json.loads(run(*words, "--replay", 3, "-o", "third", "--json").stdout)
    assert record["ranks"] == expected.outcomes[2].ranks
    assert json.loads((tmp_path / "third" / "truth.json").read_text()) == record["truth"]
    assert hmmc.load_fit("third/fit.nc").to_json() == record["fit"]
    assert len((tmp_path / "third" / "data.csv").read_text().splitlines()) == 1 + ROWS


@pytest.mark.parametrize(("option", "message"), [("--plot=ranks.txt", ".png"), ("-othird", "--replay")])
def test_the_command_refuses_a_bad_output_before_any_run(option, message, words, tmp_path):
    assert message in run(*words, option, status=2).stderr
    assert not (tmp_path / "runs").exists()
