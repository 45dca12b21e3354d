"""The commands that write, read and print a model."""

import json
from pathlib import Path
from typing import Any

import click

from hmmc.cli import shared
from hmmc.files import check_writable, write_text
from hmmc.grammar.diagnostics import HmmcError
from hmmc.options import BACKENDS


@click.command()
@shared.model_argument
@shared.optional_data_argument
@shared.overriding
def check(model_path: str, data: str | None, **options: Any) -> None:
    """Report every mistake in a model.

    With DATA, also read that table as a fit would.
    """
    from hmmc.compiler.explain import headline

    model = shared.load_model(model_path, **options)
    click.echo(f"{model_path} is a valid {headline(model.ir)}.")
    for note in model.ir.notes:
        click.echo(f"note: {note}")
    if data is not None:
        bound = model.bind(data)
        count = len(bound.starts) - 1
        sequences = "one sequence" if count == 1 else f"{count:,} sequences"
        click.echo(f"{data} suits it, with T = {bound.T:,} in {sequences}.")


@click.command()
@shared.model_argument
@shared.overriding
def explain(model_path: str, **options: Any) -> None:
    """Show a model as it was read."""
    click.echo(shared.load_model(model_path, **options).explain())


@click.command("compile")
@shared.model_argument
@click.option("--to", type=click.Choice(BACKENDS, case_sensitive=False), required=True, help="The language.")
@shared.output_option("the source")
@click.option("--data", type=shared.FILE, help="Also write this table as JSON, beside the source.")
@shared.overriding
def compile_(model_path: str, to: str, output: str | None, data: str | None, **options: Any) -> None:
    """Print Stan or NumPyro source that runs without hmmc.

    With --data, `-o model.stan` also writes model.json. Without -o, that is MODEL's name with .json, in the
    current folder.
    """
    model = shared.load_model(model_path, **options)
    files: dict[str, str] = {output: model.compile(to)} if output else {}
    if data is not None:
        beside = str(Path(output or Path(model_path).name).with_suffix(".json"))
        if beside == output:
            raise HmmcError(f"`{output}` is where the data would go. Give the source another extension.")
        files[beside] = json.dumps(model.compile_data(data, to))
    for path in files:
        check_writable(path, (model_path, data))
    for path, text in files.items():
        write_text(path, text)
        click.echo(f"Wrote {path}.", err=True)
    if not output:
        click.echo(model.compile(to), nl=False)


@click.command()
@shared.model_argument
@shared.rows_option
@shared.like_option
@click.option("--parameters", type=click.Path(), help="Write the parameters drawn to this file, as JSON.")
@click.option("--lag-start", multiple=True, metavar="COLUMN=VALUE", help="The value before a lag is there.")
@shared.seed_option(None)
@shared.output_option("the table")
@shared.overriding
def simulate(
    model_path: str,
    rows: int | None,
    like: str | None,
    parameters: str | None,
    lag_start: tuple[str, ...],
    seed: int | None,
    output: str | None,
    **options: Any,
) -> None:
    """Draw parameters, states and observations from a model."""
    for path in filter(None, (parameters, output)):
        check_writable(path, (model_path, like))
    model = shared.load_model(model_path, **options)
    starts = shared.named_constants(lag_start, "--lag-start")
    table = model.simulate(rows, like=like, seed=seed, lag_start=starts)
    if parameters:
        shared.print_json(table.attrs["parameters"], parameters)
    shared.print_table(table, output)


@click.command()
@shared.data_argument
@click.option("-K", "states", type=click.IntRange(1), default=2, help="The number of states.")
@shared.columns_option
@shared.sequence_option
@shared.output_option("the model")
def init(data: str, states: int, columns: str | None, sequence: str | None, output: str | None) -> None:
    """Draft a model from a table, to edit.

    Without --columns, it observes all that do not look like times, places, names or states.
    """
    from hmmc.starter import draft

    if output and Path(output).expanduser().is_file():
        raise HmmcError(f"`{output}` exists, and may hold your edits. Remove it, or name another file.")
    shared.print_text(draft(data, states, **shared.overrides((), columns, sequence)), output)


COMMANDS = [init, check, explain, compile_, simulate]
