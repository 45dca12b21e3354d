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
_future_option = click.option("--future", type=shared.FILE, help="A table of the covariates to come.")


@click.command()
@_fit_argument
@shared.interval_option
@shared.json_option
def summary(fit_path: str, interval: float, as_json: bool) -> None:
    """Show a saved fit's parameters and warnings again."""
    fit = _load_fit(fit_path)
    for warning in fit.warnings:
        click.echo(f"warning: {warning}", err=True)
    shared.print_summary(fit, as_json, interval)


@click.command()
@_fit_argument
@shared.optional_data_argument
@click.option(
    "--interval",
    type=shared.PROBABILITY,
    help="Add central intervals of this probability to the state probabilities.",
)
@shared.seed_option()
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
@shared.optional_data_argument
@click.option("--horizon", type=int, required=True, help="How many steps to forecast.")
@_future_option
@shared.interval_option
@shared.seed_option()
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
    """States and values for the steps after each sequence.

    FIT is a saved fit, or a model with no free parameter. DATA defaults to the table that was fitted.
    """
    source, table = _open(fit_path, data, options, output, future)
    shared.print_table(source.forecast(horizon, table, future=future, interval=interval, seed=seed), output)


@click.command()
@_fit_argument
@click.argument("what", default="transition")
@click.option("--at", multiple=True, metavar="COLUMN=A,B", help="A covariate's values, on its own scale.")
@shared.interval_option
@shared.seed_option()
@shared.output_option("the table")
def predict(
    fit_path: str, what: str, at: tuple[str, ...], interval: float, seed: int, output: str | None
) -> None:
    """Probabilities or parameters at chosen covariates.

    WHAT is `transition` (the default), `stationary`, `initial`, or a name such as `step.mu` or `y.mean`.
    Every combination of the --at values is taken.
    """
    if output:
        check_writable(output, (fit_path,))
    grid = {name: shared.split(text) for name, text in shared.named_texts(at, "--at").items()}
    table = _load_fit(fit_path).predict(what, grid, interval=interval, seed=seed)
    for name, value in table.attrs["held"].items():
        click.echo(f"note: `{name}` is held at {value}.", err=True)
    shared.print_table(table, output)


@click.command()
@_fit_argument
@click.argument("kind", default="states")
@click.option("--sequence", metavar="NAME", help="Draw only this sequence.")
@click.option("--what", help="What `effects` shows, as `hmmc predict` names it.")
@click.option("--horizon", type=int, help="How many steps `forecast` shows.")
@_future_option
@shared.output_option("the picture, as .png, .svg or .pdf,", required=True)
def plot(fit_path: str, kind: str, output: str, **options: Any) -> None:
    """Draw one picture of a fit.

    KIND is states (the default), probabilities, densities, transitions, stays, effects, forecast, residuals,
    predictive, statistics, predictive_stays or traces.
    """
    shared.check_picture(output, (fit_path, options["future"]))
    given = {name: value for name, value in options.items() if value is not None}
    shared.save_picture(_load_fit(fit_path).plot(kind, **given), output)


@click.command()
@click.argument("fit_paths", metavar="FIT FIT...", type=click.Path(), nargs=-1, required=True)
@click.option(
    "--by",
    type=click.Choice(["auto", "rows", "sequences", "future"]),
    default="auto",
    help="What to leave out.",
)
@click.option("--refit/--no-refit", default=True, help="Sample again where leaving the future out needs it.")
@shared.json_option
def compare(fit_paths: tuple[str, ...], by: str, refit: bool, as_json: bool) -> None:
    """Rank fits of the same data by how well they predict."""
    from hmmc.answers.comparison import compare as comparison

    if len(set(fit_paths)) < len(fit_paths):
        raise HmmcError("A fit is named twice.")
    table = comparison.compare({path: _load_fit(path) for path in fit_paths}, by=by, refit=refit)
    if as_json:
        shared.print_json(comparison.as_json(table))
    else:
        click.echo(comparison.as_text(table))


@click.command()
@_fit_argument
@shared.output_option("the page", required=True)
def report(fit_path: str, output: str) -> None:
    """Write one self-contained HTML page on a fit.

    It says whether the fit can be trusted and what it found, and shows its checks.
    """
    check_writable(output, (fit_path,))
    _load_fit(fit_path).report(output)


def _load_fit(path: str) -> "Fit":
    from hmmc.saving.netcdf import load_fit

    return load_fit(path)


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
    if options["settings"]:
        raise HmmcError("`--set` changes a model, which would then have to be fitted again.")
    fit, names = _load_fit(path), shared.overrides(**options)
    if data is None and names:
        raise HmmcError("With a fit, `--columns` and `--sequence` describe new data. Name a table after it.")
    return fit, None if data is None else fit.bind(data, **names)


COMMANDS = [summary, decode, forecast, predict, plot, compare, report]
