"""The arguments and options that several commands take, and how they print."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hmmc.files import check_writable, replacing, write_text
from hmmc.grammar.diagnostics import HmmcError
from hmmc.options import BACKENDS

if TYPE_CHECKING:
    import pandas as pd

    from hmmc.fit import Fit
    from hmmc.model import Model
    from hmmc.plots.style import Picture

Command = Callable[..., Any]

FILE = click.Path(allow_dash=True)
PROBABILITY = click.FloatRange(0, 1, min_open=True, max_open=True)
_PICTURES = (".png", ".svg", ".pdf")
_NOT_MODELS = (".csv", ".tsv", ".xlsx", ".parquet", ".nc")

model_argument = click.argument("model_path", metavar="MODEL", type=FILE)
data_argument = click.argument("data", type=FILE)
optional_data_argument = click.argument("data", type=FILE, required=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
rows_option = click.option("-T", "rows", type=int, help="The number of rows to simulate.")
like_option = click.option("--like", type=FILE, help="Keep this table's sequences, covariates and gaps.")
chains_option = click.option("--chains", default=4, help="The number of chains.")
draws_option = click.option("--draws", default=1000, help="In each chain, after warm-up.")
backend_option = click.option(
    "--backend", type=click.Choice(BACKENDS, case_sensitive=False), default="numpyro", help="What runs it."
)
interval_option = click.option(
    "--interval", type=PROBABILITY, default=0.9, help="The probability of the central intervals."
)
_set_option = click.option(
    "--set", "settings", multiple=True, metavar="NAME=VALUE", help="Replace an argument or abbreviation: K=3."
)
columns_option = click.option("--columns", metavar="A,B", help="The observed columns.")
sequence_option = click.option("--sequence", metavar="COLUMN", help="The column that separates sequences.")


def seed_option(default: int | None = 1) -> Callable[[Command], Command]:
    return click.option("--seed", type=int, default=default, help="The same seed gives the same result.")


def output_option(what: str, *, required: bool = False) -> Callable[[Command], Command]:
    return click.option(
        "-o", "--output", type=click.Path(), required=required, help=f"Write {what} to this file."
    )


def overriding(command: Command) -> Command:
    """Adds the options that `overrides` reads."""
    return _set_option(columns_option(sequence_option(command)))


def overrides(settings: tuple[str, ...], columns: str | None, sequence: str | None) -> dict[str, Any]:
    found = named_constants(settings, "--set")
    if columns is not None:
        found["columns"] = split(columns)
    return found if sequence is None else found | {"sequence": sequence}


def split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def named_texts(words: tuple[str, ...], option: str) -> dict[str, str]:
    """What a repeated option gives as NAME=VALUE."""
    if bare := [word for word in words if "=" not in word]:
        raise click.BadParameter(f"write `{bare[0]}` as NAME=VALUE", param_hint=option)
    return {name.strip(): text for name, text in (word.split("=", 1) for word in words)}


def named_constants(words: tuple[str, ...], option: str) -> dict[str, Any]:
    from hmmc.compiler.check.driver import constant_value

    return {name: constant_value(text) for name, text in named_texts(words, option).items()}


def load_model(path: str, **options: Any) -> "Model":
    from hmmc.model import Model, read_model_text

    if Path(path).suffix.lower() in _NOT_MODELS:
        raise HmmcError(f"A model file is needed in place of `{path}`. `hmmc init DATA` drafts one.")
    return Model(read_model_text(path), path, overrides(**options))


def print_text(text: str, output: str | None) -> None:
    if output:
        write_text(output, text)
    else:
        click.echo(text, nl=False)


def print_json(record: Any, output: str | None = None) -> None:
    print_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", output)


def print_summary(fit: "Fit", as_json: bool, interval: float) -> None:
    if as_json:
        print_json(fit.to_json(interval))
    else:
        click.echo(fit.to_text(interval))


def print_table(table: "pd.DataFrame", output: str | None) -> None:
    from hmmc.compiler.data.write import write_table

    if output is None:
        write_table(table, sys.stdout)
        return
    with replacing(output) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        write_table(table, stream)


def check_picture(path: str, inputs: tuple[str | None, ...]) -> None:
    if Path(path).suffix.lower() not in _PICTURES:
        raise HmmcError(f"`{path}` names no kind of picture. End it with one of {', '.join(_PICTURES)}.")
    check_writable(path, inputs)


def save_picture(picture: "Picture", path: str) -> None:
    with replacing(path) as draft:
        picture.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=150)
