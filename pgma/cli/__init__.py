"""The `pgma` command. Each command imports the library only when it runs, so that help is quick."""

import sys
from typing import Annotated

import typer

from pgma import __version__
from pgma.cli.app import app
from pgma.cli.evaluate import evaluate
from pgma.cli.explain import explain
from pgma.cli.export import export
from pgma.cli.listing import listing
from pgma.cli.segment import segment
from pgma.cli.train import train
from pgma.errors import PgmaError

commands = typer.Typer(
    help=f"pgma {__version__}: show one labelled example, a box or a name, and find that thing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pgma {__version__}")
        raise typer.Exit


@commands.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


commands.command(no_args_is_help=True)(segment)
commands.command(no_args_is_help=True)(train)
commands.command("eval", no_args_is_help=True)(evaluate)
commands.command("list")(listing)
commands.command(no_args_is_help=True)(explain)
commands.command(no_args_is_help=True)(export)
commands.command()(app)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 for success, 1 if some photos failed, and 2 if nothing could be done."""
    try:
        commands(arguments, prog_name="pgma")
    except (PgmaError, OSError) as error:
        print(f"pgma: {error}", file=sys.stderr)
        sys.exit(2)
