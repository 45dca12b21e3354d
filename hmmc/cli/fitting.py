"""The commands that confront a model with data."""

from typing import TYPE_CHECKING, Any

import click

from hmmc.cli import shared
from hmmc.files import check_writable

if TYPE_CHECKING:
    from hmmc.fit import Fit


@click.command()
@shared.model_argument
@shared.data_argument
@shared.backend_option
@shared.json_option
@shared.overriding
def loglik(model_path: str, data: str, backend: str, as_json: bool, **options: Any) -> None:
    """The log-likelihood of a model with no free parameter."""
    total = shared.load_model(model_path, **options).log_likelihood(data, backend)
    if as_json:
        shared.print_json({"log_likelihood": total})
    else:
        click.echo(total)


@click.command()
@shared.model_argument
@shared.data_argument
@shared.backend_option
@shared.chains_option
@shared.draws_option
@shared.seed_option(None)
@shared.interval_option
@shared.output_option("the fit, as NetCDF,")
@shared.json_option
@shared.quiet_option
@shared.overriding
def fit(
    model_path: str,
    data: str,
    backend: str,
    chains: int,
    draws: int,
    seed: int | None,
    interval: float,
    output: str | None,
    as_json: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Sample the posterior, and summarise it.

    Keep the fit with -o to decode, forecast, plot or compare it.
    """
    if output:
        check_writable(output, (model_path, data))
    model = shared.load_model(model_path, **options)
    result = model.fit(data, backend=backend, chains=chains, draws=draws, seed=seed, progress=not quiet)
    _finish(result, output, as_json, interval)


@click.command()
@shared.model_argument
@shared.data_argument
@click.option("--mle", is_flag=True, help="Drop the priors, for maximum likelihood.")
@shared.backend_option
@shared.seed_option()
@shared.output_option("the fit, as NetCDF,")
@shared.json_option
@shared.overriding
def optimize(
    model_path: str,
    data: str,
    mle: bool,
    backend: str,
    seed: int,
    output: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find the posterior mode, or maximum likelihood."""
    if output:
        check_writable(output, (model_path, data))
    result = shared.load_model(model_path, **options).optimize(data, mle=mle, backend=backend, seed=seed)
    _finish(result, output, as_json)


def _finish(result: "Fit", output: str | None, as_json: bool, interval: float = 0.9) -> None:
    """Neither a full disk nor a closed pipe keeps the other output from being made."""
    try:
        if output:
            result.save(output)
    finally:
        shared.print_summary(result, as_json, interval)


@click.command("install-stan")
def install_stan() -> None:
    """Install CmdStan, which `--backend stan` needs."""
    from hmmc.backends.stan.install import install

    click.echo(install())


COMMANDS = [loglik, fit, optimize, install_stan]
