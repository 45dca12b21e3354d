"""The commands that check a model against its own simulations."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hmmc.cli import shared
from hmmc.files import check_writable, replacing, write_text
from hmmc.grammar.diagnostics import HmmcError
from hmmc.options import check_count

if TYPE_CHECKING:
    from hmmc.calibration.design import Design
    from hmmc.calibration.replay import Replay
    from hmmc.plots.style import Picture

_PICTURES = (".png", ".svg", ".pdf")

_rows_option = click.option("-T", "rows", type=int, help="The number of rows in each data set.")
_like_option = click.option(
    "--like", type=shared.FILE, help="Keep this table's sequences, covariates and gaps."
)
_seed_option = click.option(
    "--seed", type=int, default=1, show_default=True, help="The same seed gives the same result."
)


@click.command()
@shared.model_argument
@_rows_option
@_like_option
@click.option("--runs", type=int, default=200, show_default=True, help="The number of data sets.")
@click.option("--truth", type=shared.FILE, metavar="OTHER_MODEL", help="Simulate from this model instead.")
@shared.backend_option
@click.option("--chains", type=int, default=4, show_default=True)
@click.option("--draws", type=int, default=1000, show_default=True, help="In each chain, after warm-up.")
@_seed_option
@click.option("--plot", type=click.Path(), help="Draw the ranks in this .png, .svg or .pdf file.")
@click.option("--replay", type=int, metavar="RUN", help="Do only the run with this number, and show it.")
@click.option("-o", "--output", type=click.Path(), help="A folder for the replayed data, truth and fit.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@click.option("--store", type=click.Path(), help="Keep finished runs in this folder, and not in the cache.")
@click.option("--fresh", is_flag=True, help="Redo the runs that were kept.")
@shared.json_option
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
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
    """Fit simulated data sets, and test that the truth ranks uniformly.

    It exits with 1 if the fits are not calibrated. A job that was stopped resumes when it is started again.
    """
    from hmmc.calibration import calibrate, design

    if output and replay is None:
        raise HmmcError("`-o` takes what `--replay RUN` gives. For a picture of the ranks, use `--plot`.")
    if plot and replay is not None:
        raise HmmcError("`--plot` draws the ranks of all runs, so it cannot go with `--replay`.")
    if plot:
        _check_picture(plot, (model_path, like, truth))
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
        _save(result.plot(), plot)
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
        write_text(truth, json.dumps(replay.to_json()["truth"], indent=2, ensure_ascii=False) + "\n")
    if replay.fit is not None:
        replay.fit.save(fit)


def _show(result: Any, as_json: bool) -> None:
    if as_json:
        shared.print_json(result.to_json())
    else:
        click.echo(repr(result))


@click.command("plot-prior")
@shared.model_argument
@_rows_option
@_like_option
@click.option("-n", "count", type=int, default=50, show_default=True, help="The number of data sets.")
@_seed_option
@shared.output_option("the picture, as .png, .svg or .pdf,", required=True)
@shared.overriding
def plot_prior(
    model_path: str, rows: int | None, like: str | None, count: int, seed: int, output: str, **options: Any
) -> None:
    """Draw the data that the priors lead to."""
    _check_picture(output, (model_path, like))
    _save(shared.load_model(model_path, **options).plot_prior(rows, like=like, n=count, seed=seed), output)


def _check_picture(path: str, inputs: tuple[str | None, ...]) -> None:
    if Path(path).suffix.lower() not in _PICTURES:
        raise HmmcError(f"`{path}` names no kind of picture. End it with one of {', '.join(_PICTURES)}.")
    check_writable(path, inputs)


def _save(picture: "Picture", path: str) -> None:
    with replacing(path) as draft:
        picture.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=150)


COMMANDS = [plot_prior, calibrate]
