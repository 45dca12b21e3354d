"""Hands runs to workers: this machine's cores, a Dask cluster, or any executor."""

import logging
import os
import pickle
import platform
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from queue import SimpleQueue
from typing import TYPE_CHECKING
from uuid import UUID, uuid4

from hmmc.backends.cores import available_cores
from hmmc.calibration.design import Design, code_key
from hmmc.calibration.outcome import Outcome, described
from hmmc.calibration.workers import Workers
from hmmc.grammar.diagnostics import HmmcError

if TYPE_CHECKING:
    from hmmc.calibration.experiment import Experiment

_QUEUED_BYTES = 2**29  # every waiting run holds a copy of the design
_FEWEST_QUEUED = 64
_CONNECT_SECONDS = 15


@dataclass(frozen=True)
class Job:
    """A design as it travels. It stays pickled, so that a worker unpacks it once and not for every run."""

    design: bytes = field(repr=False, compare=False)
    code: str
    sender: tuple[str, int]
    identity: UUID = field(default_factory=uuid4)

    def compile(self) -> None:
        _experiment(self).compile()

    def run(self, number: int) -> Outcome:
        return _experiment(self).run(number).outcome


def outcomes(design: Design, numbers: Sequence[int], executor: Executor) -> Generator[Outcome, None, None]:
    """Those of the runs, as they finish."""
    job = Job(pickle.dumps(design), code_key(), _this_process())
    waiting, most = iter(numbers), max(_FEWEST_QUEUED, _QUEUED_BYTES // len(job.design))
    running: dict[Future[Outcome], int] = {}
    # `concurrent.futures.wait` locks every future in turn, and Ctrl-C can leave them locked.
    finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
    try:
        _compile(job, executor)
        while True:
            for number in islice(waiting, most - len(running)):
                future = executor.submit(job.run, number)
                running[future] = number
                future.add_done_callback(finished.put)
            if not running:
                return
            future = finished.get()
            yield _outcome(future, running.pop(future))
    except (BrokenExecutor, CancelledError) as error:
        raise HmmcError(
            f"The workers or their scheduler were lost ({described(error)}). "
            "Finished runs are kept: start again to resume."
        ) from None
    finally:
        for future in running:
            future.cancel()


@contextmanager
def open_executor(executor: Executor | None, scheduler: str | None, runs: int) -> Iterator[Executor]:
    """The caller's own executor, which is left open, or else one that lasts as long as the block."""
    if executor is not None:
        yield executor
    elif scheduler is not None:
        with _cluster(scheduler) as cluster:
            yield cluster
    else:
        cores = available_cores()
        with Workers(min(cores, runs), cores, preload="hmmc.calibration.experiment") as workers:
            yield workers


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise HmmcError("A scheduler needs Dask. Install it with `pip install distributed`.") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise HmmcError("The scheduler's address is empty. Give one such as tcp://HOST:8786.")
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise HmmcError(f"No Dask scheduler answers at `{address}`: {error}") from None
    with ExitStack() as stack:
        # A client that loses its scheduler logs tracebacks, which our own message replaces.
        for log in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
        stack.enter_context(client)
        if not client.nthreads():
            logging.getLogger("hmmc").warning("note: the scheduler has no worker yet; waiting for one.")
        yield client.get_executor(pure=False)


def _compile(job: Job, executor: Executor) -> None:
    """On one worker first, so that those that share its disk do not all compile the same programs."""
    try:
        executor.submit(job.compile).result()
    except (HmmcError, BrokenExecutor, CancelledError):
        raise
    except Exception as error:
        raise HmmcError(
            f"A worker could not prepare the model ({described(error)}). Every worker needs hmmc installed."
        ) from error


def _outcome(future: Future[Outcome], number: int) -> Outcome:
    """A run reports its own failures, so an `HmmcError` here is about the worker."""
    try:
        return future.result()
    except (HmmcError, BrokenExecutor, CancelledError):
        raise
    except Exception as error:
        return Outcome(number, failure=described(error))


@lru_cache(maxsize=2)
def _experiment(job: Job) -> "Experiment":
    if job.code != code_key():
        raise HmmcError(
            f"The hmmc on {platform.node()} differs from this one. Install the same one everywhere."
        )
    if job.sender != _this_process():
        os.environ.setdefault("HMMC_CORES", "1")  # a worker's neighbours have the other cores
    from hmmc.calibration.experiment import Experiment

    return Experiment(pickle.loads(job.design))


def _this_process() -> tuple[str, int]:
    return platform.node(), os.getpid()
