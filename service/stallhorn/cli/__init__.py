"""The `stallhorn` command."""

import importlib
import pkgutil
from typing import Annotated

import typer

from stallhorn import __version__
from stallhorn.cli import commands


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"stallhorn {__version__}")
        raise typer.Exit


def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """The alert router for Apache Airflow."""


def build_app() -> typer.Typer:
    # Rich's help and tracebacks are slow to import, and the tracebacks would show secrets in local variables.
    app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback()(_root)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main() -> None:
    build_app()(prog_name="stallhorn")
