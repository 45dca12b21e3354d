"""Gathers the commands, and turns mistakes and interruptions into messages and exit statuses."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Any

import click

from hmmc.cli import answers, calibration, fitting, language
from hmmc.grammar.diagnostics import HmmcError, ModelError
from hmmc.process import take_over_process


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except HmmcError as error:
            click.echo(error if isinstance(error, ModelError) else f"error: {error}", err=True)
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            _drop_output()
            ctx.exit(0)
        except MemoryError:
            click.echo("error: there is not enough memory for a job of this size.", err=True)
        except OSError as error:
            _drop_output()
            click.echo(f"error: {error}", err=True)
        else:
            return result
        ctx.exit(2)


def _drop_output() -> None:
    """Python flushes standard output again as it exits, which would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(
    cls=_Commands,
    commands=[*language.COMMANDS, *fitting.COMMANDS, *answers.COMMANDS, *calibration.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True},
)
@click.version_option(package_name="hmmc", message="%(prog)s %(version)s")
def hmmc() -> None:
    """Compile and fit Bayesian hidden Markov and semi-Markov models."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    take_over_process()
    atexit.register(gc.freeze)
    hmmc(prog_name="hmmc")
