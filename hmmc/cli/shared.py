"""The arguments and options that several commands take, and how they print."""

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from hmmc.files import replacing
from hmmc.options import BACKENDS

if TYPE_CHECKING:
    import pandas as pd

    from hmmc.model import Model

Command = Callable[..., Any]

FILE = click.Path(allow_dash=True)

model_argument = click.argument("model_path", metavar="MODEL", type=FILE)
data_argument = click.argument("data", type=FILE)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
seed_option = click.option("--seed", type=int, help="The same seed gives the same result.")
backend_option = click.option(
    "--backend", type=click.Choice(BACKENDS, case_sensitive=False), default="numpyro", show_default=True
)
interval_option = click.option(
    "--interval",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.9,
    show_default=True,
    help="The probability of the central intervals.",
)
_set_option = click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", help="Replace an argument or abbreviation: K=3."
)
columns_option = click.option("--columns", metavar="A,B", help="The observed columns.")
sequence_option = click.option("--sequence", metavar="COLUMN", help="The column that separates sequences.")


def output_option(what: str, *, required: bool = False) -> Callable[[Command], Command]:
    return click.option(
        "-o", "--output", type=click.Path(), required=required, help=f"Write {what} to this file."
    )


def overriding(command: Command) -> Command:
    """Adds the options that `overrides` reads."""
    return _set_option(columns_option(sequence_option(command)))


def overrides(settings: tuple[str, ...], columns: str | None, sequence: str | None) -> dict[str, Any]:
    found = dict(map(_setting, settings))
    if columns is not None:
        found["columns"] = [name.strip() for name in columns.split(",")]
    return found if sequence is None else found | {"sequence": sequence}


def _setting(text: str) -> tuple[str, Any]:
    from hmmc.compiler.check.driver import constant_value

    name, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"write `{text}` as NAME=VALUE, such as K=3", param_hint="--set")
    return name.strip(), constant_value(value)


def load_model(path: str, **options: Any) -> "Model":
    from hmmc.model import Model, read_model_text

    return Model(read_model_text(path), path, overrides(**options))


def print_json(record: Any) -> None:
    click.echo(json.dumps(record, indent=2, ensure_ascii=False))


def print_table(table: "pd.DataFrame", output: str | None) -> None:
    from hmmc.compiler.data.write import write_table

    if output is None:
        write_table(table, sys.stdout)
        return
    with replacing(output) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        write_table(table, stream)
