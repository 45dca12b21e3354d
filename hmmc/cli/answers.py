"""The commands that ask things of a fit."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hmmc.cli import shared
from hmmc.files import check_writable
from hmmc.grammar.diagnostics import HmmcError

if TYPE_CHECKING:
    from hmmc.fit import Fit
    from hmmc.model import Model

_SIGNATURES = (b"\x89HDF", b"CDF\x01", b"CDF\x02")

_fit_argument = click.argument("fit_path", metavar="FIT", type=shared.FILE)
_data_argument = click.argument("data", type=shared.FILE, required=False)
_seed_option = click.option("--seed", type=int, default=1, show_default=True, help="Of whatever is drawn.")


@click.command()
@_fit_argument
@_data_argument
@click.option(
    "--interval",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Add central intervals of this probability to the state probabilities.",
)
@_seed_option
@shared.output_option("the table")
@shared.overriding
def decode(
    fit_path: str, data: str | None, interval: float | None, seed: int, output: str | None, **options: Any
) -> None:
    """The most likely path, and each row's state probabilities.

    FIT is a saved fit, or a model with no free parameter. DATA defaults to the table that was fitted.
    """
    source, table = _open(fit_path, data, options, output)
    extras: dict[str, Any] = {"interval": interval, "seed": seed} if _is_fit(fit_path) else {}
    shared.print_table(source.decode(table, **extras), output)


@click.command()
@_fit_argument
@_data_argument
@click.option("--horizon", type=int, required=True, help="How many steps to forecast.")
@click.option("--future", type=shared.FILE, help="A table of the covariates of those steps.")
@shared.interval_option
@_seed_option
@shared.output_option("the table")
@shared.overriding
def forecast(
    fit_path: str,
    data: str | None,
    horizon: int,
    future: str | None,
    interval: float,
    seed: int,
    output: str | None,
    **options: Any,
) -> None:
    """State probabilities and predictive intervals for the steps after each sequence.

    FIT is a saved fit, or a model with no free parameter. DATA defaults to the table that was fitted.
    """
    source, table = _open(fit_path, data, options, output, future)
    shared.print_table(source.forecast(horizon, table, future=future, interval=interval, seed=seed), output)


@click.command()
@click.argument("fit_paths", metavar="FIT FIT...", type=click.Path(), nargs=-1, required=True)
@click.option(
    "--by",
    type=click.Choice(["auto", "rows", "sequences", "future"]),
    default="auto",
    show_default=True,
    help="What to leave out.",
)
@click.option("--refit/--no-refit", default=True, help="Sample again where leaving the future out needs it.")
@shared.json_option
def compare(fit_paths: tuple[str, ...], by: str, refit: bool, as_json: bool) -> None:
    """Rank fits of the same data by how well they predict what is left out."""
    from hmmc.answers.comparison import compare as comparison
    from hmmc.saving.netcdf import load_fit

    if len(set(fit_paths)) < len(fit_paths):
        raise HmmcError("A fit is named twice.")
    table = comparison.compare({path: load_fit(path) for path in fit_paths}, by=by, refit=refit)
    if as_json:
        shared.print_json(comparison.as_json(table))
    else:
        click.echo(comparison.as_text(table))


@click.command()
@_fit_argument
@shared.output_option("the page", required=True)
def report(fit_path: str, output: str) -> None:
    """One self-contained HTML page: whether the fit can be trusted, what it found, and its checks."""
    from hmmc.saving.netcdf import load_fit

    check_writable(output, (fit_path,))
    load_fit(fit_path).report(output)


def _is_fit(path: str) -> bool:
    file = Path(path).expanduser()
    if file.suffix == ".nc" or not file.is_file():
        return file.suffix == ".nc"
    with file.open("rb") as stream:
        return stream.read(4) in _SIGNATURES


def _open(
    path: str, data: str | None, options: dict[str, Any], output: str | None, future: str | None = None
) -> tuple["Fit | Model", Any]:
    """The fit or the model, and the data to give it."""
    if output:
        check_writable(output, (path, data, future))
    if not _is_fit(path):
        model = shared.load_model(path, **options)
        model.require_fixed("an answer without a fit")
        if data is None:
            raise HmmcError(f"`{path}` is a model, which holds no data. Name a table after it.")
        return model, data
    from hmmc.saving.netcdf import load_fit

    if options["settings"]:
        raise HmmcError("`--set` changes a model, which would then have to be fitted again.")
    fit, names = load_fit(path), shared.overrides(**options)
    if data is None and names:
        raise HmmcError("With a fit, `--columns` and `--sequence` describe new data. Name a table after it.")
    return fit, None if data is None else fit.bind(data, **names)


COMMANDS = [decode, forecast, compare, report]
