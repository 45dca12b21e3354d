"""Calls into one built program through cmdstanpy, which leave no file, process or log line behind."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cmdstanpy
import numpy as np
import psutil
from numpy.typing import NDArray

from hmmc.backends.cores import available_cores
from hmmc.backends.stan.build import build
from hmmc.backends.stan.toolchain import end_process, last_lines
from hmmc.grammar.diagnostics import HmmcError

_DIGITS = 17  # enough to read back every float64 exactly
_POLL_SECONDS = 0.1

Result = TypeVar("Result")


@dataclass(frozen=True)
class Session:
    """A built program with its data. Every file of a call lies under `folder`."""

    stan: cmdstanpy.CmdStanModel
    folder: Path
    data: str

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def run(
        self, jobs: Sequence[Callable[[], Result]], watch: Callable[[], object] = lambda: None
    ) -> list[Result]:
        """Run calls of `stan` on the available cores, calling `watch` now and then.

        They wait in threads, so that this one is free to end them on a failure or an interrupt.
        """
        with ThreadPoolExecutor(available_cores()) as pool:
            futures = [pool.submit(job) for job in jobs]
            try:
                while True:
                    done, running = wait(futures, _POLL_SECONDS, FIRST_EXCEPTION)
                    for future in done:
                        self._raise_failure(future.exception())
                    watch()
                    if not running:
                        return [future.result() for future in futures]
            finally:
                started = [future for future in futures if not future.cancel()]
                while wait(started, 0.01).not_done:
                    self._end_processes()

    def sample(self, folder: Path, **options: Any) -> cmdstanpy.CmdStanMCMC:
        """One chain, whose output goes in `folder`. It is a job for `run`."""
        return self.stan.sample(
            self.data, chains=1, output_dir=folder, sig_figs=_DIGITS, show_progress=False, **options
        )

    def optimize(self, start: Mapping[str, Any]) -> cmdstanpy.CmdStanMLE:
        """A job for `run`. A start that is already the best that Stan can find is no failure."""
        return self.stan.optimize(
            self.data,
            inits=start,
            seed=1,
            output_dir=self.new_folder(),
            sig_figs=_DIGITS,
            require_converged=False,
            algorithm="lbfgs",
            tol_rel_obj=10.0,  # both in units of rounding error; the defaults stop at about five digits
            tol_rel_grad=100.0,
        )

    def log_densities(
        self, points: Mapping[str, NDArray[Any]], *, jacobian: bool
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Stan's target, and its gradient in Stan's free coordinates, at each of a batch of points."""
        file = self.new_folder() / "points.csv"
        _write_points(file, points)
        (table,) = self.run(
            [lambda: self.stan.log_prob(file, self.data, jacobian=jacobian, sig_figs=_DIGITS)]
        )
        results = table.to_numpy(dtype=float)
        return results[:, 0], results[:, 1:]

    def _raise_failure(self, error: BaseException | None) -> None:
        if isinstance(error, RuntimeError | ValueError | OSError):
            raise HmmcError(f"Stan failed:\n{self._complaints() or last_lines(str(error))}") from error
        if error is not None:
            raise error

    def _complaints(self) -> str:
        """The lines of the console output that say what went wrong."""
        said = "\n".join(file.read_text(errors="replace") for file in self.folder.glob("*/*stdout*.txt"))
        lines = re.findall(r"^\s*(?:Exception|Error|Reject|Init|Log prob|Gradient eval.* not).*", said, re.M)
        return last_lines("\n".join(dict.fromkeys(line.strip() for line in lines)))

    def _end_processes(self) -> None:
        # cmdstanpy keeps its processes to itself, but each one names our data file.
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if f"file={self.data}" in child.cmdline():
                    end_process(child.pid)


@contextmanager
def open_session(program: str, data: Mapping[str, Any]) -> Iterator[Session]:
    executable = build(program)
    with cmdstanpy.disable_logging(), tempfile.TemporaryDirectory(prefix="hmmc-stan-") as folder:
        file = Path(folder, "data.json")
        file.write_text(json.dumps(data))
        yield Session(cmdstanpy.CmdStanModel(exe_file=executable), Path(folder), str(file))


def _write_points(file: Path, points: Mapping[str, NDArray[Any]]) -> None:
    """As Stan writes draws: a point to a line, and each array with its first index running fastest."""
    header = [
        ".".join([name, *(str(i + 1) for i in reversed(index))])
        for name, batch in points.items()
        for index in np.ndindex(batch.shape[:0:-1])
    ]
    table = np.hstack([batch.reshape(len(batch), -1, order="F") for batch in points.values()])
    np.savetxt(file, table, fmt=f"%.{_DIGITS}g", delimiter=",", header=",".join(header), comments="")
