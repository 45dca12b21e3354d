"""The commands that check a model against its own simulations."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hmmc.cli import shared
from hmmc.files import check_writable
from hmmc.grammar.diagnostics import HmmcError
from hmmc.options import check_count

if TYPE_CHECKING:
    from hmmc.calibration.design import Design
    from hmmc.calibration.replay import Replay


@click.command()
@shared.model_argument
@shared.rows_option
@shared.like_option
@click.option("--runs", type=int, default=200, help="The number of data sets.")
@click.option("--truth", type=shared.FILE, metavar="OTHER_MODEL", help="Simulate from this model instead.")
@shared.backend_option
@shared.chains_option
@shared.draws_option
@shared.seed_option()
@click.option("--plot", type=click.Path(), help="Draw the ranks in this .png, .svg or .pdf file.")
@click.option("--replay", type=int, metavar="RUN", help="Do only the run with this number, and show it.")
@click.option("-o", "--output", type=click.Path(), help="A folder for the replayed data, truth and fit.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@click.option("--store", type=click.Path(), help="Keep finished runs in this folder, and not in the cache.")
@click.option("--fresh", is_flag=True, help="Redo the runs that were kept.")
@shared.json_option
@shared.quiet_option
@shared.overriding
def calibrate(
    model_path: str,
    rows: int | None,
    like: str | None,
    runs: int,
    truth: str | None,
    backend: str,
    chains: int,
    draws: int,
    seed: int,
    plot: str | None,
    replay: int | None,
    output: str | None,
    scheduler: str | None,
    store: str | None,
    fresh: bool,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Test the fits of simulated data sets.

    The truth should rank uniformly among the draws, and if it does not the exit status is 1. A job that was
    stopped resumes when it is started again.
    """
    from hmmc.calibration import calibrate, design

    if output and replay is None:
        raise HmmcError("`-o` takes what `--replay RUN` gives. For a picture of the ranks, use `--plot`.")
    if plot and replay is not None:
        raise HmmcError("`--plot` draws the ranks of all runs, so it cannot go with `--replay`.")
    if plot:
        shared.check_picture(plot, (model_path, like, truth))
    model = shared.load_model(model_path, **options)
    source = None if truth is None else shared.load_model(truth, **options | {"settings": ()})
    chosen = design.design(model, rows, like, source, backend=backend, chains=chains, draws=draws, seed=seed)
    if replay is not None:
        _replay(chosen, check_count(replay, "--replay"), output, as_json, (model_path, like, truth))
        return
    result = calibrate.calibrate(
        chosen, runs, scheduler=scheduler, store=store, resume=not fresh, progress=not quiet
    )
    _show(result, as_json)
    if plot and result.findings:
        shared.save_picture(result.plot(), plot)
    elif plot:
        click.echo(f"warning: every run failed, so `{plot}` was not drawn.", err=True)
    click.get_current_context().exit(0 if result.calibrated else 1)


def _replay(
    design: "Design", run: int, folder: str | None, as_json: bool, inputs: tuple[str | None, ...]
) -> None:
    from hmmc.calibration.experiment import Experiment

    files = (
        [Path(folder, name).expanduser() for name in ("data.csv", "truth.json", "fit.nc")] if folder else []
    )
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        check_writable(file, inputs)
    replay = Experiment(design).run(run)
    if files:
        _write_replay(replay, *files)
    _show(replay, as_json)


def _write_replay(replay: "Replay", data: Path, truth: Path, fit: Path) -> None:
    if replay.data is not None:
        shared.print_table(replay.data, str(data))
        shared.print_json(replay.to_json()["truth"], str(truth))
    if replay.fit is not None:
        replay.fit.save(fit)


def _show(result: Any, as_json: bool) -> None:
    if as_json:
        shared.print_json(result.to_json())
    else:
        click.echo(repr(result))


@click.command("plot-prior")
@shared.model_argument
@shared.rows_option
@shared.like_option
@click.option("-n", "count", type=int, default=50, help="The number of data sets.")
@shared.seed_option()
@shared.output_option("the picture, as .png, .svg or .pdf,", required=True)
@shared.overriding
def plot_prior(
    model_path: str, rows: int | None, like: str | None, count: int, seed: int, output: str, **options: Any
) -> None:
    """Draw the data that the priors lead to."""
    shared.check_picture(output, (model_path, like))
    model = shared.load_model(model_path, **options)
    shared.save_picture(model.plot_prior(rows, like=like, n=count, seed=seed), output)


COMMANDS = [plot_prior, calibrate]
