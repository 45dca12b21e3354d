"""A whole calibration: the runs that are not yet on disk are done, and then all are judged."""

import sys
from concurrent.futures import Executor
from contextlib import closing
from typing import Never

from tqdm import tqdm

from hmmc.calibration.design import Design
from hmmc.calibration.dispatch import open_executor, outcomes
from hmmc.calibration.outcome import Store
from hmmc.calibration.verdict import Calibration
from hmmc.files import PathLike
from hmmc.fitting.progress import announce
from hmmc.grammar.diagnostics import HmmcError
from hmmc.options import check_count

_LOGGED_EVERY = 15  # seconds between reports of progress, where they go to a file


def calibrate(
    design: Design,
    runs: int,
    *,
    executor: Executor | None = None,
    scheduler: str | None = None,
    store: PathLike | None = None,
    resume: bool = True,
    progress: bool = True,
) -> Calibration:
    numbers = range(1, check_count(runs, "runs") + 1)
    if executor is not None and (scheduler is not None or not hasattr(executor, "submit")):
        raise HmmcError("Give either a `concurrent.futures` executor or a scheduler's address.")
    kept = Store(store, design.key)
    done = {number: outcome for number in numbers if resume and (outcome := kept.load(number))}
    announce(f"Reusing {len(done)} of {runs} runs from {kept.folder}", progress and bool(done))
    if missing := [number for number in numbers if number not in done]:
        with (
            open_executor(executor, scheduler, len(missing)) as workers,
            closing(outcomes(design, missing, workers)) as finished,
            _bar(len(done), runs, progress) as bar,
        ):
            for outcome in finished:
                kept.save(outcome)
                done[outcome.number] = outcome
                bar.update()
    return Calibration(design, tuple(done[number] for number in numbers))


def _bar(done: int, runs: int, shown: bool) -> "tqdm[Never]":
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    pause = 0.1 if watched else _LOGGED_EVERY
    return tqdm(
        desc="Calibrating",
        total=runs,
        initial=done,
        unit="run",
        mininterval=pause,
        miniters=1,
        disable=not shown,
    )
