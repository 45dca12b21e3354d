"""Worker processes on this machine, which run this file.

The standard library's pools either fork, which JAX does not survive, or import the user's script again in
every worker. They also outlive a parent that is killed, and lose all their work when one of them dies.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import Any

from hmmc.process import take_over_process

_GRACE_SECONDS = 2  # for a worker to end its own children and remove its files


class Workers(Executor):
    """`count` processes that share `cores`. Each imports `preload` while it waits for its first task."""

    def __init__(self, count: int, cores: int, preload: str) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, preload]
        self._environment = os.environ | {
            "HMMC_CORES": str(max(1, cores // count)),
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        self._threads, self._lock = ThreadPoolExecutor(count, "hmmc-worker"), threading.Lock()
        self._started: list[subprocess.Popen[bytes]] = []
        self._closed = False
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        for _ in range(count):
            self._idle.put(self._start())

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._threads.submit(self._call, pickle.dumps((function, args, kwargs)))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Ends every worker now, whatever it is doing."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
        for process in self._started:
            process.terminate()
        for process in self._started:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            process.kill()
            process.wait()
        self._threads.shutdown()
        for pipe in (pipe for process in self._started for pipe in (process.stdin, process.stdout) if pipe):
            with suppress(OSError):
                pipe.close()

    def _start(self) -> subprocess.Popen[bytes]:
        """In a session of its own, so that Ctrl-C reaches only the parent, which ends it in good order."""
        with self._lock:
            if self._closed:
                raise ChildProcessError("the workers have been shut down")
            pipe = subprocess.PIPE
            self._started.append(
                subprocess.Popen(
                    self._command, stdin=pipe, stdout=pipe, env=self._environment, start_new_session=True
                )
            )
            return self._started[-1]

    def _call(self, task: bytes) -> Any:
        """A worker that dies is replaced, and its task is tried once more.

        Messages are pickled twice, so that one that cannot be unpacked has still been read to its end.
        """
        process = self._idle.get()
        try:
            for _ in range(2):
                assert process.stdin and process.stdout
                try:
                    pickle.dump(task, process.stdin)
                    process.stdin.flush()
                    answer = pickle.load(process.stdout)
                except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                    status, process = process.wait(), self._start()
                    continue
                result, error = pickle.loads(answer)
                if error is not None:
                    raise error
                return result
            raise ChildProcessError(f"its worker process died twice, the second time with status {status}.")
        finally:
            self._idle.put(process)


def _serve(preload: str) -> None:
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not get among the results
    take_over_process()
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(tasks,), daemon=True).start()
    import_module(preload)
    while True:
        pickle.dump(pickle.dumps(_attempt(tasks.get())), results)
        results.flush()


def _attempt(task: bytes) -> tuple[Any, Exception | None]:
    try:
        function, args, kwargs = pickle.loads(task)
        return function(*args, **kwargs), None
    except Exception as error:
        return None, error


def _listen(tasks: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the parent ends, however that happens."""
    with suppress(EOFError, pickle.UnpicklingError), open(0, "rb", closefd=False) as pipe:
        while True:
            tasks.put(pickle.load(pipe))
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    try:
        _serve(sys.argv[1])
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(0)  # without waiting for a compilation in the background
